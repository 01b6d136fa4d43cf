"""SICA (Robeyns et al., 2025): edit the newest agent that is not clearly worse than the best, and run every task."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from evo2.core.records import Node
from evo2.search.methods.base import Method


def newest_contender(results: Sequence[Sequence[float]]) -> int:
    """Return the index of the newest agent within the best one's 95% interval. `results` are scores, oldest first."""
    best = max(results, key=fmean)
    margin = 1.96 * stdev(best) / math.sqrt(len(best)) if len(best) > 1 else 0
    return max(place for place, scores in enumerate(results) if fmean(scores) >= fmean(best) - margin)


class Sica(Method):
    concurrent = False

    def parent(self, number: int) -> Node:
        archive = [node for node in self.variants() if node.score is not None]
        return archive[newest_contender([list(self.outcomes(node).values()) for node in archive])]

    def iterate(self, number: int, parent: Node) -> None:
        # Its diagnosis is the editor's own reading of the results and the change log, which a Type A prompt holds.
        child = self.propose(number, parent)
        self.run((child, task) for task in self.tasks)
