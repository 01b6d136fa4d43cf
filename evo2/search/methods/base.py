"""The interface of a search method. docs/extending.md shows how to write one."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from pydantic import BaseModel

from evo2.config.base import Section
from evo2.config.loading import validate
from evo2.config.search import SearchConfig
from evo2.core.files import Files
from evo2.core.harness import Harness
from evo2.core.records import SEED, Decision, Node, Refusal, Usage
from evo2.search.component import Refused, SearchComponent, edit_step
from evo2.search.context import SearchContext
from evo2.search.draft import Draft
from evo2.search.edits.actions import EditError
from evo2.search.evolver.base import EVOLVERS, Evolver
from evo2.search.selection import leader


class Method(SearchComponent, ABC):
    """Chooses parents, what the evolver is asked, and which trials a variant gets.

    `search.method` names a subclass or an instance. An interrupted iteration is run again from its start, and each
    action below finds its stored result. An action that raises Refused ends the iteration, and the search goes on.
    """

    Options: ClassVar[type[BaseModel]] = Section
    """A pydantic model of `search.options`."""
    options: Any
    """The validated `search.options`, an instance of `Options`."""
    concurrent: ClassVar[bool] = True
    """Whether several iterations may run at once, each in its own thread."""
    max_iterations: ClassVar[int | None] = None
    """If set, it takes the place of `search.iterations`."""
    _evolver: Evolver

    @abstractmethod
    def parent(self, number: int) -> Node:
        """Return the variant from which iteration `number`, counted from 1, starts. The choice is stored."""

    @abstractmethod
    def iterate(self, number: int, parent: Node) -> None:
        """Make a variant of `parent` with `propose`, `adopt` or `submit`, and score it with `score` or `run`."""

    def configure(self, config: SearchConfig) -> None:
        """Check `search.options` and load the evolver. The search calls this first, before it makes a run folder."""
        self.options = validate(self.Options, config.options, f"search.options of {config.method}")
        self._evolver = EVOLVERS.create(config.evolver, "search.evolver")

    def bind(self, context: SearchContext) -> None:
        super().bind(context)
        self._evolver.bind(context)

    def propose(self, number: int, parent: Node, directive: str | Decision = "") -> Node:
        """Ask the evolver for an edit of `parent`, and return the new variant, which is not yet scored.

        `directive` says what to change, as text or as a result of `reflect`. Without one, the evolver chooses. An
        iteration may make one variant, and then a second whose parent is the first. Raises Refused if the edit fails.
        """
        if (node_id := f"{number}{edit_step(number, parent)}") in self._context.tree:
            return self.variant(node_id)
        self._context.check_variant_limit()
        if directive and isinstance(directive, str):
            directive = Decision(action="revise", directive=directive)
        return self._evolver.propose(number, parent, directive if isinstance(directive, Decision) else None)

    def reflect(self, number: int, node: Node) -> Decision:
        """Ask the evolver, once an iteration, whether to revise, cross over or keep `node`. May raise Refused."""
        context = self._context
        if not (decision := context.run.iteration(number).decision):
            context.check_variant_limit()
            context.run.update_iteration(number, decision=(decision := self._evolver.reflect(number, node)))
        context.log(f"{node.id}: the Reflector says {decision.action} {decision.donor or ''}".strip())
        return decision

    def diagnose(self, number: int, node: Node, problem: str, cases: Sequence[tuple[Node, str]] = ()) -> str:
        """Ask the evolver, once an iteration, for a directive that fixes a `problem` of `node`. May raise Refused.

        Each of the `cases` is a variant and the id of a task that it ran. The evolver is shown those trials.
        """
        run = self._context.run
        if not (directive := run.iteration(number).diagnosis):
            self._context.check_variant_limit()
            run.update_iteration(number, diagnosis=(directive := self._evolver.diagnose(number, node, problem, cases)))
        return directive

    def strategies(self, node: Node) -> list[str]:
        """Return the names of the library's strategies whose patches fit this variant and would make a new one."""
        library = self._context.library
        return sorted(each.name for each in library.strategies() if library.offer(node, each).adoptable)

    def adopt(self, number: int, parent: Node, names: Iterable[str]) -> Node:
        """Return an unscored variant with the first of these strategies that works. Raises Refused if none does."""
        context, step = self._context, edit_step(number, parent)
        if f"{number}{step}" in context.tree:
            return self.variant(f"{number}{step}")
        context.check_variant_limit()
        for name in names:
            with contextlib.suppress(EditError):
                (draft := Draft.on(context, context.tree.harness(parent))).adopt(name)
                return draft.admit(f"{number}{step}", parent, None)
        raise Refused(Refusal(step=step, fault="no_op", detail="no strategy that fits this harness is left to try"))

    def submit_control(self, number: int, files: Files, reason: str) -> None:
        """Send the harness of these `files` straight to the test tasks, as a baseline in place of the finalists."""
        if f"{number}a" not in (tree := self._context.tree):
            tree.add(f"{number}a", tree[SEED], Harness.from_files(files), reason=reason, origin="control")

    def leader(self, among: Sequence[Node] = ()) -> Node:
        """Return the variant that looks best so far under `search.objective`, of all or `among` these."""
        return leader([self.variant(node.id) for node in among] or self.variants(), self._context.objective)

    def score(self, node: Node) -> Node:
        """Race a variant on some search tasks, or run them all if racing is off. Returns it with its score."""
        return self._context.scorer.score(node)

    def run(self, trials: Iterable[tuple[Node, str]]) -> None:
        """Run each pair of a variant and a search task id, in parallel, and bring all scores up to date."""
        self._context.scorer.run((node.id, task) for node, task in trials)

    def spent(self) -> Usage:
        """Return the tokens, dollars and time that the campaign has used so far."""
        return self._context.budget.spent()

    def test_trials(self) -> int:
        """Return how many trials the verdict will take for each harness."""
        return len(self._context.split.test) * self.campaign.tasks.repeats
