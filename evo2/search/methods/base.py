"""The interface of a search method. docs/extending.md shows how to write one."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from pydantic import BaseModel

from evo2.config.base import Section
from evo2.core.files import Files
from evo2.core.harness import Harness
from evo2.core.records import SEED, Decision, Node, Refusal, Usage
from evo2.search.component import Refused, SearchComponent, edit_step
from evo2.search.context import SearchContext
from evo2.search.draft import Draft
from evo2.search.edits.actions import EditError
from evo2.search.evolver.base import load_evolver


class Method(SearchComponent, ABC):
    """Chooses parents, what the evolver is asked, and which trials a variant gets.

    `search.method` names a subclass or an instance. An interrupted iteration is run again from its start, and each
    action below finds its stored result. An action that raises Refused ends the iteration, and the search goes on.
    """

    Options: ClassVar[type[BaseModel]] = Section
    """A pydantic model of `search.options`."""
    options: Any
    """Their value."""
    concurrent: ClassVar[bool] = True
    """Whether iterations may overlap."""
    max_iterations: ClassVar[int | None] = None
    """If set, it takes the place of `search.iterations`."""

    @abstractmethod
    def parent(self, number: int) -> Node:
        """The variant from which iteration `number`, counted from 1, starts. The choice is stored."""

    @abstractmethod
    def iterate(self, number: int, parent: Node) -> None:
        """Make a variant, and score it."""

    def bind(self, context: SearchContext) -> None:
        super().bind(context)
        self.__evolver = load_evolver(context)

    def propose(self, number: int, parent: Node, directive: str | Decision = "") -> Node:
        """Ask the evolver for an edit of `parent`. With no directive, the evolver chooses it. It is not yet scored.

        An iteration may make one variant, and then a second one whose parent is the first.
        """
        if (node_id := f"{number}{edit_step(number, parent)}") in self._context.tree:
            return self.variant(node_id)
        self._context.check_room()
        if directive and isinstance(directive, str):
            directive = Decision(action="revise", directive=directive)
        return self.__evolver.propose(number, parent, directive if isinstance(directive, Decision) else None)

    def reflect(self, number: int, node: Node) -> Decision:
        """Ask the evolver what to do with a scored variant. Once an iteration."""
        context = self._context
        if not (decision := context.run.iteration(number).decision):
            context.check_room()
            context.run.update_iteration(number, decision=(decision := self.__evolver.reflect(number, node)))
        context.log(f"{node.id}: the Reflector says {decision.action} {decision.donor or ''}".strip())
        return decision

    def diagnose(self, number: int, node: Node, problem: str, cases: Sequence[tuple[Node, str]] = ()) -> str:
        """Ask the evolver for a directive on a `problem` of `node`. Each case is a variant and a task that it ran."""
        run = self._context.run
        if not (directive := run.iteration(number).diagnosis):
            self._context.check_room()
            run.update_iteration(number, diagnosis=(directive := self.__evolver.diagnose(number, node, problem, cases)))
        return directive

    def strategies(self, node: Node) -> list[str]:
        """The names of the library's strategies whose patches fit this variant and would make a new one."""
        library = self._context.library
        return sorted(each.name for each in library.strategies() if library.offer(node, each).adoptable)

    def adopt(self, number: int, parent: Node, names: Iterable[str]) -> Node:
        """Make a variant with the first of these strategies that applies and starts. It is not yet scored."""
        context, step = self._context, edit_step(number, parent)
        if f"{number}{step}" in context.tree:
            return self.variant(f"{number}{step}")
        context.check_room()
        for name in names:
            with contextlib.suppress(EditError):
                (draft := Draft.on(context, context.tree.harness(parent))).adopt(name)
                return draft.admit(f"{number}{step}", parent, None)
        raise Refused(Refusal(step=step, fault="no_op", detail="no strategy that fits this harness is left to try"))

    def submit_control(self, number: int, files: Files, reason: str) -> None:
        """Send a whole harness straight to the test tasks, as a baseline. No other variant is then a finalist."""
        if f"{number}a" not in (tree := self._context.tree):
            tree.add(f"{number}a", tree[SEED], Harness.from_files(files), reason=reason, origin="control")

    def score(self, node: Node) -> Node:
        """Race a variant, or run it on every search task if racing is off. Returns it with its score."""
        return self._context.scorer.score(node)

    def run(self, trials: Iterable[tuple[Node, str]]) -> None:
        """Run these variants on these search tasks, in parallel, and bring all scores up to date."""
        self._context.scorer.run((node.id, task) for node, task in trials)

    def spent(self) -> Usage:
        """The campaign's bill so far."""
        return self._context.budget.spent()

    def test_trials(self) -> int:
        """How many trials the verdict will take for each harness."""
        return len(self._context.split.test) * self.campaign.tasks.repeats
