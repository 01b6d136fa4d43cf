"""What the closing race and the verdict will cost, so that the search leaves enough of the budget."""

import functools
from collections.abc import Sequence

from evo2.core.records import SEED, Cost, Node, Usage
from evo2.search.context import SearchContext
from evo2.search.selection import finalists

MARGIN = 1.2


class BudgetReserve:
    def __init__(self, context: SearchContext) -> None:
        self._context = context
        self._calls = functools.lru_cache(2 * context.config.finalists + 2)(self._load_calls)
        self._closing_trials = functools.lru_cache(1)(lambda trials_so_far: context.scorer.closing_trials())

    def hold(self, *, closing: bool = True) -> None:
        """Hold back from the budget what the select and test tasks would cost now, and the `closing` race too."""
        context, config, budget = self._context, self._context.config, self._context.budget
        finals = self.for_finals(finalists(context.tree.nodes(), config.finalists, context.objective))
        trials = sum(node.tasks or 0 for node in context.tree.scored())
        share, spent = closing * self._closing_trials(trials) / max(1, trials), budget.spent()
        budget.held_back = Usage(
            executor_tokens=finals.tokens + round(share * spent.executor_tokens),
            usd=finals.usd + share * spent.usd * spent.executor_tokens / max(1, spent.tokens),
            seconds=finals.seconds + share * spent.seconds,
        )

    def for_finals(self, entrants: Sequence[Node]) -> Usage:
        """Estimate the select and test trials from the search trials. Calls that harnesses share count once."""
        if not entrants:
            return Usage()
        split, tree = self._context.split, self._context.tree
        seed, *calls = (self._calls(node.id, node.tasks) for node in (tree[SEED], *entrants))
        on_select = {key: cost for each in (*calls, seed) for key, cost in each.items()}.values()
        tested = sorted(calls, key=lambda each: -sum(cost[0] for key, cost in each.items() if key not in seed))
        tested = tested[: 1 if self._context.config.report == "winner" else 2]
        on_test = {key: cost for each in (*tested, seed) for key, cost in each.items()}.values()
        parts = [(cost, len(split.select)) for cost in on_select] + [(cost, len(split.test)) for cost in on_test]
        tokens, usd = (MARGIN * sum(cost[unit] * count for cost, count in parts) for unit in (0, 1))
        # Time goes with paid tokens, or with trials if nothing has been paid for.
        spent = self._context.budget.spent()
        trials = (len(entrants) + 1) * len(split.select) + (len(tested) + 1) * len(split.test)
        shares = tokens / max(1, spent.tokens), trials / sum(node.tasks or len(split.search) for node in tree.scored())
        seconds = spent.seconds * (shares[0] if spent.executor_tokens else shares[1])
        return Usage(executor_tokens=round(tokens), usd=usd, seconds=seconds)

    def _load_calls(self, node_id: str, tasks: int | None) -> dict[str, tuple[float, float]]:
        """Return each call's tokens and dollars, divided by the number of tasks that the variant has run."""
        context, tasks = self._context, tasks or len(self._context.split.search)
        costs = dict[str, Cost]()
        for trace in map(context.run.trace, context.tree.trials(context.tree[node_id])):
            costs |= trace.helper_costs | {call.key: call.cost for call in trace.calls}
        return {key: (cost.tokens / tasks, cost.usd / tasks) for key, cost in costs.items()}
