"""What a search method and an evolver can both see and do. Nothing here shows a select or test task."""

import json
import random
from collections.abc import Callable, Mapping
from typing import Any

from evo2.config.campaign import Campaign
from evo2.core.errors import BadInput, Evo2Error
from evo2.core.files import File, Files, text_file
from evo2.core.records import Iteration, Node, Record, Refusal, Step, Trace, Trial
from evo2.search.context import SearchContext
from evo2.search.draft import Draft
from evo2.search.edits.actions import EditError
from evo2.search.edits.apply import replace_files


class Refused(Evo2Error):
    """Raised when an edit or a reply cannot be used. It ends the iteration, which stores the `refusal`."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.detail)
        self.refusal = refusal


def edit_step(number: int, parent: Node) -> Step:
    """Return `a` for an iteration's first edit, and `b` for an edit of that one. Iteration 3 makes `3a` and `3b`."""
    if parent.id == f"{number}b":
        raise BadInput(f"search.method edits {parent.id} in iteration {number}, but an iteration makes two variants")
    return "b" if parent.id == f"{number}a" else "a"


class _Memo(Record):
    value: Any


class SearchComponent:
    """The base of `Method` and `Evolver`. Its members work once the search has begun, so not yet in `__init__`."""

    campaign: Campaign
    tasks: list[str]
    """The ids of the search tasks."""

    def bind(self, context: SearchContext) -> None:
        """Connect this object to an open search. The search calls it once, before any other member."""
        self._context, self.campaign = context, context.campaign
        self.tasks = [task.id for task in context.split.search]

    def variants(self) -> list[Node]:
        """Return all variants, oldest first, beginning with the seed harness. An unscored one has `score` None."""
        return self._context.tree.nodes()

    def variant(self, node_id: str) -> Node:
        """Return the variant with this id, with its latest score. Raises KeyError if there is none."""
        return self._context.tree[node_id]

    def levels(self) -> list[list[Node]]:
        """Return the variants at each depth of the tree. The first level holds the seed harness."""
        return self._context.tree.levels()

    def iterations(self) -> list[Iteration]:
        """Return the iterations that have begun, in order of their numbers."""
        return self._context.run.iterations()

    def files(self, node: Node) -> Files:
        """Return a variant's source files, by path."""
        return self._context.tree.harness(node).files

    def instruction(self, task: str) -> str:
        """Return the instruction of the search task with this id. Raises KeyError for any other id."""
        return self._context.evidence.tasks[task].instruction

    def outcomes(self, node: Node) -> Mapping[str, float]:
        """Return a variant's score on each search task that it has run, by task id."""
        return self._context.tree.outcomes(node)

    def trials(self, node: Node) -> list[tuple[Trial, Trace]]:
        """Return a variant's search trials and traces, without the grader's output, which may quote hidden tests."""
        run, trials = self._context.run, self._context.tree.trials(node)
        return [(trial, run.trace(trial).model_copy(update={"grader_output": ""})) for trial in trials]

    def value(self, node: Node) -> float:
        """Return a variant's value under `search.objective`. Higher is better."""
        return self._context.objective.value(node)

    def rng(self, *purpose: str | int) -> random.Random:
        """Return a generator that depends only on the campaign's random seed and `purpose`, so a resume repeats it."""
        return self._context.rng(*purpose)

    def remember(self, key: str, choose: Callable[[], Any]) -> Any:
        """Call `choose` once for this `key`, and return its stored JSON result from then on, also after a resume."""
        run, key = self._context.run, f"memo/{key}"
        if not (memo := run.record(_Memo, key)):
            run.save_record(key, memo := _Memo(value=json.loads(json.dumps(choose()))))
        return memo.value

    def submit(self, number: int, parent: Node, changes: Mapping[str, str | File | None], reason: str) -> Node:
        """Make and return iteration `number`'s variant from files of your own. It is not yet scored.

        `changes` has the new content of each path that differs from `parent`, or None to delete it. `reason` says
        what the edit is for. Raises Refused if the edit fails a check that any edit must pass: if it touches a frozen
        file, holds a task's answer, repeats a variant or keeps the harness from starting.
        """
        context, step = self._context, edit_step(number, parent)
        if f"{number}{step}" in context.tree:
            return context.tree[f"{number}{step}"]
        draft = Draft.on(context, context.tree.harness(parent))
        files = {**draft.before.files, **{p: text_file(c) if isinstance(c, str) else c for p, c in changes.items()}}
        try:
            draft.harness = replace_files(draft.before, {path: file for path, file in files.items() if file})
            draft.stated_reason, draft.written = reason, True
            return draft.admit(f"{number}{step}", parent, None)
        except EditError as error:
            raise Refused(Refusal(step=step, fault=error.fault, detail=str(error), reason=reason)) from None
