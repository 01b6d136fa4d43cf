"""The interface of an evolver. docs/extending.md shows how to write one."""

from collections.abc import Sequence

from evo2.core.records import Decision, Node
from evo2.core.registry import Registry
from evo2.search.component import SearchComponent
from evo2.search.context import SearchContext
from evo2.search.evolver.proposer import Proposal
from evo2.search.evolver.reflector import diagnose, reflect


class Evolver(SearchComponent):
    """Writes edits, as the Proposer, and judges their results, as the Reflector. By default it asks the evolver model.

    `search.evolver` names a subclass or an instance, which overrides any of the three methods. They may be called from
    several threads. Each answer is stored, so a resumed search does not ask again. Raise Refused to end an iteration.
    """

    def propose(self, number: int, parent: Node, decision: Decision | None) -> Node:
        """Edit `parent` in iteration `number`, following the `decision` if any. Return the variant from `submit`."""
        return Proposal(self._context, number, parent, decision).make()

    def reflect(self, number: int, node: Node) -> Decision:
        """Read how the scored variant `node` did, and decide whether to revise it, cross it over or keep it."""
        return reflect(self._context, number, node)

    def diagnose(self, number: int, node: Node, problem: str, cases: Sequence[tuple[Node, str]]) -> str:
        """Return a directive for an edit that fixes a `problem` of `node`. A case is a variant and a task it ran."""
        return diagnose(self._context, number, node, problem, cases)


EVOLVERS = Registry[Evolver](Evolver, "evo2.evolvers", {"model": f"{__name__}:Evolver"})


def load_evolver(context: SearchContext) -> Evolver:
    evolver = EVOLVERS.create(context.config.evolver, "search.evolver")
    evolver.bind(context)
    return evolver
