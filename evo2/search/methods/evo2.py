"""The default method, Evo²: propose, score, reflect, and propose and score once more."""

from evo2.core.records import Node
from evo2.search.methods.base import Method
from evo2.search.methods.parent_pool import draw_parent


class Evo2(Method):
    def parent(self, number: int) -> Node:
        return draw_parent(self.levels(), self.campaign.search.pool, self.value, self.rng("parent", number))

    def iterate(self, number: int, parent: Node) -> None:
        first = self.score(self.propose(number, parent))
        if self.campaign.search.reflector and (decision := self.reflect(number, first)).action != "keep":
            self.score(self.propose(number, first, decision))


class RandomLibrary(Evo2):
    """A baseline with no evolver: the same parents and racing, and a library strategy drawn at random."""

    def iterate(self, number: int, parent: Node) -> None:
        names = self.strategies(parent)
        self.score(self.adopt(number, parent, self.rng("strategy", number).sample(names, len(names))))
