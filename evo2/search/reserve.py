"""What the select and test tasks will cost, so that the search leaves enough of the budget."""

import functools
from collections.abc import Sequence
from statistics import fmean

from evo2.core.episode import Task
from evo2.core.records import SEED, Cost, Node, Usage
from evo2.search.context import SearchContext
from evo2.search.objective import BUILT_IN
from evo2.search.selection import FIRST_ROUND, finalists, standing

MARGIN = 1.2
SELECT_SHARE = 0.1
"""Finalists that race have at most this share of the budget held back for them, if it pays for their first round."""


class BudgetReserve:
    """Estimates the cost of the last two steps from the search trials. Calls that harnesses share count once."""

    def __init__(self, context: SearchContext) -> None:
        self._context = context
        self._calls = functools.lru_cache(2 * context.config.finalists + 2)(self._load_calls)

    @property
    def races_finalists(self) -> bool:
        """Whether the finalists will race on the select tasks. Under a plug-in objective, no bundle could check it."""
        return self._context.tree[SEED].expected is not None and self._context.config.objective in BUILT_IN

    def hold(self) -> None:
        """Hold back from the budget what the select and test tasks would cost now: nothing, while the seed leads."""
        context = self._context
        entrants = finalists(context.tree.nodes(), context.config.finalists, context.objective)
        context.budget.held_back = self.for_finals(entrants)

    def hold_for_closing(self) -> None:
        """Hold back the same, or if the seed harness leads, enough for one that the closing race may promote."""
        context = self._context
        self.hold()
        if context.budget.held_back == Usage() and self.races_finalists:
            challengers = [node for node in context.tree.scored() if node.parent and node.expected is not None]
            best_first = sorted(challengers, key=lambda node: -context.objective.value(standing(node)))
            context.budget.held_back = self.for_finals(best_first[:1], least=True)

    def for_finals(self, entrants: Sequence[Node], *, least: bool = False) -> Usage:
        """Estimate the select and test trials. The `least` that a race of finalists needs is its first round."""
        tasks: float = len(self._context.split.select)
        if entrants and self.races_finalists:
            caps, each, first = self._context.campaign.budget, self._cost(entrants, 1), min(tasks, FIRST_ROUND)
            limits = (caps.tokens, each.tokens), (caps.usd, each.usd), (3600 * (caps.hours or 0), each.seconds)
            tasks = (
                first if least else min([tasks, *(SELECT_SHARE * cap / cost for cap, cost in limits if cap and cost)])
            )
            if tasks < first and len(entrants) > 1:
                return self.for_finals(entrants[:-1])
            tasks = max(tasks, first)
        return self._cost(entrants, tasks, self._context.split.select) + self.for_test(entrants)

    def for_test(self, entrants: Sequence[Node]) -> Usage:
        """Estimate the test trials, if the most expensive of these variants wins."""
        test = self._context.split.test
        priciest = sorted(entrants, key=lambda node: -self._cost([node], len(test), test).tokens)
        return self._cost(priciest[: 1 if self._context.config.report == "winner" else 2], len(test), test)

    def _cost(self, variants: Sequence[Node], tasks: float, side: Sequence[Task] = ()) -> Usage:
        """Estimate the trials of these variants and the seed harness on so many tasks, less those run on the `side`."""
        if not variants:
            return Usage()
        tree, spent = self._context.tree, self._context.budget.spent()
        nodes = [tree[SEED], *(tree[node.id] for node in variants)]
        tokens = usd = 0.0
        left = [max(0, tasks - self._tasks_run(node, side)) for node in nodes]
        for place, node in enumerate(nodes):
            own, earlier = (
                self._calls(node.id, node.tasks),
                [self._calls(each.id, each.tasks) for each in nodes[:place]],
            )
            # A race runs mostly cheap tasks, and each variant runs others. So compare calls only where both ran.
            common = [task for task in own if any(task in each for each in earlier)] or list(own)
            known = {key for task in common for each in earlier for key in each.get(task, ())}
            new = {key: cost for task in common for key, cost in own[task].items() if key not in known}.values()
            there = fmean([tree.tokens(node).get(task, 0) for task in common] or [0])
            scale = (
                MARGIN
                * left[place]
                / max(1, len(common))
                * (node.tokens_per_task / there if node.tokens_per_task and there else 1)
            )
            tokens += scale * sum(cost.tokens for cost in new)
            usd += scale * sum(cost.usd for cost in new)
        # Time goes with paid tokens, or with trials if nothing has been paid for.
        trials = sum(node.tasks or len(self._context.split.search) for node in tree.scored())
        share = tokens / max(1, spent.tokens) if spent.executor_tokens else sum(left) / trials
        return Usage(executor_tokens=round(tokens), usd=usd, seconds=spent.seconds * share)

    def _tasks_run(self, node: Node, side: Sequence[Task]) -> int:
        trials = self._context.run.trials(node.harness) if side else []
        return len({trial.task for trial in trials if trial.score is not None} & {task.id for task in side})

    def _load_calls(self, node_id: str, tasks: int | None) -> dict[str, dict[str, Cost]]:
        """Return the cost of each of a variant's calls, by task and key. A new count of `tasks` reads them again."""
        context, costs = self._context, dict[str, dict[str, Cost]]()
        for trial in context.tree.trials(context.tree[node_id]):
            trace = context.run.trace(trial)
            costs.setdefault(trial.task, {}).update(trace.helper_costs | {call.key: call.cost for call in trace.calls})
        return costs
