"""Evo²: propose, score, reflect, and propose and score once more."""

from evo2.core.records import Node
from evo2.search.evolver.proposer import propose
from evo2.search.evolver.reflector import reflect
from evo2.search.methods.base import Method, accepted
from evo2.search.methods.parent_pool import draw_parent


class Evo2(Method):
    def parent(self, number: int) -> Node:
        return draw_parent(self._context.tree.levels(), self._context.config, self.rng("parent", number))

    def iterate(self, number: int, parent: Node) -> None:
        context = self._context
        first = self.score(self.propose(number, parent))
        if not context.config.reflector:
            return
        if not (decision := context.run.iteration(number).decision):
            context.check_room()
            decision = accepted(reflect(context, number, first))
        context.run.update_iteration(number, decision=decision)
        context.session.log(f"{first.id}: the Reflector says {decision.action} {decision.donor or ''}".strip())
        if decision.action != "keep":
            self.score(accepted(propose(context, number, first, "b", decision)))
