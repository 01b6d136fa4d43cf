"""A control with no evolver: Evo²'s parents and racing, and a library strategy drawn at random."""

from evo2.core.records import Node, Refusal
from evo2.search.edits.actions import EditError
from evo2.search.evolver.draft import Draft
from evo2.search.methods.base import Refused
from evo2.search.methods.evo2 import Evo2


class RandomLibrary(Evo2):
    def iterate(self, number: int, parent: Node) -> None:
        tree, node_id = self._context.tree, f"{number}a"
        self.score(tree[node_id] if node_id in tree else self._adopt(number, parent))

    def _adopt(self, number: int, parent: Node) -> Node:
        context, library = self._context, self._context.library
        context.check_room()
        names = sorted(each.name for each in library.strategies() if library.offer(parent, each).adoptable)
        for name in self.rng("strategy", number).sample(names, len(names)):
            draft = Draft.on(context, context.tree.harness(parent))
            try:
                draft.adopt(name)
                return draft.admit(f"{number}a", parent, None)
            except EditError:
                continue
        raise Refused(Refusal(step="a", fault="no_op", detail="no strategy that fits this harness is left to try"))
