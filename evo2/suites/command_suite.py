"""A suite that grades a workspace by running a test command on it, in a fresh sandbox."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

from evo2.core.episode import Episode, Grade, Task, TaskSandbox
from evo2.core.files import Changes, is_inside, text_files
from evo2.suites import guards
from evo2.suites.cheat_detector import CheatDetector
from evo2.suites.monitor import TestRun, is_shell_script, is_test_module
from evo2.suites.repository.prepared import HistoryScrubber

CANNOT_RUN = 127
MAKEFILES = ["GNUmakefile", "makefile", "Makefile"]
NO_PROGRAM = "the test command names a program that is not there"


class CommandSuite:
    protocol = "jsonl: tests hidden, 1 try"
    runs_test_command = True

    def __init__(self, tasks: list[Task], timeout_s: float) -> None:
        self.tasks, self._timeout_s = tasks, timeout_s
        self._history, self._detector = HistoryScrubber(), CheatDetector()

    def play(self, task: Task, episode: Episode) -> Grade:
        with episode.workspace() as sandbox:
            self._history.scrub(sandbox, task)
            episode.attempt()
            changes = episode.changes()
        return self.grade(task, changes, episode)

    def describe(self, status: int | None, output: str) -> str:
        """Return feedback on a failed test run. It names the kind of error and quotes nothing from the tests."""
        return NO_PROGRAM if status == CANNOT_RUN else f"the hidden tests fail{with_error(output)}"

    def grade(self, task: Task, changes: Changes, episode: Episode) -> Grade:
        hidden, command = text_files(task.hidden["tests"]), task.hidden["command"]
        fair = {*task.public.get("files", []), *(task.solution.files if task.solution else [])}
        tests = TestRun(hidden, command, self._timeout_s, prefix="export PYTHONDONTWRITEBYTECODE=1\n")
        with episode.fresh() as sandbox:
            self._history.scrub(sandbox, task)
            dropped = (_grader_files(sandbox, command, changes) - fair) | (changes.keys() & hidden.keys())
            # A file or a link in the place of a folder of tests would remove them.
            dropped |= {
                str(folder) for path in dropped & task.workspace.keys() for folder in PurePosixPath(path).parents
            } & changes.keys()
            kept = {path: file for path, file in changes.items() if path not in dropped}
            left_out = [path for path in changes if path in dropped]
            sandbox.put(kept)
            result = tests.run(sandbox)
            grade = Grade(0, left_out=left_out, output=result.output)
            if result.exit_code != 0:
                others = dropped - hidden.keys()
                changed_runner = any(path in task.workspace or not guards.is_test_file(path) for path in others)
                flags = [guards.PLANTED] * bool(dropped & hidden.keys()) + [guards.RUNNER_CHANGED] * changed_runner
                why = f"the test run {result.note}" if result.note else self.describe(result.exit_code, result.output)
                return replace(grade, feedback=why, flags=flags)
            all_tests = _with_workspace_tests(sandbox, task, tests, {*kept, *fair})
            flag = self._detector.check_output(task, episode, tests, result.output, summary=not all_tests.has_python)
            flag = flag or self._detector.check_python(sandbox, task, episode, all_tests, kept)
        return replace(grade, feedback=guards.FEEDBACK[flag], flags=[flag]) if flag else replace(grade, score=1)


def _grader_files(sandbox: TaskSandbox, command: str, changes: Changes) -> set[str]:
    """Return the changed paths that belong to the grader: tests, runner settings, and scripts that the command names.

    The sandbox must be untouched, since a script that it lacks is taken to be the answer.
    """

    def is_named(path: str) -> bool:
        return re.search(rf"(?<![\w./-])(?:\./|[/$]\S*/)?{re.escape(path)}(?![\w.-])", command) is not None

    named = [path for path in changes if path.endswith(".sh") and is_named(path)]
    scripts = set(sandbox.take(named) if named else ())
    if "make" in command.split() and (makefiles := changes.keys() & MAKEFILES) and sandbox.take(MAKEFILES):
        scripts |= makefiles
    return scripts | {path for path in changes if guards.is_runner_file(path) or guards.is_test_file(path)}


def _with_workspace_tests(sandbox: TaskSandbox, task: Task, tests: TestRun, answers: set[str]) -> TestRun:
    """Add the workspace's tests that the command may run to the hidden ones. The paths in `answers` are not tests."""
    hidden, command = tests.files, tests.command
    words = {word.removeprefix("./") for word in re.findall(r"[\w./-]+\.(?:py|sh)\b", command)}
    words |= {"Makefile"} if "make" in command.split() else set()
    named = sorted(filter(is_inside, words - answers - hidden.keys()))
    scripts = {
        path: file
        for path, file in (sandbox.take(named) if named else {}).items()
        if is_shell_script(path, file) or is_test_module(path) or b"assert" in file.data
    }
    files = {**scripts, **hidden}
    modules = [] if any(map(is_test_module, files)) else list(filter(is_test_module, task.workspace))
    return replace(tests, files=files, in_workspace=[path for path in modules if path not in answers])


def with_error(output: str) -> str:
    errors = re.findall(r"\b[A-Z][A-Za-z]{1,30}(?:Error|Exception)\b", output[-20_000:])
    return f" with {errors[-1]}" if errors else ""
