"""Scoring given answers through the same episodes as a harness's."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from evo2.core.config import BpeConfig, BudgetConfig, Campaign, ModelConfig
from evo2.core.episode import Answer, Box, Episode, Grade, Ran, Suite, Task, ToolFunction
from evo2.core.files import Changes, File
from evo2.core.harness import MANIFEST, Harness
from evo2.core.text import digest
from evo2.evaluate.inputs import Inputs
from evo2.isolation.backend import SCRATCH
from evo2.suites import needs_judge, patch_grader
from evo2.suites.guards import give

SCRIPT = f"{SCRATCH}/answer.sh"
NO_HARNESS = Harness.from_files({MANIFEST: File(f'command = "sh {SCRIPT}"\n'.encode())})
"""It runs only for an answer that needs a task's tools."""
NO_MODEL = ModelConfig(model="none", base_url="http://localhost")
"""It is never called."""


@dataclass(frozen=True)
class Given:
    task: Task
    answer: Answer | str | None
    """Text is a patch. None is no answer, which scores 0."""


def answering(campaign: Campaign, suite: Suite, given: Mapping[str, Given]) -> Inputs:
    """Inputs whose tasks are these answers, each under its key."""
    bare: dict[str, object] = {
        "executor": NO_MODEL,
        "more_executors": [],
        "evolver": None,
        "embedder": None,
        "bpe": BpeConfig(),
        "budget": campaign.budget if campaign.judge else BudgetConfig(hours=campaign.budget.hours),
        "replay_from": [],
    }
    return Inputs(campaign.model_copy(update=bare), NO_HARNESS, _Answered(suite, given, campaign.sandbox.timeout_s))


class _Answered:
    def __init__(self, suite: Suite, given: Mapping[str, Given], timeout_s: float) -> None:
        self._suite, self._given, self._timeout_s = suite, given, timeout_s
        self.protocol, self.needs_judge = suite.protocol, needs_judge(suite)
        self.tasks = [
            dataclasses.replace(
                each.task, id=key, hidden={"task": each.task.fingerprint, "answer": _digest(each.answer)}
            )
            for key, each in given.items()
        ]

    def play(self, task: Task, episode: Episode) -> Grade:
        given = self._given[task.id]
        grade_patch = patch_grader(self._suite, given.task)
        if given.answer is None:
            return Grade(0, "there is no prediction", official=0 if grade_patch else None)
        if isinstance(given.answer, str):
            assert grade_patch
            return grade_patch(given.task, given.answer, episode)
        scripted = _Scripted(episode, given.answer, task.limits.get("timeout_s", self._timeout_s))
        grade = self._suite.play(given.task, scripted)
        return dataclasses.replace(grade, feedback=scripted.failure + grade.feedback) if grade.score < 1 else grade


def _digest(answer: Answer | str | None) -> str:
    return answer.fingerprint if isinstance(answer, Answer) else digest(answer)


class _Scripted:
    """An episode whose first attempt is the answer. Later ones change nothing."""

    def __init__(self, episode: Episode, answer: Answer, timeout_s: float) -> None:
        self._episode, self._answer, self._timeout_s = episode, answer, timeout_s
        self.failure = ""

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Box]:
        with self._episode.workspace() as self._box:
            yield self._box

    def attempt(self, *, instruction: str | None = None, tools: Mapping[str, ToolFunction] | None = None) -> Ran:
        answer, self._answer = self._answer, Answer()
        if tools and answer.command:
            self._box.put({**answer.files, SCRIPT: File(answer.command.encode())})
            ran = self._episode.attempt(instruction=instruction, tools=tools)
        else:
            ran = give(self._box, answer, self._timeout_s)
        if ran.exit_code != 0:
            self.failure = f"its own command failed ({ran.note or ran.output.strip()[-150:]}); "
        return ran

    def changes(self) -> Changes:
        return self._episode.changes()

    def fresh(self, *, network: bool = False) -> contextlib.AbstractContextManager[Box]:
        return self._episode.fresh(network=network)

    def judge(self, prompt: str, *, max_tokens: int, verdict: str = r"\S") -> str | None:
        return self._episode.judge(prompt, max_tokens=max_tokens, verdict=verdict)
