"""Evo²: propose, score, reflect, and propose and score once more."""

from evo2.core.records import Node
from evo2.search.methods.base import Method, accepted
from evo2.search.pool import draw_parent
from evo2.search.proposer import propose
from evo2.search.reflector import reflect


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
        context.session.tell(f"{first.id}: the Reflector says {decision.action} {decision.donor or ''}".strip())
        if decision.action != "keep":
            self.score(accepted(propose(context, number, first, "b", decision)))
