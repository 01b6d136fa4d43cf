"""Grading given answers, such as references and predictions, by playing each in place of the harness."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean

from evo2.config.budget import BudgetConfig
from evo2.config.campaign import Campaign
from evo2.config.models import ModelConfig
from evo2.config.training import BpeConfig
from evo2.core.episode import Answer, Episode, ExecResult, Grade, Task, TaskSandbox, ToolFunction
from evo2.core.files import Changes, File
from evo2.core.harness import MANIFEST, Harness
from evo2.core.text import digest
from evo2.evaluate.inputs import RunInputs
from evo2.sandboxes.base import SCRATCH
from evo2.suites.base import Suite, hooks, needs_judge
from evo2.suites.guards import apply_answer

SCRIPT = f"{SCRATCH}/answer.sh"
NO_HARNESS = Harness.from_files({MANIFEST: File(f'command = "sh {SCRIPT}"\n'.encode())})
"""This stand-in harness runs only for an answer that needs a task's tools."""
NO_MODEL = ModelConfig(model="none", base_url="http://localhost")
"""A campaign needs an executor, but this one is never called."""


@dataclass(frozen=True)
class GivenAnswer:
    task: Task
    answer: Answer | tuple[Answer, ...] | str | None
    """A tuple holds samples, whose scores are averaged. A string is a patch. None is no answer, and scores 0."""


Confirm = Callable[[Task, Grade, Episode], None]
"""Is called with each grade, and raises if a broken setup caused that grade."""


def inputs_for_answers(
    campaign: Campaign, suite: Suite, given: Mapping[str, GivenAnswer], confirm: Confirm | None = None
) -> RunInputs:
    """Return the inputs of a run that has one task for each answer, with the answer's key as its id."""
    overrides: dict[str, object] = {
        "executor": NO_MODEL,
        "more_executors": [],
        "evolver": None,
        "embedder": None,
        "bpe": BpeConfig(),
        "budget": campaign.budget if campaign.judge else BudgetConfig(hours=campaign.budget.hours),
        "replay_from": [],
    }
    answered = _AnswerSuite(suite, given, campaign.sandbox.timeout_s, confirm)
    return RunInputs(campaign.model_copy(update=overrides), NO_HARNESS, answered)


def empty_answer(suite: Suite, task: Task) -> Answer:
    """Return an answer that does nothing. It is never an empty patch, which fails without running the tests."""
    return Answer({"empty-answer": File(b"\n")}) if hooks(suite, task).grade_patch else Answer()


def grade_in_fresh_sandboxes(suite: Suite, task: Task, answer: Answer, episode: Episode, timeout_s: float) -> Grade:
    """Grade an answer in fresh sandboxes, leaving the episode's own workspace, attempts and trace as they are."""
    return _AnswerEpisode(episode, answer, timeout_s, is_separate=True).play(suite, task)


class _AnswerSuite:
    def __init__(
        self, suite: Suite, given: Mapping[str, GivenAnswer], timeout_s: float, confirm: Confirm | None
    ) -> None:
        self._suite, self._given, self._timeout_s, self._confirm = suite, given, timeout_s, confirm
        self.protocol, self.needs_judge = suite.protocol, needs_judge(suite)
        self.tasks = [
            dataclasses.replace(
                each.task, id=key, hidden={"task": each.task.fingerprint, "answer": _digest(each.answer)}
            )
            for key, each in given.items()
        ]

    def play(self, task: Task, episode: Episode) -> Grade:
        given = self._given[task.id]
        if not isinstance(given.answer, tuple):
            return self._grade(given.task, given.answer, episode)
        distinct = {answer.fingerprint: answer for answer in given.answer}
        graded = {key: self._grade(given.task, answer, episode) for key, answer in distinct.items()}
        grades = [graded[answer.fingerprint] for answer in given.answer]
        return dataclasses.replace(
            min(grades, key=lambda grade: grade.score),
            score=fmean(grade.score for grade in grades),
            items={f"sample {number}": grade.score for number, grade in enumerate(grades, 1)},
            flags=sorted({flag for grade in grades for flag in grade.flags}),
        )

    def _grade(self, task: Task, answer: Answer | str | None, episode: Episode) -> Grade:
        grade_patch = hooks(self._suite, task).grade_patch
        if answer is None:
            return Grade(0, "there is no prediction", official=0 if grade_patch else None)
        if isinstance(answer, str):
            assert grade_patch
            grade = grade_patch(task, answer, episode)
        else:
            timeout_s = task.limits.get("timeout_s", self._timeout_s)
            grade = _AnswerEpisode(episode, answer, timeout_s).play(self._suite, task)
        if self._confirm:
            self._confirm(task, grade, episode)
        return grade


def _digest(answer: Answer | tuple[Answer, ...] | str | None) -> str:
    if isinstance(answer, tuple):
        return digest([each.fingerprint for each in answer])
    return answer.fingerprint if isinstance(answer, Answer) else digest(answer)


class _AnswerEpisode:
    """An episode whose first attempt gives the answer. If `is_separate`, its workspace is a fresh sandbox."""

    def __init__(self, episode: Episode, answer: Answer, timeout_s: float, *, is_separate: bool = False) -> None:
        self._episode, self._answer, self._timeout_s, self._is_separate = episode, answer, timeout_s, is_separate
        self.failure = ""

    def play(self, suite: Suite, task: Task) -> Grade:
        grade = suite.play(task, self)
        return dataclasses.replace(grade, feedback=self.failure + grade.feedback) if grade.score < 1 else grade

    @contextlib.contextmanager
    def workspace(self) -> Iterator[TaskSandbox]:
        with self._episode.fresh() if self._is_separate else self._episode.workspace() as self._sandbox:
            yield self._sandbox

    def attempt(self, *, instruction: str | None = None, tools: Mapping[str, ToolFunction] | None = None) -> ExecResult:
        answer, self._answer = self._answer, Answer()
        if tools and answer.command:
            self._sandbox.put({**answer.files, SCRIPT: File(answer.command.encode())})
            result = self._episode.attempt(instruction=instruction, tools=tools)
        else:
            result = apply_answer(self._sandbox, answer, self._timeout_s)
        if result.exit_code != 0:
            self.failure = f"its own command failed ({result.note or result.output.strip()[-150:]}); "
        return result

    def changes(self) -> Changes:
        return self._sandbox.changes()[0] if self._is_separate else self._episode.changes()

    def fresh(self, *, network: bool = False) -> contextlib.AbstractContextManager[TaskSandbox]:
        return self._episode.fresh(network=network)

    def judge(self, prompt: str, *, max_tokens: int, verdict: str = r"\S") -> str | None:
        return self._episode.judge(prompt, max_tokens=max_tokens, verdict=verdict)
