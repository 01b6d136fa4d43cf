"""The last check of a mined task: its row is loaded and graded as in a campaign, in new sandboxes."""

import contextlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager

from evo2.core.episode import Answer, ExecResult, Task, TaskSandbox, ToolFunction
from evo2.core.files import Changes
from evo2.suites.guards import apply_answer
from evo2.suites.jsonl import suite_from_rows
from evo2.suites.mining.context import CandidateDropped, MiningContext
from evo2.suites.repository.row import TaskRow


def check_sound(context: MiningContext, row: TaskRow, times: int) -> None:
    """The miner has seen the tests fail without the fix and pass with it. Both must happen again, every time."""
    suite = suite_from_rows([(row.id, row)], context.sources, context.options.timeout_s)
    (task,) = suite.tasks
    for _ in range(times):
        if not task.solution or suite.play(task, _Episode(context, task, task.solution)).score < 1:
            raise CandidateDropped("the tests are flaky, or the grader does not accept the fix")
        if suite.play(task, _Episode(context, task, Answer())).score > 0:
            raise CandidateDropped("the tests are flaky")


class _Episode:
    """Its one attempt is a given answer."""

    def __init__(self, context: MiningContext, task: Task, answer: Answer) -> None:
        self._context, self._task, self._answer = context, task, answer

    @contextlib.contextmanager
    def workspace(self) -> Iterator[TaskSandbox]:
        with self.fresh() as self._box:
            yield self._box

    def attempt(self, *, instruction: str | None = None, tools: Mapping[str, ToolFunction] | None = None) -> ExecResult:
        return apply_answer(self._box, self._answer)

    def changes(self) -> Changes:
        return self._box.changes()[0]

    def fresh(self, *, network: bool = False) -> AbstractContextManager[TaskSandbox]:
        return self._context.sandboxes.open(self._task.workspace, self._task.masked)

    def judge(self, prompt: str, *, max_tokens: int, verdict: str = r"\S") -> None:
        """Tests grade these tasks."""
