"""The last check of a mined task: its row is loaded and graded as in a campaign, in new sandboxes."""

import contextlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager

from evo2.core.episode import Answer, ExecResult, Task, TaskSandbox, ToolFunction
from evo2.core.files import Changes
from evo2.suites.guards import apply_answer
from evo2.suites.jsonl import JsonlSuite
from evo2.suites.mining.context import CandidateDropped, MiningContext, TaskDraft


def check_sound(context: MiningContext, draft: TaskDraft) -> None:
    """Raise CandidateDropped unless the grader passes the fix and fails the empty answer, every time."""
    suite = JsonlSuite([(draft.row.id, draft.row)], context.sources, context.options.timeout_s)
    (task,) = suite.tasks
    for _ in range(draft.checks):
        if not task.solution or suite.play(task, _GivenAnswerEpisode(context, task, task.solution)).score < 1:
            raise CandidateDropped("the tests are flaky, or the grader does not accept the fix")
        if suite.play(task, _GivenAnswerEpisode(context, task, Answer())).score > 0:
            raise CandidateDropped("the tests are flaky")


class _GivenAnswerEpisode:
    """An episode whose one attempt is a given answer."""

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
        return self._context.open(self._task.workspace)

    def judge(self, prompt: str, *, max_tokens: int, verdict: str = r"\S") -> None:
        """Mined tasks are graded by tests, and never call a judge."""
