"""The Huxley-Gödel Machine (Wang et al., 2025): expand by a whole clade's record, and run single tasks in between."""

import functools
import itertools
import random
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from evo2.config.base import NonNegativeFloat, PositiveInt, Section
from evo2.core.records import SEED, Node
from evo2.search.component import Refused
from evo2.search.methods.base import Method
from evo2.search.methods.dgm import choose_target

Counts = Mapping[str, tuple[float, float]]
"""Successes and failures, by variant."""


def clade_counts(own: Counts, parents: Mapping[str, str | None]) -> Counts:
    """Sum the counts of each variant and its descendants. In `parents`, a parent comes before its children."""
    sums = dict(own)
    for node, parent in reversed(list(parents.items())):
        if parent:
            sums[parent] = sums[parent][0] + sums[node][0], sums[parent][1] + sums[node][1]
    return sums


def thompson(counts: Counts, sharpness: float, rng: random.Random) -> str:
    draws = {
        node: rng.betavariate(sharpness * (1 + won), sharpness * (1 + lost)) for node, (won, lost) in counts.items()
    }
    return max(draws, key=draws.__getitem__)


def is_time_to_expand(evaluations: int, children: int, alpha: float) -> bool:
    return bool(evaluations**alpha >= children)


class Hgm(Method):
    class Options(Section):
        alpha: Annotated[NonNegativeFloat, Field(ge=0.1, le=1)] = 0.6
        opening: PositiveInt = 5
        cooling: bool = True

    concurrent = False

    def parent(self, number: int) -> Node:
        nodes, own = {node.id: node for node in self.variants()}, self._counts()
        clades = clade_counts(own, {node.id: node.parent for node in nodes.values()})
        able = {node: counts for node, counts in clades.items() if own[node][0] > 0}
        return nodes[thompson(able, self._sharpness(), self.rng("parent", number)) if able else SEED]

    def iterate(self, number: int, parent: Node) -> None:
        problem, tasks = choose_target(self, number, parent)
        try:
            self.propose(number, parent, self.diagnose(number, parent, problem, [(parent, task) for task in tasks]))
        except Refused:
            self._evaluate(number)
            raise
        self._evaluate(number)

    def _evaluate(self, number: int) -> None:
        if number < min(self.options.opening, self.campaign.search.iterations):
            return
        for step in itertools.count():
            if not (pairs := self.remember(f"trials/{number}/{step}", functools.partial(self._draw, number, step))):
                return
            self.run((self.variant(node), task) for node, task in pairs)

    def _draw(self, number: int, step: int) -> list[tuple[str, str]]:
        """Draw one trial for each worker, or fewer if the next expansion is due."""
        nodes, own, rng = self.variants()[1:], self._counts(), self.rng("trials", number, step)
        pairs: list[tuple[str, str]] = []
        unseen = {node.id: [task for task in self.tasks if task not in self.outcomes(node)] for node in nodes}
        for done in itertools.count(self._evaluations()):
            open_ones = {node: own[node] for node, tasks in unseen.items() if tasks}
            is_full = len(pairs) == self.campaign.sandbox.workers
            if is_full or not open_ones or is_time_to_expand(done, len(nodes), self.options.alpha):
                break
            node = thompson(open_ones, self._sharpness(), rng)
            pairs.append((node, unseen[node].pop(rng.randrange(len(unseen[node])))))
        return pairs

    def _counts(self) -> Counts:
        scores = {node.id: self.outcomes(node).values() for node in self.variants()}
        return {node: (sum(each), len(each) - sum(each)) for node, each in scores.items()}

    def _evaluations(self) -> int:
        return sum(len(self.outcomes(node)) for node in self.variants()[1:])

    def _sharpness(self) -> float:
        """Return the paper's τ. Its budget of evaluations is the number that `search.iterations` expansions imply."""
        budget = self.campaign.search.iterations ** (1 / self.options.alpha)
        return float(budget / max(1, budget - self._evaluations())) if self.options.cooling else 1
