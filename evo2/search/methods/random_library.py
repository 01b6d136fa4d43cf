"""A control with no evolver: Evo²'s parents and racing, and a library strategy drawn at random."""

from evo2.core.records import Node
from evo2.search.methods.evo2 import Evo2


class RandomLibrary(Evo2):
    def iterate(self, number: int, parent: Node) -> None:
        names = self.strategies(parent)
        self.score(self.adopt(number, parent, self.rng("strategy", number).sample(names, len(names))))
