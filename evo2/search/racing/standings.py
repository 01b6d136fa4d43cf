"""The tree of variants as a race: who is in it, what their trials cost, and the scores that it gives them."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

import numpy as np

from evo2.core.records import SEED, Node
from evo2.search.objective import Objective
from evo2.search.racing.difficulty import DifficultyPrior
from evo2.search.racing.race import Entrant, Race
from evo2.search.selection import standing
from evo2.search.tree import Tree
from evo2.store.run import RunStore

MAX_CONTENDERS = 32
"""The most variants that are weighed at once. The rest keep the scores that they had, and have left the race."""
LEADERS = 12
"""So many of them are the best. The others are the newest, whose trials tell how hard the tasks are."""
TRACES_COMPARED = 8
"""On how many tasks a variant's calls are compared with its parent's."""


class Standings:
    """Builds a `Race` from the stored trials. Its columns are the `tasks`, and `table` has the same columns."""

    def __init__(
        self, run: RunStore, tree: Tree, tasks: Sequence[str], table: np.ndarray, objective: Objective
    ) -> None:
        self._run, self._tree, self._table, self._objective = run, tree, table, objective
        self._columns = {task: column for column, task in enumerate(tasks)}
        self._overlaps: dict[tuple[str, str], tuple[int, int, int]] = {}

    def contenders(self, subjects: Sequence[Node]) -> list[Node]:
        """Return the variants to compare, oldest first. The `subjects` and their parents are among them."""
        tree, scored = self._tree, self._tree.scored()
        in_race = [node for node in scored if node.expected is not None] or scored
        leaders = sorted(in_race, key=lambda node: -self._objective.value(standing(node)))[:LEADERS]
        # One that has just run more trials may have dropped out of the leaders, and its score is due all the same.
        needed = (*subjects, *tree.outdated(), *leaders)
        ids = {SEED, *(node.id for node in needed), *(node.parent for node in (*subjects, *leaders[:1]))} - {None}
        others = [node.id for node in reversed(scored) if node.id not in ids]
        ids.update(others[: max(0, MAX_CONTENDERS - len(ids))])
        return [node for node in tree.nodes() if node.id in ids]

    def race(self, nodes: Sequence[Node]) -> Race:
        """Return the race among these variants, which are its rows."""
        rows, scores = {node.id: row for row, node in enumerate(nodes)}, self._grid(nodes, self._tree.outcomes)
        usual, costs = self._costs(nodes)
        prior = DifficultyPrior.from_table(self._table, max(node.score or 0 for node in nodes))

        def values(expected: np.ndarray) -> np.ndarray:
            updates = ({"score": score, **cost} for score, cost in zip(expected.tolist(), costs, strict=True))
            now = [node.model_copy(update=update) for node, update in zip(nodes, updates, strict=True)]
            return np.array(list(map(self._objective.relative_to(lambda: now[0]).value, now)))

        # No trial is free of all cost, even if it calls no model.
        return Race(scores, [self._entrant(node, rows) for node in nodes], prior, usual + 1, values)

    def fields(self, nodes: Sequence[Node], in_race: bool) -> dict[str, dict[str, object]]:
        """Return the new values of each variant's fields. Only those `in_race` are given an expected score."""
        race, updates = self.race(nodes), dict[str, dict[str, object]]()
        for row, (node, cost) in enumerate(zip(nodes, self._costs(nodes)[1], strict=True)):
            outcomes, (score, low, high) = self._tree.outcomes(node), (float(each[row]) for each in race.search_scores)
            is_exact = len(outcomes) == len(self._columns)
            updates[node.id] = {
                "score": fmean(outcomes.values()) if is_exact else score,
                "low": None if is_exact else low,
                "high": None if is_exact else high,
                "expected": float(race.model.expected[row]) if in_race else None,
                "exact": is_exact,
                "tasks": len(outcomes),
                **cost,
            }
        return updates

    def _entrant(self, node: Node, rows: Mapping[str, int]) -> Entrant:
        aims, ancestor = [self._columns[task] for task in node.aims if task in self._columns], node.parent
        while ancestor and ancestor not in rows:
            ancestor = self._tree[ancestor].parent
        if not ancestor or ancestor != node.parent:
            return Entrant(rows[ancestor] if ancestor else None, aims)
        both, before, after = self._overlap(self._tree[ancestor], node)
        return Entrant(rows[ancestor], aims, both / max(1, before), 1 - both / max(1, after))

    def _overlap(self, parent: Node, child: Node) -> list[int]:
        """Return the tokens of the calls that both make, of the parent's, and of the child's, on some common tasks.

        The calls are compared, and not the bills, since a resumed trial or another run's replies are free too.
        """
        theirs = self._tree.outcomes(parent)
        tasks = [task for task in self._tree.outcomes(child) if task in theirs][:TRACES_COMPARED]
        for task in tasks:
            if (child.id, task) not in self._overlaps:
                traces = (self._run.trace(self._run.trials(node.harness, task)[0]) for node in (parent, child))
                before, after = ({call.key: call.cost.tokens + 1 for call in trace.calls} for trace in traces)
                both = sum(tokens for key, tokens in after.items() if key in before)
                self._overlaps[child.id, task] = both, sum(before.values()), sum(after.values())
        return [sum(self._overlaps[child.id, task][part] for task in tasks) for part in range(3)]

    def _costs(self, nodes: Sequence[Node]) -> tuple[np.ndarray, list[dict[str, float | None]]]:
        """Return each task's usual tokens, and each variant's mean cost over all tasks, and not just its cheap ones."""
        usual, tokens = _usual_costs(self._grid(nodes, self._tree.tokens))
        is_priced = any(self._tree.usd(nodes[0]).values())
        usd = _usual_costs(self._grid(nodes, self._tree.usd))[1] if is_priced else np.zeros(len(nodes))
        means = zip(tokens.tolist(), usd.tolist(), strict=True)
        return usual, [{"tokens_per_task": each, "usd_per_task": price or None} for each, price in means]

    def _grid(self, nodes: Sequence[Node], read: Callable[[Node], Mapping[str, float]]) -> np.ndarray:
        grid = np.full((len(nodes), len(self._columns)), np.nan)
        for row, values in enumerate(map(read, nodes)):
            grid[row, [self._columns[task] for task in values]] = list(values.values())
        return grid


def _usual_costs(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each task's usual cost, and each variant's mean over all tasks, from a grid with gaps.

    A trial's cost is taken to be its task's times its variant's. A task that nobody has run costs the mean.
    """
    seen, known = ~np.isnan(costs), np.nan_to_num(costs)
    is_run, factors = seen.any(axis=0), np.ones(len(costs))
    if not is_run.any():
        return np.zeros(costs.shape[1]), np.zeros(len(costs))
    for _ in range(8):
        usual = known.sum(axis=0) / np.maximum(factors @ seen, 1e-300)
        factors = known.sum(axis=1) / np.maximum(seen @ usual, 1e-300)
    usual = np.where(is_run, usual, usual[is_run].mean())
    factors = np.where(seen.any(axis=1), factors, 1)
    return usual, np.where(seen, known, factors[:, None] * usual).mean(axis=1)
