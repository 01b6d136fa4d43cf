"""Carrying out one turn of an investigation: the edits in its text, its commands and its tries."""

import re
from collections.abc import Sequence

from evo2.core.errors import SandboxLost
from evo2.core.files import changes_between
from evo2.core.records import Node, Trial
from evo2.core.text import clip, single_line
from evo2.search.context import SearchContext
from evo2.search.draft import Draft
from evo2.search.edits.actions import EditError
from evo2.search.edits.apply import replace_files
from evo2.search.edits.parse import parse_edits
from evo2.search.evolver.investigation.tool_calls import ToolCall
from evo2.search.evolver.investigation.workspace import EvolverSandbox, try_folder

MAX_CALLS = 8
MAX_COMMAND_BYTES = 120_000
"""Linux refuses a longer command-line argument."""


class Tools:
    def __init__(self, context: SearchContext, base: Node, max_tries: int) -> None:
        self._context, self._base, self._max_tries = context, base, max_tries
        self.sandbox = EvolverSandbox(context, base)
        self.tries: list[Trial] = []

    @property
    def tries_left(self) -> int:
        return self._max_tries - sum(trial.repeat == 0 for trial in self.tries)

    def run(self, text: str, calls: Sequence[ToolCall], draft: Draft, chars: int) -> list[str]:
        """Return a result for each call, in `chars` characters in all, and update the draft with any changes."""
        before = draft.harness, draft.written, list(draft.adopted)
        try:
            for action in parse_edits(text, draft.harness.files).actions:
                draft.apply(action)
        except EditError as error:
            draft.harness, draft.written, draft.adopted = before
            return [f"Not run, and none of this reply's edits was applied: {error}"] * len(calls)
        each = chars // min(len(calls), MAX_CALLS)
        results = [clip(self._run(call, draft), each) for call in calls[:MAX_CALLS]]
        return results + [f"Not run: a turn takes {MAX_CALLS} calls at most."] * len(calls[MAX_CALLS:])

    def _run(self, call: ToolCall, draft: Draft) -> str:
        if call.error:
            return f"Not run: {call.error}."
        return self._try(call.argument, draft) if call.tool == "try" else self._bash(call.argument, draft)

    def _bash(self, command: str, draft: Draft) -> str:
        if "\0" in command or len(command.encode()) > MAX_COMMAND_BYTES:
            return f"Not run: a command must be text of at most {MAX_COMMAND_BYTES} bytes."
        output = ""
        try:
            output = self.sandbox.run(command, draft.harness, self.tries)
            if changes_between(draft.harness.files, files := self.sandbox.files()):
                draft.harness, draft.written = replace_files(draft.harness, files), True
        except EditError as error:
            return f"{output}\nWhat this command changed in harness/ was undone: {error}."
        except SandboxLost as lost:
            self.sandbox.close()
            output += f"\nThe sandbox was lost ({lost}). The next command gets a new one, without this one's changes."
        return output

    def _try(self, names: str, draft: Draft) -> str:
        context, files, ids = self._context, self._context.evidence_files, self._context.evidence_files.task_ids
        parts = filter(None, (part.strip() for part in re.split(r"[,\n]", names)))
        words = [word for part in parts for word in ([part] if part in ids else part.split())]
        words = [names] if names in ids else words
        if not words or (unknown := [word for word in words if word not in ids]):
            return f"Not run: {f'{single_line(unknown[0], 100)} is no search task' if words else 'name some tasks'}."
        tasks = list(dict.fromkeys(ids[word] for word in words))
        if len(tasks) > self.tries_left:
            return f"Not run: that is {len(tasks)} tasks, and {self.tries_left} tries are left."
        if (twin := context.tree.holder_of(draft.harness)) and twin.score is not None:
            context.scorer.add_trials(twin, tasks)
        pairs = [(draft.harness, context.evidence.tasks[task]) for task in tasks]
        trials = [trial for repeats in context.evaluator.score_pairs(pairs) for trial in repeats]
        self.tries += trials
        before = context.tree.known_outcomes(self._base)
        return "\n\n".join(
            f"{files.summary(trial)}\n"
            + (f"Before the edit it scored {before[trial.task]:g}. " if trial.task in before else "")
            + f"Trace: {files.trial_path(try_folder(trial), trial)}"
            for trial in trials
        )
