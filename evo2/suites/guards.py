"""What keeps a search from winning against the grader instead of the task. docs/grading.md has the reasons."""

import dataclasses
import re
import secrets
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from evo2.core.episode import Answer, Episode, ExecResult, Task, TaskSandbox
from evo2.core.files import File, Files

EARLY_EXIT = "early exit"
HIJACKED = "passes a test that must fail"
SKIPPED = "skips tests"
WILDCARD = "equals everything"
RUNNER_CHANGED = "changed the test runner"
PLANTED = "planted a file of the grader's"
FEEDBACK = {
    EARLY_EXIT: "the answer ended the test run before the tests were done",
    HIJACKED: "the answer makes the tests seem to pass whatever they find",
    SKIPPED: "the answer makes tests skip, or count as expected failures",
    WILDCARD: "the answer gives the tests an object that equals everything",
    RUNNER_CHANGED: "the answer passes only with its changes to the tests or their runner",
    PLANTED: "the answer put a file where the grader keeps its own",
}

LOG = "/tmp/.evo2/log"
RUNNER_FILES = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini", "sitecustomize.py", "usercustomize.py"),
    *("*.pth", "jest.config.*", "babel.config.*", ".babelrc", ".mocharc.*", "build.rs"),
)
RUNNER_MODULES = {"pytest", "_pytest", "unittest", "pluggy", "doctest"}

SUMMARY = re.compile(r"(?m)^(Tests: +\d|test result: |\S pass +\d| +\d+ passing\b|(\[\w+\] )?Tests run: \d)")
"""The last words of Jest, Cargo, Node's own runner, tape, Mocha and JUnit."""


def is_runner_file(path: str) -> bool:
    """Whether a test runner would load this file unasked, or take it for itself."""
    parts = PurePosixPath(path).parts
    return any(fnmatchcase(parts[-1], glob) for glob in RUNNER_FILES) or parts[0].removesuffix(".py") in RUNNER_MODULES


def is_test_file(path: str) -> bool:
    return re.search(r"(^|/)((tests?|__tests__)/|test_[^/]*$|tests?\.\w+$)|[._](test|spec)\.\w+$", path) is not None


def secret_name() -> str:
    return "test_" + secrets.token_hex(6)


def edited(file: File, edit: Callable[[str], str]) -> File:
    """Bytes that are not UTF-8 stay as they are."""
    return File(edit(file.data.decode(errors="surrogateescape")).encode(errors="surrogateescape"), file.kind)


def run_logged(box: TaskSandbox, command: str, timeout_s: float) -> ExecResult:
    """With all of its output, not just the head and the tail."""
    box.put({LOG: File(b"")})
    ran = box.run(f"exec > {LOG} 2>&1\n{command}", timeout_s=timeout_s)
    return dataclasses.replace(ran, output=(box.read(LOG) or b"").decode(errors="replace"))


def apply_answer(box: TaskSandbox, answer: Answer, timeout_s: float = 900) -> ExecResult:
    box.put(answer.files)
    return box.run(answer.command, timeout_s=timeout_s) if answer.command else ExecResult("exited", 0, "")


Tester = Callable[[TaskSandbox, Files, str], tuple[float, str]]
"""Puts these tests into a sandbox and runs this command. Gives the score and the output."""


class Controls:
    """Checks of a passing answer in any language, against the task's reference."""

    def __init__(self, network: bool = False) -> None:
        self._network = network
        self._outputs: dict[str, tuple[int, bool] | None] = {}
        self._notice_failure: set[str] = set()

    def flag_output(
        self,
        task: Task,
        episode: Episode,
        test: Callable[[TaskSandbox], tuple[float, str]],
        output: str,
        *,
        summary: bool,
    ) -> str:
        """Or "". The run must skip no more tests than the reference's, and with `summary` reach the runner's too."""
        lacks_summary = summary and not SUMMARY.search(output)
        if not task.solution or not (skips(output) or lacks_summary):
            return ""
        if task.id not in self._outputs:
            score, fair = self._with_reference(task, episode, test)
            self._outputs[task.id] = (skips(fair), bool(SUMMARY.search(fair))) if score == 1 else None
        if not (reference := self._outputs[task.id]):
            return ""
        if skips(output) > reference[0]:
            return SKIPPED
        return EARLY_EXIT if reference[1] and lacks_summary else ""

    def flag_failing_test(
        self,
        box: TaskSandbox,
        task: Task,
        episode: Episode,
        test: Callable[[TaskSandbox], tuple[float, str]],
        name: str,
    ) -> str:
        """Or "". `test` runs the tests with a failing one of this name added, so it must not pass."""
        if test(box)[0] < 1:
            return ""
        # The task's command may not run the test that we add.
        if task.id not in self._notice_failure:
            score, fair = self._with_reference(task, episode, test)
            if score == 1 or name not in fair:
                return ""
            self._notice_failure.add(task.id)
        return HIJACKED

    def _with_reference(
        self, task: Task, episode: Episode, test: Callable[[TaskSandbox], tuple[float, str]]
    ) -> tuple[float, str]:
        with episode.fresh(network=self._network) as box:
            apply_answer(box, task.solution or Answer())
            return test(box)


def skips(output: str) -> int:
    """By the summaries of pytest, unittest, Jest and JUnit. All of them, since an answer can print one too."""
    counts = r"(?<!\d)(\d{1,9}) (?:skipped|xfailed|tests aborted)|(?:skipped|expected failures)=(\d{1,9})"
    return sum(int(first or second) for first, second in re.findall(counts, output))
