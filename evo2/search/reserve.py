"""What the verdict will cost, so that the search leaves enough of the budget for it."""

import functools
from collections.abc import Sequence

from evo2.core.records import SEED, Cost, Node, Usage
from evo2.search.context import Context
from evo2.search.selection import finalists

MARGIN = 1.2


class Reserve:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._calls = functools.lru_cache(2 * context.config.finalists + 2)(self._load_calls)

    def hold(self) -> None:
        """Keep back what the finals would cost if they began now."""
        context = self._context
        context.session.budget.held_back = self.for_finals(finalists(context.tree.nodes(), context.config.finalists))

    def for_finals(self, entrants: Sequence[Node]) -> Usage:
        """Scaled up from the search tasks. Calls that these harnesses share will be paid for once."""
        if not entrants:
            return Usage()
        split, seed = self._context.split, self._calls(SEED)
        calls = [self._calls(node.id) for node in entrants]
        on_select = {key: cost for each in (seed, *calls) for key, cost in each.items()}.values()
        tested = sorted(calls, key=lambda each: -sum(cost.tokens for key, cost in each.items() if key not in seed))
        tested = tested[: 1 if self._context.config.report == "winner" else 2]
        on_test = {key: cost for each in (seed, *tested) for key, cost in each.items()}.values()
        parts = [(cost, len(split.select)) for cost in on_select] + [(cost, len(split.test)) for cost in on_test]
        scale = MARGIN / len(split.search)
        tokens = scale * sum(cost.tokens * count for cost, count in parts)
        # Time goes with paid tokens, or with trials if nothing has been paid for.
        spent = self._context.session.budget.spent()
        trials = (len(entrants) + 1) * len(split.select) + (len(tested) + 1) * len(split.test)
        shares = tokens / max(1, spent.tokens), trials / (len(self._context.tree.scored()) * len(split.search))
        return Usage(
            executor_tokens=round(tokens),
            usd=scale * sum(cost.usd * count for cost, count in parts),
            seconds=spent.seconds * (shares[0] if spent.executor_tokens else shares[1]),
        )

    def _load_calls(self, node_id: str) -> dict[str, Cost]:
        context = self._context
        traces = map(context.run.trace, context.evidence.trials(context.tree[node_id]))
        return {call.key: call.cost for trace in traces for call in trace.calls}
