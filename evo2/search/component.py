"""What a search method and an evolver can both see and do. Nothing here shows a select or test task."""

import json
import random
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from evo2.config.campaign import Campaign
from evo2.core.errors import Evo2Error
from evo2.core.files import File, Files, text_file
from evo2.core.records import Iteration, Node, Record, Refusal, Step, Trace, Trial
from evo2.search.context import SearchContext
from evo2.search.draft import Draft
from evo2.search.edits.actions import EditError
from evo2.search.edits.apply import replace_files

T = TypeVar("T")


class Refused(Evo2Error):
    """An edit or a reply could not be used. This ends the iteration, and is kept on record."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.detail)
        self.refusal = refusal


def accepted(result: T | Refusal) -> T:
    if isinstance(result, Refusal):
        raise Refused(result)
    return result


def edit_step(number: int, parent: Node) -> Step:
    """An iteration's first variant is `a`. A second one, `b`, is an edit of that first."""
    return "b" if parent.id == f"{number}a" else "a"


class _Memo(Record):
    value: Any


class SearchComponent:
    """The base of `Method` and `Evolver`. Its members work once the search has begun, so not yet in `__init__`."""

    campaign: Campaign
    tasks: list[str]
    """The ids of the search tasks."""

    def bind(self, context: SearchContext) -> None:
        """Called by the search before anything else."""
        self._context, self.campaign = context, context.campaign
        self.tasks = [task.id for task in context.split.search]

    def variants(self) -> list[Node]:
        """Oldest first, beginning with the seed harness. One that has run no task has no score."""
        return self._context.tree.nodes()

    def variant(self, node_id: str) -> Node:
        """The variant with this id, with its latest score. Raises KeyError if there is none."""
        return self._context.tree[node_id]

    def levels(self) -> list[list[Node]]:
        """The variants at each depth of the tree."""
        return self._context.tree.levels()

    def iterations(self) -> list[Iteration]:
        """Those that have begun, in order."""
        return self._context.run.iterations()

    def files(self, node: Node) -> Files:
        """A variant's source, by path."""
        return self._context.tree.harness(node).files

    def instruction(self, task: str) -> str:
        """What a search task asks."""
        return self._context.evidence.tasks[task].instruction

    def outcomes(self, node: Node) -> Mapping[str, float]:
        """A variant's score on each search task that it has run."""
        return self._context.tree.outcomes(node)

    def trials(self, node: Node) -> list[tuple[Trial, Trace]]:
        """A variant's trials on search tasks. The traces lack the grader's output, which may quote hidden tests."""
        run, trials = self._context.run, self._context.tree.trials(node)
        return [(trial, run.trace(trial).model_copy(update={"grader_output": ""})) for trial in trials]

    def value(self, node: Node) -> float:
        """A variant's worth by `search.objective`."""
        return self._context.objective.value(node)

    def rng(self, *purpose: str | int) -> random.Random:
        """Randomness that depends on the campaign's random seed and on `purpose` alone."""
        return self._context.rng(*purpose)

    def remember(self, key: str, choose: Callable[[], Any]) -> Any:
        """What `choose` returned the first time, as JSON. Use it for a choice that could differ on a resume."""
        run, key = self._context.run, f"memo/{key}"
        if not (memo := run.record(_Memo, key)):
            run.save_record(key, memo := _Memo(value=json.loads(json.dumps(choose()))))
        return memo.value

    def submit(self, number: int, parent: Node, changes: Mapping[str, str | File | None], reason: str) -> Node:
        """Make iteration `number`'s variant from files of your own. It is not yet scored.

        `changes` has the new content of each path that differs from `parent`, or None to delete it. They are checked
        as any edit is. Raises Refused if they touch a frozen file, hold a task's answer, repeat a variant or keep the
        harness from starting.
        """
        context, step = self._context, edit_step(number, parent)
        if f"{number}{step}" in context.tree:
            return context.tree[f"{number}{step}"]
        draft = Draft.on(context, context.tree.harness(parent))
        files = {**draft.before.files, **{p: text_file(c) if isinstance(c, str) else c for p, c in changes.items()}}
        try:
            draft.harness = replace_files(draft.before, {path: file for path, file in files.items() if file})
            draft.reasons, draft.written = [reason], True
            return draft.admit(f"{number}{step}", parent, None)
        except EditError as error:
            raise Refused(Refusal(step=step, fault=error.fault, detail=str(error), reason=reason)) from None
