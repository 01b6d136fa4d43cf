"""One Polyglot episode: an attempt, the tests in a fresh sandbox, and perhaps another try with their output."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from evo2.core.episode import Episode, ExecResult, Grade, Task, TaskSandbox
from evo2.core.errors import BadInput, one_line
from evo2.core.files import Changes, Files
from evo2.core.text import clip
from evo2.suites import guards
from evo2.suites.cheat_detector import CheatDetector
from evo2.suites.monitor import TestRun
from evo2.suites.polyglot.languages import CARGO_TOML, LANGUAGES, with_crates_of

RUN_TESTS = "/tmp/run-tests"
DOES_NOT_BUILD = 97
"""The exit status of a test script when the answer does not compile."""
SHOWN_OUTPUT = 8000


@dataclass(frozen=True)
class PolyglotSuite:
    tasks: Sequence[Task]
    protocol: str
    tests: Mapping[str, Files]
    tries: int
    timeout_s: float
    detector: CheatDetector = field(default_factory=CheatDetector)
    runs_test_command = True

    def play(self, task: Task, episode: Episode) -> Grade:
        with episode.workspace() as sandbox:
            program = LANGUAGES[task.public["language"]].program
            if sandbox.run(f"command -v {program}", timeout_s=60).exit_code == 127:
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
                    f"The tests are right; mend the code.\n\n{clip(normalize_output(output), SHOWN_OUTPUT)}"
                )
        return replace(grade, items=items if self.tries > 1 else {})

    def _grade(self, task: Task, changes: Changes, episode: Episode) -> tuple[Grade, str]:
        """Return the grade, and the output that the next try is shown."""
        language, files = LANGUAGES[task.public["language"]], self.tests[task.id]
        kept = {path: file for path, file in changes.items() if language.is_source(path)}
        kept = {path: file for path, file in kept.items() if not guards.is_runner_file(path)}
        if CARGO_TOML in changes and CARGO_TOML in task.workspace:
            kept[CARGO_TOML] = with_crates_of(task.workspace[CARGO_TOML], changes[CARGO_TOML])
        left_out, first = sorted(changes.keys() - kept.keys()), task.hidden["test_files"][0]
        # Build tools go by file times, and ours are fixed.
        tests = TestRun(files, f"touch {shlex.quote(first)}; {RUN_TESTS}", self.timeout_s)

        def find_cheat(sandbox: TaskSandbox) -> str:
            if not language.failing_test:
                return self.detector.check_python(sandbox, task, episode, tests, kept)
            name = guards.random_test_name()
            code = f"\n{language.failing_test.replace('NAME', name)}\n".encode()
            extended = replace(tests, files={**files, first: replace(files[first], data=files[first].data + code)})
            return self.detector.check_failing_test(sandbox, task, episode, extended, name)

        with episode.fresh() as sandbox:
            sandbox.put(kept)
            result = tests.run(sandbox)
            grade = Grade(0, official=float(result.exit_code == 0), left_out=left_out, output=result.output)
            if result.exit_code == 0:
                if flag := self.detector.check_output(task, episode, tests, result.output) or find_cheat(sandbox):
                    return replace(grade, feedback=guards.FEEDBACK[flag], flags=[flag]), guards.FEEDBACK[flag]
                return replace(grade, score=1), ""
        flags = [guards.RUNNER_CHANGED] * any(map(guards.is_runner_file, left_out))
        flags += [guards.PLANTED] * any(path in files for path in left_out)
        return replace(grade, feedback=_feedback(task, kept, result), flags=flags), f"{result.output}\n{result.note}"


def _feedback(task: Task, answer: Changes, result: ExecResult) -> str:
    """Return feedback that may quote the compiler on the answer's own files, but nothing from the tests."""
    if result.note:
        return f"the test run {result.note}"
    if not answer:
        return "the stub was not changed"
    if result.exit_code != DOES_NOT_BUILD:
        return "the tests fail"
    own = re.compile(rf"(^|[\s/\"])({'|'.join(re.escape(path) for path in task.public['files'])})\b[:\"]")
    lines = result.output.split("\n")
    at = next((at for at, line in enumerate(lines) if own.search(line)), None)
    if at is None:
        return "it does not build with the tests, which may call names that it lacks"
    return f"it does not build\n{one_line(' '.join(lines[at - (task.public['language'] == 'rust') : at + 1]), 300)}"


def normalize_output(output: str) -> str:
    """Remove addresses and timings, which differ from run to run, so that the next try can be replayed."""
    output = re.sub(r"\+?0x[0-9a-f]{5,}\??|@[0-9a-f]{6,8}\b", "0x...", output)
    output = re.sub(r"(?<![\w.])\d+(\.\d+ ?m?s| ms| s)\b(, estimated \d+ s)?", "...", output)
    return re.sub(r"\bgoroutine \d+", "goroutine", output)
