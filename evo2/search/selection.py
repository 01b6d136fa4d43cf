"""From scores to one winner and a verdict. The search score only picks the finalists. Bundles are checked by this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from evo2.core.episode import Task
from evo2.core.records import SEED, Node, Verdict
from evo2.evaluate.stats import paired_gain
from evo2.search.objective import Objective

ALPHA = 0.05

ScoreOnSplit = Callable[[str, Sequence[Node], Sequence[Task]], Sequence[Mapping[str, float]]]
"""Takes the split's name, nodes and tasks. Gives each node's score on each task."""


@dataclass(frozen=True)
class Ranking:
    """The outcome of the select tasks."""

    seed: Node
    best_first: Sequence[Node]
    scores: dict[str, float]


def finalists(nodes: Sequence[Node], count: int, objective: Objective) -> list[Node]:
    """Return the best variants that did no worse than the seed harness, `nodes[0]`. Ties go to the cheaper."""
    able = [node for node in nodes[1:] if node.score is not None and objective.value(node) >= objective.value(nodes[0])]
    return sorted(able, key=lambda node: (-objective.value(node), node.tokens_per_task or 0))[:count]


def rank_finalists(
    seed: Node, entrants: Sequence[Node], tasks: Sequence[Task], score: ScoreOnSplit, objective: Objective
) -> Ranking:
    """Rank them and the seed harness by the select `tasks`, and ties by search score. Controls are not ranked."""
    if any(node.origin == "control" for node in entrants):
        return Ranking(seed, entrants, {})
    nodes, means = [seed, *entrants], {}
    if entrants and tasks:
        means = {node.id: fmean(each.values()) for node, each in zip(nodes, score("select", nodes, tasks), strict=True)}

    def values(node: Node) -> tuple[float, float]:
        on_select = objective.value(node.model_copy(update={"score": means[node.id]})) if means else 0
        return round(on_select, 9), objective.value(node)

    return Ranking(seed, sorted(nodes, key=values, reverse=True), means)


def judge_winner(
    ranking: Ranking,
    tasks: Sequence[Task],
    score: ScoreOnSplit,
    earlier_winners: Sequence[str],
    rng_seed: int,
    *,
    top_two: bool = False,
    other_looks: int = 0,
) -> Verdict:
    """Compare the winner with the seed harness on the test `tasks`.

    Each of the `earlier_winners`, which have been on those tasks before, lowers the p-value that counts as shown. So
    does each of the `other_looks`, which other runs took. With `top_two`, as in the paper, two variants are tested
    and the better there is reported.
    """
    seed, ranked, select = ranking.seed, ranking.best_first, ranking.scores
    winner = ranked[0]
    if winner.id == SEED:
        note = "no variant beat the seed, so the test tasks were not used"
        looks = len(earlier_winners) + other_looks
        return Verdict(gain=0, low=0, high=0, p=1, winner=SEED, select=select, looks=looks, note=note)
    if not tasks:
        return Verdict(winner=winner.id, select=select, note="there are no test tasks")
    tested = [node for node in ranked if node.id != SEED][: 1 + top_two]
    looks = len({*earlier_winners, *(node.id for node in tested)}) + other_looks
    before, *afters = score("test", [seed, *tested], tasks)
    winner, after = max(zip(tested, afters, strict=True), key=lambda pair: fmean(pair[1].values()))
    notes = ["this is the better of the top two on the test tasks, which flatters it"] * (len(tested) > 1)
    if looks > 1:
        who = "this run and those that it builds on have" if other_looks else "this run has"
        notes.append(f"{who} looked at its test tasks {looks} times, so p must be under {ALPHA / looks:.3g}")
    result = paired_gain(before, after, {task.id: task.group for task in tasks}, rng_seed)
    return Verdict(
        **vars(result),
        shown=result.low > 0 and result.p < ALPHA / looks,
        winner=winner.id,
        seed_score=fmean(before.values()),
        winner_score=fmean(after.values()),
        tasks=len(before),
        looks=looks,
        select=select,
        note="; ".join(notes),
    )
