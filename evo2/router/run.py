"""`evo2 route`: a router from runs or from an outcome table, beside the best single pair and the oracle."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import numpy as np

from evo2.audit.pairs import Pair, open_pairs
from evo2.config.campaign import Campaign
from evo2.core.errors import BadInput
from evo2.core.records import Record, TaskCard
from evo2.evaluate.outcome_table import read_outcomes
from evo2.evaluate.provenance import task_card
from evo2.evaluate.stats import paired_gain
from evo2.suites import load_suite

MIN_GROUPS = 20
MAX_TASKS = 5000


class RoutingScore(Record):
    """A way to choose a pair, with its means over the tasks."""

    score: float
    tokens: float | None
    usd: float | None
    worth: float
    """The score, less the price of what it spends."""


class RouteResult(Record):
    """How well `learn_router` chooses among pairs of a model and a harness, beside the best single pair."""

    tasks: int
    pairs: int
    router: RoutingScore
    """The router's means, on tasks that it did not learn from."""
    best_single: RoutingScore
    """The pair that is best over all these tasks, which is only known in hindsight."""
    best_pair: str
    single_held_out: RoutingScore
    """The pair that was best on the tasks that the router learnt from."""
    oracle: RoutingScore
    """The best pair for each task."""
    gain: float
    """The router's gain in worth over `best_single`, with a 95% interval and a p-value. It `helps` if both show one."""
    low: float
    high: float
    p: float
    helps: bool
    routes: dict[str, int]
    """How many held-out tasks went to each pair."""
    exported: str | None = None
    models: list[str]
    """The models that the harness in the folder `exported` asks for."""
    warnings: list[str]


@dataclass(frozen=True)
class CostWeights:
    """What a thousand tokens and a dollar cost, in score."""

    token_price: float
    usd_price: float

    def __post_init__(self) -> None:
        if not all(0 <= price < math.inf for price in (self.token_price, self.usd_price)):
            raise BadInput("--token-price and --usd-price must be numbers from 0 up")
        if not find_spec("sklearn"):
            raise BadInput("the router needs scikit-learn; run: pip install 'evo2-harness[route]'")


def route_runs(folders: Sequence[Path], nodes: Sequence[str], weights: CostWeights, to: Path | None) -> RouteResult:
    from evo2.router.harness import write_router
    from evo2.router.model import learn

    with open_pairs(folders, nodes) as (pairs, known):
        shared = set.intersection(*(pair.tasks for pair in pairs))
        flattering = shared & set().union(*(pair.chosen_on for pair in pairs))
        cards = [known[task] for task in sorted(shared - flattering)]
        warnings = [f"{len(flattering)} tasks are left out, as a harness was chosen on them"] * bool(flattering)
        if unshared := len(set().union(*(pair.tasks for pair in pairs)) - shared):
            warnings.append(f"{unshared} tasks are left out, since not every pair has run them")
        scores, tokens, usd = (_means(pairs, cards, what) for what in ("score", "tokens", "usd"))
        worth = scores - weights.token_price * tokens / 1000 - weights.usd_price * usd
        tables = {"score": scores, "tokens": tokens, "usd": usd, "worth": worth}
        result = _cross_validate([pair.name for pair in pairs], cards, tables, warnings)
        if not to:
            return result
        models = write_router(learn(cards, worth), pairs, to)
        return result.model_copy(update={"exported": str(to), "models": models})


def route_table(path: Path, campaign: Campaign, weights: CostWeights) -> RouteResult:
    if weights.token_price or weights.usd_price:
        raise BadInput("an outcome table holds no costs; give runs, or no price")
    table, tasks = read_outcomes(path), load_suite(campaign.tasks).tasks
    warnings = table.mismatch([task.id for task in tasks], path.name)
    listed = set(table.tasks)
    tasks = [task for task in tasks if task.id in listed]
    table = table.on([task.id for task in tasks])
    whole = np.flatnonzero(~np.isnan(table.scores).any(axis=0))
    warnings += [f"{len(tasks) - len(whole)} tasks with a gap in the table are left out"] * (len(whole) < len(tasks))
    scores = table.scores[:, whole].T
    cards = [task_card(tasks[at], campaign.tasks.suite) for at in whole]
    return _cross_validate(table.systems, cards, {"score": scores, "worth": scores}, warnings)


def _means(pairs: Sequence[Pair], cards: Sequence[TaskCard], what: str) -> np.ndarray:
    columns = []
    for pair in pairs:
        repeats = defaultdict(list)
        for _, trial in pair.trials.values():
            repeats[trial.task].append(getattr(trial, what))
        columns.append([fmean(repeats[card.id]) for card in cards])
    return np.array(columns).T


def _cross_validate(
    names: Sequence[str], cards: Sequence[TaskCard], tables: Mapping[str, np.ndarray], warnings: list[str]
) -> RouteResult:
    from evo2.router.model import held_out_choices

    if len(names) < 2:
        raise BadInput("a router needs two pairs or more; give more runs, or more variants with --node")
    groups = {card.id: card.group for card in cards}
    if (count := len(set(groups.values()))) < MIN_GROUPS:
        why = "".join(f" ({warning})" for warning in warnings)
        raise BadInput(f"a router needs {MIN_GROUPS} unrelated tasks that every pair has run, and has {count}{why}")
    if len(cards) > MAX_TASKS:
        raise BadInput(f"{len(cards)} tasks are over the router's limit of {MAX_TASKS}; give fewer")
    worth, every = tables["worth"], np.arange(len(cards))
    routed, single = held_out_choices(cards, worth)
    best = np.full(len(cards), worth.mean(axis=0).argmax())

    def choice(picks: np.ndarray) -> RoutingScore:
        means = {name: float(table[every, picks].mean()) for name, table in tables.items()}
        return RoutingScore.model_validate({"tokens": None, "usd": None, **means})

    before, after = (dict(zip(groups, worth[every, picks].tolist(), strict=True)) for picks in (best, routed))
    gain = paired_gain(before, after, groups, 0)
    return RouteResult(
        tasks=len(cards),
        pairs=len(names),
        router=choice(routed),
        best_single=choice(best),
        best_pair=names[best[0]],
        single_held_out=choice(single),
        oracle=choice(worth.argmax(axis=1)),
        **vars(gain),
        helps=gain.low > 0 and gain.p < 0.05,
        routes=dict(Counter(names[pick] for pick in routed).most_common()),
        models=[],
        warnings=warnings,
    )
