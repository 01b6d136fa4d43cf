"""Group-evolving agents (Weng et al., 2026): DGM, with parents chosen in groups for accuracy and novelty."""

from collections.abc import Sequence

import numpy as np

from evo2.config.base import Fraction, PositiveInt, Section
from evo2.core.records import Node
from evo2.search.methods.dgm import Dgm


def performance_novelty(vectors: Sequence[Sequence[float]], neighbours: int) -> list[float]:
    """Return accuracy times the root of novelty, which is the mean cosine distance to the nearest other vectors."""
    passes = np.array(vectors, dtype=float)
    norms = np.linalg.norm(passes, axis=1)
    distances = 1 - passes @ passes.T / (np.outer(norms, norms) + 1e-8)
    novelty = [np.sort(np.delete(row, own))[:neighbours].mean() for own, row in enumerate(distances)]
    return [float(each) for each in passes.mean(axis=1) * np.sqrt(novelty)]


class Gea(Dgm):
    class Options(Section):
        first_stage: Fraction = 1 / 6
        gate: Fraction = 0.1
        group: PositiveInt = 2
        neighbours: PositiveInt = 4

    concurrent = False

    def parent(self, number: int) -> Node:
        group = self._group(number)
        return group[(number - 1) % len(group)]

    def iterate(self, number: int, parent: Node) -> None:
        self.improve(number, parent, [node for node in self._group(number) if node.id != parent.id])

    def _group(self, number: int) -> list[Node]:
        ids = self.remember(f"group/{(number - 1) // self.options.group}", self._choose_group)
        return [self.variant(node_id) for node_id in ids]

    def _choose_group(self) -> list[str]:
        archive, size = self.archive(), self.options.group
        whole = [node for node in archive if len(self.outcomes(node)) == len(self.tasks)]
        if len(whole) < max(2, size):
            return [node.id for node in archive[-size:]]
        vectors = [[self.outcomes(node)[task] for task in self.tasks] for node in whole]
        values = performance_novelty(vectors, self.options.neighbours)
        return [whole[place].id for place in sorted(range(len(whole)), key=lambda place: -values[place])[:size]]
