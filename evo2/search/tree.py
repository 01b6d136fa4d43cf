"""The tree of variants. Each node is a commit in the run's git repository."""

import functools
import threading
from collections.abc import Iterable

import networkx as nx

from evo2.core.harness import Harness
from evo2.core.records import Node
from evo2.store.run import Run


class Tree:
    def __init__(self, run: Run, nodes: Iterable[Node] | None = None) -> None:
        """By default all the run's nodes."""
        self._run = run
        self._graph: nx.DiGraph[str] = nx.DiGraph()
        self._load = functools.lru_cache(64)(run.harnesses.load)
        self.lock = threading.RLock()
        for node in run.nodes() if nodes is None else nodes:
            self._hold(node)

    def __getitem__(self, node_id: str) -> Node:
        node: Node = self._graph.nodes[node_id]["node"]
        return node

    def __contains__(self, node_id: str) -> bool:
        with self.lock:
            return node_id in self._graph

    def nodes(self) -> list[Node]:
        """Oldest first."""
        with self.lock:
            return [self[node_id] for node_id in self._graph]

    def scored(self) -> list[Node]:
        return [node for node in self.nodes() if node.score is not None]

    def lineage(self, node_id: str) -> list[Node]:
        """From the seed to this node."""
        with self.lock:
            return [self[each] for each in reversed(list(nx.dfs_preorder_nodes(self._graph.reverse(False), node_id)))]

    def levels(self) -> list[list[Node]]:
        """The nodes at each depth, starting with the seed. In training, other runs' seeds stand beside it."""
        with self.lock:
            return [[self[each] for each in level] for level in nx.topological_generations(self._graph)]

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
            self._hold(node)
        return node

    def _hold(self, node: Node) -> None:
        self._graph.add_node(node.id, node=node)
        if node.parent:
            self._graph.add_edge(node.parent, node.id)
