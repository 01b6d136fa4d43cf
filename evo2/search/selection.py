"""From a tree of scores to one winner and a verdict. The search score nominates; it never decides."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from evo2.core.episode import Task
from evo2.core.records import SEED, Node, Verdict
from evo2.evaluate.stats import paired_gain
from evo2.suites.split import Split

LEVEL = 0.05

ScoreOnSplit = Callable[[str, Sequence[Node], Sequence[Task]], Sequence[Mapping[str, float]]]
"""Takes the split's name, nodes and tasks. Gives each node's score on each task."""


def finalists(nodes: Sequence[Node], count: int, token_price: float = 0) -> list[Node]:
    """The best variants that did no worse than the seed, which is `nodes[0]`. Of equals, the cheaper and then older."""
    bar = nodes[0].merit(token_price)
    able = [node for node in nodes[1:] if node.score is not None and node.merit(token_price) >= bar]
    return sorted(able, key=lambda node: (-node.merit(token_price), node.tokens_per_task or 0))[:count]


def decide(
    seed: Node,
    entrants: Sequence[Node],
    split: Split,
    score: ScoreOnSplit,
    earlier_winners: Sequence[str],
    rng_seed: int,
    *,
    top_two: bool = False,
    token_price: float = 0,
    other_looks: int = 0,
) -> Verdict:
    """`earlier_winners` have been on the test tasks before. Each one more makes the bar higher, and so does each of
    the `other_looks`, which other runs took.

    With `top_two`, as in the paper, two variants go to the test tasks and the better there is reported.
    """
    field, select = [seed, *entrants], {}
    is_control = any(node.origin == "control" for node in entrants)
    if entrants and split.select and not is_control:
        results = score("select", field, split.select)
        select = {node.id: fmean(scores.values()) for node, scores in zip(field, results, strict=True)}
    on_select = {node.id: round(select[node.id] - node.handicap(token_price), 9) if select else 0 for node in field}
    ranked = entrants if is_control else sorted(field, key=lambda node: (-on_select[node.id], -node.merit(token_price)))
    winner = ranked[0]
    if winner.id == SEED:
        note = "no variant beat the seed, so the test tasks were not used"
        looks = len(earlier_winners) + other_looks
        return Verdict(gain=0, low=0, high=0, p=1, winner=SEED, select=select, looks=looks, note=note)
    if not split.test:
        return Verdict(winner=winner.id, select=select, note="there are no test tasks")
    tested = [node for node in ranked if node.id != SEED][: 1 + top_two]
    looks = len({*earlier_winners, *(node.id for node in tested)}) + other_looks
    before, *afters = score("test", [seed, *tested], split.test)
    winner, after = max(zip(tested, afters, strict=True), key=lambda pair: fmean(pair[1].values()))
    notes = ["this is the better of the top two on the test tasks, which flatters it"] * (len(tested) > 1)
    if looks > 1:
        who = "this run and those that it builds on have" if other_looks else "this run has"
        notes.append(f"{who} looked at its test tasks {looks} times, so p must be under {LEVEL / looks:.3g}")
    result = paired_gain(before, after, {task.id: task.group for task in split.test}, rng_seed)
    return Verdict(
        **vars(result),
        shown=result.low > 0 and result.p < LEVEL / looks,
        winner=winner.id,
        seed_score=fmean(before.values()),
        winner_score=fmean(after.values()),
        tasks=len(before),
        looks=looks,
        select=select,
        note="; ".join(notes),
    )
