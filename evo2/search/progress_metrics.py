"""What a search's variants say about the search itself: how fast it gained, whether it still does, and at what cost."""

from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean

from evo2.config.search import SaturationConfig
from evo2.core.records import Node
from evo2.search.objective import Cheapness, Objective, Score


def anytime_score(nodes: Sequence[Node], planned: int | None = None) -> float | None:
    """Return Evo-Bench's anytime score: the best search score so far, averaged over the variants.

    The seed harness, `nodes[0]`, is the first best. If fewer were made than `planned`, the last best fills the rest.
    """
    if nodes[0].score is None:
        return None
    seed, *bests = accumulate((node.score or 0 for node in nodes), max)
    steps = planned or len(bests)
    return fmean([*bests, *[max([seed, *bests])] * steps][:steps] or [seed])


def saturation(nodes: Sequence[Node], config: SaturationConfig, objective: Objective | None = None) -> str:
    """Return a sentence that says that the search has stopped gaining, or "" if it has not."""
    scored = [node for node in nodes if node.score is not None]
    objective = objective or Score()
    is_cost, bests = isinstance(objective, Cheapness), list(accumulate(map(objective.value, scored), max))
    if (
        isinstance(objective, Score)
        and not objective.config.token_price
        and any(node.exact and node.score == 1 for node in scored[1:])
    ):
        return "a variant passes every search task, so no further gain can show on them"
    least = config.gain * (objective.allowance if isinstance(objective, Cheapness) else 1)
    last_gain = next((place for place, best in enumerate(bests) if best > bests[-1] - least), 0)
    if (since := len(scored) - 1 - last_gain) < config.variants:
        return ""
    then, total = scored[last_gain].spent.tokens, max(node.spent.tokens for node in scored)
    share = f" and {1 - then / total:.0%} of the tokens" if total else ""
    little = (
        f"saved under {100 * config.gain:g}% of the cost" if is_cost else f"gained under {100 * config.gain:g} points"
    )
    return f"{since} variants{share} have {little} since {scored[last_gain].id}"


def frontier(nodes: Sequence[Node]) -> list[Node]:
    """Return the Pareto frontier, cheapest first: the variants that no other outscores at the same cost or less."""
    best: list[Node] = []
    for node in sorted(nodes, key=lambda node: (node.tokens_per_task or 0, -(node.score or 0))):
        if node.score is not None and (not best or node.score > (best[-1].score or 0)):
            best.append(node)
    return best
