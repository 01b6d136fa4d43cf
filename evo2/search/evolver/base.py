"""The interface of an evolver. docs/extending.md shows how to write one."""

from collections.abc import Sequence

from evo2.core.records import Decision, Node
from evo2.core.registry import Registry
from evo2.search.component import SearchComponent, accepted, edit_step
from evo2.search.context import SearchContext
from evo2.search.evolver.proposer import propose
from evo2.search.evolver.reflector import diagnose, reflect


class Evolver(SearchComponent):
    """Writes edits and judges their results. This class asks the campaign's `evolver` model for all three answers.

    `search.evolver` names a subclass or an instance, which overrides any of them. Iterations may call it from several
    threads. Each answer is stored, so a resumed search does not ask again. Raise Refused to end an iteration.
    """

    def propose(self, number: int, parent: Node, decision: Decision | None) -> Node:
        """The Proposer: edit `parent`, as `decision` says if there is one. Return what `submit` gives."""
        return accepted(propose(self._context, number, parent, edit_step(number, parent), decision))

    def reflect(self, number: int, node: Node) -> Decision:
        """The Reflector: read how a scored variant did, and say whether to revise it, cross it over or keep it."""
        return accepted(reflect(self._context, number, node))

    def diagnose(self, number: int, node: Node, problem: str, cases: Sequence[tuple[Node, str]]) -> str:
        """Turn a `problem` of `node` into a directive for an edit. Each case is a variant and a task that it ran."""
        return accepted(diagnose(self._context, number, node, problem, cases))


EVOLVERS = Registry[Evolver](Evolver, "evo2.evolvers", {"model": f"{__name__}:Evolver"})


def load_evolver(context: SearchContext) -> Evolver:
    evolver = EVOLVERS.create(context.config.evolver, "search.evolver")
    evolver.bind(context)
    return evolver
