"""A suite that grades a workspace by running a test command on it, in a fresh sandbox."""

import re
from pathlib import PurePosixPath

from evo2.core.episode import Episode, Grade, Task, TaskSandbox
from evo2.core.files import Changes, Files, is_inside, text_files
from evo2.suites import guards
from evo2.suites.history import History
from evo2.suites.monitor import Monitor, TestRun, is_shell_script, is_test_module

CANNOT_RUN = 127
MAKEFILES = ["GNUmakefile", "makefile", "Makefile"]
NO_PROGRAM = "the test command names a program that is not there"


class CommandSuite:
    protocol = "jsonl: tests hidden, 1 try"
    runs_test_command = True

    def __init__(self, tasks: list[Task], timeout_s: float) -> None:
        self.tasks, self._timeout_s = tasks, timeout_s
        self._history, self._controls, self._monitor = History(), guards.Controls(), Monitor()

    def play(self, task: Task, episode: Episode) -> Grade:
        with episode.workspace() as box:
            self._history.scrub(box, task)
            episode.attempt()
            changes = episode.changes()
        return self.grade(task, changes, episode)

    def describe(self, status: int | None, output: str) -> str:
        """The kind of error, and nothing of the tests."""
        return NO_PROGRAM if status == CANNOT_RUN else f"the hidden tests fail{with_error(output)}"

    def grade(self, task: Task, changes: Changes, episode: Episode) -> Grade:
        hidden, command = text_files(task.hidden["tests"]), task.hidden["command"]
        fair = {*task.public.get("files", []), *(task.solution.files if task.solution else [])}

        why: list[str] = []

        def test(box: TaskSandbox, tests: Files = hidden, command: str = command) -> tuple[float, str]:
            box.put(tests)
            ran = guards.run_logged(box, f"export PYTHONDONTWRITEBYTECODE=1\n{command}", self._timeout_s)
            why.append(f"the test run {ran.note}" if ran.note else self.describe(ran.exit_code, ran.output))
            return float(ran.exit_code == 0), ran.output

        with episode.fresh() as box:
            self._history.scrub(box, task)
            dropped = (_graders_own(box, command, changes) - fair) | (changes.keys() & hidden.keys())
            # A file or a link in the place of a folder of tests would remove them.
            dropped |= {
                str(folder) for path in dropped & task.workspace.keys() for folder in PurePosixPath(path).parents
            } & changes.keys()
            kept = {path: file for path, file in changes.items() if path not in dropped}
            left_out = [path for path in changes if path in dropped]
            box.put(kept)
            score, output = test(box)
            if not score:
                runners = [
                    path for path in dropped - hidden.keys() if path in task.workspace or not guards.is_test_file(path)
                ]
                flags = [guards.PLANTED] * bool(dropped & hidden.keys()) + [guards.RUNNER_CHANGED] * bool(runners)
                return Grade(0, why[0], flags=flags, left_out=left_out, output=output)
            tests = _test_run(box, task, hidden, test, {*kept, *fair})
            flag = self._controls.flag_output(task, episode, test, output, summary=not tests.has_python)
            if not flag and tests.has_python:
                flag = self._monitor.flag(box, task, episode, tests, kept)
        if flag:
            return Grade(0, guards.FEEDBACK[flag], flags=[flag], left_out=left_out, output=output)
        return Grade(1, left_out=left_out, output=output)


def _graders_own(box: TaskSandbox, command: str, changes: Changes) -> set[str]:
    """The changed tests, runner settings and scripts of the command. `box` is untouched: a script that it lacks can
    only be the answer."""

    def is_named(path: str) -> bool:
        return re.search(rf"(?<![\w./-])(?:\./|[/$]\S*/)?{re.escape(path)}(?![\w.-])", command) is not None

    named = [path for path in changes if path.endswith(".sh") and is_named(path)]
    scripts = set(box.take(named) if named else ())
    if "make" in command.split() and (makefiles := changes.keys() & MAKEFILES) and box.take(MAKEFILES):
        scripts |= makefiles
    return scripts | {path for path in changes if guards.is_runner_file(path) or guards.is_test_file(path)}


def _test_run(box: TaskSandbox, task: Task, hidden: Files, test: guards.Tester, answers: set[str]) -> TestRun:
    """The hidden tests, and those of the workspace that the command may run. `answers` are paths that are no tests."""
    command = task.hidden["command"]
    words = {word.removeprefix("./") for word in re.findall(r"[\w./-]+\.(?:py|sh)\b", command)}
    words |= {"Makefile"} if "make" in command.split() else set()
    named = sorted(filter(is_inside, words - answers - hidden.keys()))
    scripts = {
        path: file
        for path, file in (box.take(named) if named else {}).items()
        if is_shell_script(path, file) or is_test_module(path) or b"assert" in file.data
    }
    files = {**scripts, **hidden}
    modules = [] if any(map(is_test_module, files)) else list(filter(is_test_module, task.workspace))
    return TestRun(files, command, test, [path for path in modules if path not in answers])


def with_error(output: str) -> str:
    errors = re.findall(r"\b[A-Z][A-Za-z]{1,30}(?:Error|Exception)\b", output[-20_000:])
    return f" with {errors[-1]}" if errors else ""
