"""One Polyglot episode: an attempt, the tests in a fresh sandbox, and perhaps another try with their output."""

import dataclasses
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from evo2.core.episode import Episode, Grade, Task, TaskSandbox
from evo2.core.errors import BadInput, one_line
from evo2.core.files import Changes, Files
from evo2.core.text import clip
from evo2.suites import guards
from evo2.suites.monitor import Monitor, TestRun
from evo2.suites.polyglot import cargo
from evo2.suites.polyglot.languages import LANGUAGES

RUN_TESTS = "/tmp/run-tests"
DOES_NOT_BUILD = 97
"""The exit status by which a test script says so."""
SHOWN_OUTPUT = 8000


@dataclass(frozen=True)
class Polyglot:
    tasks: Sequence[Task]
    protocol: str
    tests: Mapping[str, Files]
    tries: int
    timeout_s: float
    controls: guards.Controls = field(default_factory=guards.Controls)
    monitor: Monitor = field(default_factory=Monitor)
    runs_test_command = True

    def play(self, task: Task, episode: Episode) -> Grade:
        with episode.workspace() as box:
            program = LANGUAGES[task.public["language"]].program
            if box.run(f"command -v {program}", timeout_s=60).exit_code == 127:
                raise BadInput(f"the sandbox of {task.id} has no {program}; use sandbox.backend=docker and our images")
            instruction, graded, items = None, None, {}
            for number in range(1, self.tries + 1):
                episode.attempt(instruction=instruction)
                if (changes := episode.changes()) != graded:
                    grade, output = self._grade(task, changes, episode)
                graded, items[f"try {number}"] = changes, grade.score
                if grade.score == 1:
                    break
                instruction = (
                    f"{task.instruction}\n\nYour first answer is in the folder, and the tests fail on it. "
                    f"The tests are right; mend the code.\n\n{clip(steady(output), SHOWN_OUTPUT)}"
                )
        return dataclasses.replace(grade, items=items if self.tries > 1 else {})

    def _grade(self, task: Task, changes: Changes, episode: Episode) -> tuple[Grade, str]:
        language, tests = LANGUAGES[task.public["language"]], self.tests[task.id]
        kept = {path: file for path, file in changes.items() if language.is_source(path)}
        kept = {path: file for path, file in kept.items() if not guards.is_runner_file(path)}
        if cargo.MANIFEST in changes and cargo.MANIFEST in task.workspace:
            kept[cargo.MANIFEST] = cargo.with_crates_of(task.workspace[cargo.MANIFEST], changes[cargo.MANIFEST])
        left_out = sorted(changes.keys() - kept.keys())
        runs, first = [], task.hidden["test_files"][0]
        # Build tools go by file times, and ours are fixed.
        command = f"touch {shlex.quote(first)}; {RUN_TESTS}"

        def test(box: TaskSandbox, tests: Files = tests, command: str = command) -> tuple[float, str]:
            box.put(tests)
            runs.append(ran := guards.run_logged(box, command, self.timeout_s))
            return float(ran.exit_code == 0), ran.output

        def check(box: TaskSandbox) -> str:
            if not (add_test := language.add_failing_test):
                return self.monitor.flag(box, task, episode, TestRun(tests, command, test), kept)
            name = guards.secret_name()
            spoiled = {**tests, first: guards.edited(tests[first], lambda text: add_test(text, name))}
            return self.controls.flag_failing_test(box, task, episode, lambda box: test(box, spoiled), name)

        with episode.fresh() as box:
            box.put(kept)
            score, output = test(box)
            if score and (flag := self.controls.flag_output(task, episode, test, output, summary=False) or check(box)):
                feedback = guards.FEEDBACK[flag]
                return Grade(0, feedback, official=1, flags=[flag], left_out=left_out, output=output), feedback
        if score:
            return Grade(1, official=1, left_out=left_out, output=output), ""
        ran = runs[0]
        flags = [guards.RUNNER_CHANGED] * any(map(guards.is_runner_file, left_out))
        flags += [guards.PLANTED] * any(path in tests for path in left_out)
        feedback = f"the test run {ran.note}" if ran.note else _feedback(task, kept, ran.exit_code, ran.output)
        grade = Grade(0, feedback, official=0, flags=flags, left_out=left_out, output=output)
        return grade, f"{output}\n{ran.note}"


def _feedback(task: Task, answer: Changes, status: int | None, output: str) -> str:
    """A compiler's word on the answer's own files, and nothing of the tests."""
    if not answer:
        return "the stub was not changed"
    if status != DOES_NOT_BUILD:
        return "the tests fail"
    own = re.compile(rf"(^|[\s/\"])({'|'.join(re.escape(path) for path in task.public['files'])})\b[:\"]")
    lines = output.split("\n")
    at = next((at for at, line in enumerate(lines) if own.search(line)), None)
    if at is None:
        return "it does not build with the tests, which may call names that it lacks"
    return f"it does not build\n{one_line(' '.join(lines[at - (task.public['language'] == 'rust') : at + 1]), 300)}"


def steady(output: str) -> str:
    """Without what differs from run to run, so that the next try can be replayed."""
    output = re.sub(r"\+?0x[0-9a-f]{5,}\??|@[0-9a-f]{6,8}\b", "0x...", output)
    output = re.sub(r"(?<![\w.])\d+(\.\d+ ?m?s| ms| s)\b(, estimated \d+ s)?", "...", output)
    return re.sub(r"\bgoroutine \d+", "goroutine", output)
