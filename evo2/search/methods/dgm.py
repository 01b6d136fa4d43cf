"""The Darwin Gödel Machine (Zhang et al., 2025): an archive, parents by score and few children, and two stages."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from evo2.config.base import Fraction, Section
from evo2.core.records import SEED, Node
from evo2.search.methods.base import Method
from evo2.search.methods.targets import choose_target


def parent_weights(scores: Sequence[float], children: Sequence[int]) -> list[float]:
    return [
        1 / (1 + math.exp(-10 * (score - 0.5))) / (1 + count) for score, count in zip(scores, children, strict=True)
    ]


class Dgm(Method):
    class Options(Section):
        first_stage: Fraction = 1 / 6
        gate: Fraction = 0.4

    def parent(self, number: int) -> Node:
        archive = self.archive()
        children = Counter(node.parent for node in archive)
        scores = [fmean(self.outcomes(node).values()) for node in archive]
        return self.rng("parent", number).choices(archive, parent_weights(scores, [children[n.id] for n in archive]))[0]

    def iterate(self, number: int, parent: Node) -> None:
        self.improve(number, parent, [])

    def improve(self, number: int, parent: Node, others: Sequence[Node]) -> None:
        """The diagnosis also sees one failure of each of the `others`."""
        targets = [choose_target(self, number, node) for node in (parent, *others)]
        cases = [(node, task) for node, (_, tasks) in zip((parent, *others), targets, strict=True) for task in tasks]
        child = self.propose(number, parent, self.diagnose(number, parent, targets[0][0], cases))
        first = self.tasks[: max(1, round(self.options.first_stage * len(self.tasks)))]
        self.run((child, task) for task in first)
        answered = any(trace.answer for trial, trace in self.trials(child) if trial.task in first)
        if answered and fmean(self.outcomes(child)[task] for task in first) >= self.options.gate:
            self.run((child, task) for task in self.tasks)
        self.remember(f"archived/{child.id}", lambda: answered)

    def archive(self) -> list[Node]:
        """The seed, and each child that is through its stages and left an answer to some task of the first."""
        done = {f"{iteration.number}a" for iteration in self.iterations() if iteration.done}
        return [
            node
            for node in self.variants()
            if node.id == SEED or (node.id in done and self.remember(f"archived/{node.id}", bool))
        ]
