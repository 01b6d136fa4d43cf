"""The winner against the seed harness on the test tasks. docs/verdict.md gives the rules. Bundles are checked here."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from evo2.core.episode import Task
from evo2.core.records import SEED, Node, Verdict
from evo2.core.text import digest
from evo2.evaluate.comparison import Outcomes, cost_saving, weighted_mean
from evo2.evaluate.stats import ALPHA, non_inferiority, paired_gain
from evo2.search.selection import Ranking

FIRST_CHECK = 20
"""The test may stop after this many groups, and after twice as many each time from then on."""
EARLY_ALPHA = 0.01
"""What those checks share. Only a gain is claimed, so they and the last test err (0.01 + 0.05) / 2 of the time."""
LARGE_GAIN = 0.05
"""An early stop needs an interval that lies above this. A smaller gain is worth measuring on every task."""

RunTest = Callable[[Sequence[Node], Sequence[Task]], Sequence[Outcomes]]
"""Gives each node's outcomes on the tasks. It may be asked again with more of them."""


@dataclass(frozen=True)
class VerdictRules:
    """How a winner is tested. All of it is fixed before any test task runs."""

    rng_seed: int
    earlier_winners: Collection[str] = ()
    other_looks: int = 0
    """Each of this run's earlier winners, and each look of another run, lowers the p-value that counts as shown."""
    top_two: bool = False
    """As in the paper, test two variants and report the one that does better there."""
    margin: float | None = None
    """If it is set, cost is the objective, and the score may fall by less than this."""
    stop_early: bool = False
    weights: Mapping[str, float] | None = None
    """How much of the suite each task stands for, if they were not drawn with equal chances."""


def variants_to_test(ranking: Ranking, *, top_two: bool) -> list[Node]:
    """Return the variants that meet the test tasks. There are none if the seed harness won."""
    ranked = ranking.best_first
    return [] if ranked[0].id == SEED else [node for node in ranked if node.id != SEED][: 1 + top_two]


def judge_winner(ranking: Ranking, tasks: Sequence[Task], run: RunTest, rules: VerdictRules) -> Verdict:
    """Compare the winner with the seed harness on the test `tasks`, or on as many of them as it takes."""
    tested = variants_to_test(ranking, top_two=rules.top_two)
    looks = len({*rules.earlier_winners, *(node.id for node in tested)}) + rules.other_looks
    blank = Verdict(select=ranking.scores, looks=looks, margin=rules.margin, winner=ranking.best_first[0].id)
    if not tested:
        what = "beat the seed" if rules.margin is None else "was cheaper than the seed within the margin"
        note = f"no variant {what}, so the test tasks were not used"
        return blank.model_copy(update={"gain": 0, "low": 0, "high": 0, "p": 1, "note": note})
    if not tasks:
        return blank.model_copy(update={"looks": 0, "note": "there are no test tasks"})
    blank = blank.model_copy(update={"weighted": bool(rules.weights)})
    nodes, groups = [ranking.seed, *tested], {task.id: task.group for task in tasks}
    # A control is a baseline to measure, and the choice between two variants needs all the tasks.
    may_stop = rules.stop_early and rules.margin is None and not rules.top_two and tested[0].origin != "control"
    parts = list(_first_parts(tasks, rules.rng_seed)) if may_stop else []
    for part in parts:
        before, after = run(nodes, part)
        if weighted_mean(after.scores, rules.weights) <= weighted_mean(before.scores, rules.weights) + LARGE_GAIN:
            continue
        verdict = _compare(blank, before, after, groups, rules, EARLY_ALPHA / len(parts))
        if verdict.shown and (verdict.low or 0) > LARGE_GAIN:
            note = f"the gain was clear after {len(part)} of the {len(tasks)} test tasks, so the rest were not run"
            return _with_notes(verdict.model_copy(update={"stopped_early": True}), rules, [note])
    before, *afters = run(nodes, tasks)
    verdicts = [
        _compare(blank.model_copy(update={"winner": node.id}), before, after, groups, rules, ALPHA)
        for node, after in zip(tested, afters, strict=True)
    ]
    best = max(verdicts, key=lambda each: (each.shown, each.cost.saving) if each.cost else (False, each.gain))
    notes = ["this is the better of the top two on the test tasks, which flatters it"] * (len(tested) > 1)
    return _with_notes(best, rules, notes)


def _first_parts(tasks: Sequence[Task], rng_seed: int) -> Iterator[list[Task]]:
    """Yield the tasks of each early check: whole groups in a random order, and at most two thirds of them."""
    groups = defaultdict(list)
    for task in tasks:
        groups[task.group].append(task)
    order, count = sorted(groups, key=lambda name: digest(rng_seed, "test order", name)), FIRST_CHECK
    while 3 * count <= 2 * len(order):
        yield [task for name in order[:count] for task in groups[name]]
        count *= 2


def _compare(
    blank: Verdict, before: Outcomes, after: Outcomes, groups: Mapping[str, str], rules: VerdictRules, alpha: float
) -> Verdict:
    weights, bar, seed = rules.weights, alpha / blank.looks, rules.rng_seed
    gain = paired_gain(before.scores, after.scores, groups, seed, weights, alpha)
    fields: dict[str, object] = {
        **vars(gain),
        "shown": gain.low > 0 and gain.p < bar,
        "level": 1 - alpha,
        "tasks": len(before.scores),
    }
    for name, side in (("seed", before), ("winner", after)):
        fields[f"{name}_score"] = weighted_mean(side.scores, weights)
        fields[f"{name}_tokens"] = weighted_mean(side.tokens, weights) if side.tokens else None
    if rules.margin is not None:
        # The claim needs both tests to pass, so each may use the whole error rate.
        low, p_margin = non_inferiority(before.scores, after.scores, groups, seed, rules.margin, weights)
        cost = cost_saving(before, after, groups, seed, weights)
        is_shown = cost is not None and cost.low > 0 and max(cost.p, p_margin) < bar
        fields |= {"low": low, "p_margin": p_margin, "cost": cost, "shown": is_shown}
    return blank.model_copy(update=fields)


def _with_notes(verdict: Verdict, rules: VerdictRules, notes: list[str]) -> Verdict:
    if verdict.weighted:
        notes.append("the tasks were sampled by the outcome table, and the figures are reweighted to the whole suite")
    if (looks := verdict.looks) > 1:
        who = "this run and those that it builds on have" if rules.other_looks else "this run has"
        bar = (1 - verdict.level) / looks
        notes.append(f"{who} looked at its test tasks {looks} times, so p must be under {bar:.3g}")
    return verdict.model_copy(update={"note": "; ".join(notes)})
