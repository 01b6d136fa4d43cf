"""The tree of variants. Each node is a commit in the run's git repository."""

import functools
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

import networkx as nx

from evo2.core.harness import Harness
from evo2.core.records import Node, Trial
from evo2.store.run import RunStore


class Tree:
    def __init__(
        self,
        run: RunStore,
        nodes: Iterable[Node] | None = None,
        outcomes: Mapping[str, Mapping[str, float]] | None = None,
    ) -> None:
        """Load the run's nodes, or only `nodes`. A caller that has every node's `outcomes` at hand may pass them."""
        self._run, self._outcomes = run, outcomes
        self._graph: nx.DiGraph[str] = nx.DiGraph()
        self._nodes: dict[str, Node] = {}
        self._unchecked: set[str] = set()
        """The ids of the nodes that may have run more trials than their stored score rests on."""
        self._load = functools.lru_cache(64)(lambda commit: run.harnesses.load(commit))
        self._results: dict[str, tuple[dict[str, float], dict[str, float]]] = {}
        self._prices: dict[str, dict[str, float]] = {}
        self.lock = threading.RLock()
        for node in run.nodes() if nodes is None else nodes:
            self._index(node)

    def __getitem__(self, node_id: str) -> Node:
        return self._nodes[node_id]

    def __contains__(self, node_id: str) -> bool:
        return node_id in self._nodes

    def nodes(self) -> list[Node]:
        """Return all variants, oldest first."""
        with self.lock:
            return list(self._nodes.values())

    def scored(self) -> list[Node]:
        return [node for node in self.nodes() if node.score is not None]

    def controls(self) -> list[Node]:
        """Return the baselines, which go straight to the test tasks."""
        return [node for node in self.nodes() if node.origin == "control"]

    def ancestry(self, node_id: str) -> list[Node]:
        """Return the path from the seed harness to this node."""
        with self.lock:
            return [self[each] for each in reversed(list(nx.dfs_preorder_nodes(self._graph.reverse(False), node_id)))]

    def levels(self) -> list[list[Node]]:
        """Return the nodes at each depth. The first level is the seed harness, and in training those of other runs."""
        with self.lock:
            return [[self[each] for each in level] for level in nx.topological_generations(self._graph)]

    def trials(self, node: Node) -> list[Trial]:
        """Return a variant's scored search trials. Later repeats belong to training, and must choose no parent."""
        tasks, repeats = self._scope
        trials = (each for each in self._run.trials(node.harness) if each.task in tasks and each.repeat < repeats)
        return [trial for trial in trials if trial.score is not None]

    def outcomes(self, node: Node) -> Mapping[str, float]:
        """Return a variant's score on each search task that it has run."""
        return self._result(node)[0] if self._outcomes is None else self._outcomes[node.id]

    def known_outcomes(self, node: Node) -> dict[str, float]:
        """Return a variant's outcomes, and on each task that it has not run, that of its nearest ancestor that has."""
        return {task: score for each in self.ancestry(node.id) for task, score in self.outcomes(each).items()}

    def tokens(self, node: Node) -> Mapping[str, float]:
        """Return a variant's tokens on each search task that it has run, paid or replayed."""
        return self._result(node)[1]

    def usd(self, node: Node) -> Mapping[str, float]:
        """Return the same in dollars."""
        with self.lock:
            if node.id not in self._prices:
                prices = defaultdict(list)
                for trial in self.trials(node):
                    prices[trial.task].append(trial.usd)
                self._prices[node.id] = _means(prices)
            return self._prices[node.id]

    def outdated(self) -> list[Node]:
        """Return the variants that have run more trials than their stored score rests on."""
        with self.lock:
            self._unchecked = {node_id for node_id in self._unchecked if self._has_run_more(self[node_id])}
            return [self[node_id] for node_id in sorted(self._unchecked)]

    def forget_outcomes(self, nodes: Iterable[Node]) -> None:
        """Drop the cached outcomes of these variants, which have run more trials."""
        with self.lock:
            for node in nodes:
                self._results.pop(node.id, None)
                self._prices.pop(node.id, None)
                self._task_counts.pop(node.harness, None)
                self._unchecked.add(node.id)

    def gain(self, before: Node, after: Node) -> float:
        """Return the difference in score. Between estimates it is 0, unless the known outcomes point the same way."""
        gain = round((after.score or 0) - (before.score or 0), 9)
        if before.exact and after.exact:
            return gain
        old, new = self.known_outcomes(before), self.outcomes(after)
        return gain if gain * round(sum(new[task] - old[task] for task in new if task in old), 9) > 0 else 0

    def harness(self, node: Node) -> Harness:
        return self._load(node.commit)

    def holder_of(self, harness: Harness) -> Node | None:
        return next((node for node in self.nodes() if node.harness == harness.digest), None)

    def diff(self, before: Node, after: Node) -> str:
        return self._run.harnesses.patch(before.commit, after.commit).decode(errors="replace")

    def add(self, node_id: str, parent: Node | None, harness: Harness, *, reason: str, **fields: object) -> Node:
        subject = reason.partition("\n")[0][:72] or f"Variant {node_id}"
        message = f"{subject}\n\n{reason}".strip() + "\n"
        commit = self._run.harnesses.commit(harness, node_id, parent.commit if parent else None, message)
        place = {"id": node_id, "parent": parent and parent.id, "harness": harness.digest, "commit": commit}
        return self.save(Node.model_validate({**place, "reason": reason, **fields}))

    def save(self, node: Node) -> Node:
        with self.lock:
            self._run.save_node(node)
            self._index(node)
        return node

    @functools.cached_property
    def _scope(self) -> tuple[set[str], int]:
        return set(self._run.state.split.search), self._run.state.config.tasks.repeats

    @functools.cached_property
    def _task_counts(self) -> dict[str, int]:
        return self._run.task_counts(*self._scope)

    def _has_run_more(self, node: Node) -> bool:
        """Tell whether a node's score is out of date. The counts spare a resume from reading most nodes' trials."""
        if node.score is None or node.tasks in (None, self._task_counts.get(node.harness)):
            return False
        return node.tasks != len(self.outcomes(node))

    def _result(self, node: Node) -> tuple[dict[str, float], dict[str, float]]:
        with self.lock:
            if node.id not in self._results:
                (tasks, repeats), scores, costs = self._scope, defaultdict(list), defaultdict(list)
                for task, score, tokens in self._run.results(node.harness, repeats):
                    if task in tasks:
                        scores[task := sys.intern(task)].append(score)
                        costs[task].append(tokens)
                self._results[node.id] = _means(scores), _means(costs)
            return self._results[node.id]

    def _index(self, node: Node) -> None:
        self._nodes[node.id] = node
        self._unchecked.add(node.id)
        self._graph.add_node(node.id)
        if node.parent:
            self._graph.add_edge(node.parent, node.id)


def _means(values: Mapping[str, Sequence[float]]) -> dict[str, float]:
    return {task: fmean(each) if len(each) > 1 else float(each[0]) for task, each in values.items()}
