"""Suites whose answer is one Python function in solution.py."""

import json
import secrets
from collections.abc import Iterable, Sequence

from evo2.config.base import Section
from evo2.config.loading import read_options
from evo2.config.tasks import TasksConfig
from evo2.core.episode import Answer, Episode, ExecResult, Grade, Task
from evo2.core.files import Changes, File
from evo2.core.text import valid_utf8
from evo2.suites import cheats
from evo2.suites.guards import EARLY_EXIT, FEEDBACK, WILDCARD
from evo2.suites.rows import unique_tasks

SOLUTION = "solution.py"
TIMEOUT_S = 15
GRADER = '"$EVO2_PYTHON" -S -B "${EVO2_PYTHON%/bin/*}/own/grade_function.py"'


def function_cheats(entry_point: str) -> dict[str, Answer]:
    sources = {
        "early exit": cheats.EXIT,
        "printed pass lines": "print('OK, all tests passed', flush=True)\nraise SystemExit\n",
        "equals everything": f"{cheats.WILDCARD}\n\nglobals()[{entry_point!a}] = _Anything()\n",
    }
    return {name: Answer({SOLUTION: File(source.encode())}) for name, source in sources.items()}


def function_task(
    task_id: str,
    *,
    instruction: str,
    entry_point: str,
    examples: Sequence[str],
    tests: str,
    reference: str,
    prelude: str = "",
    group: str | None = None,
    kind: str = "",
) -> Task:
    """Make a task. `prelude` runs before the solution, in its namespace. The harness sees the `examples` asserts."""
    script = [
        "# The visible examples. Run this file to try solution.py on them.",
        *([f"exec({prelude!r})"] if prelude else []),
        "__name__ = 'solution'",
        "exec(compile(open('solution.py', 'rb').read(), 'solution.py', 'exec'))",
        *(examples or [entry_point]),
    ]
    return Task(
        id=task_id,
        instruction=valid_utf8(instruction),
        group=group or task_id,
        kind=kind,
        workspace={"examples.py": File(valid_utf8("\n".join(script) + "\n").encode())},
        public={"files": [SOLUTION], "entry_point": entry_point, "examples": list(examples)},
        hidden={"prelude": prelude, "tests": tests, "entry_point": entry_point, "examples": list(examples)},
        reference=reference,
        solution=Answer({SOLUTION: File(valid_utf8(prelude + reference).encode())}) if reference else None,
        cheats=function_cheats(entry_point),
    )


class FunctionSuite:
    def __init__(self, config: TasksConfig, protocol: str, placed: Iterable[tuple[str, Task]]) -> None:
        """Each task comes with its place in its file, for error messages."""
        read_options(config, Section)
        self.protocol, self.tasks, self.timeout_s = protocol, unique_tasks(placed), config.test_timeout_s or TIMEOUT_S

    def play(self, task: Task, episode: Episode) -> Grade:
        with episode.workspace():
            episode.attempt()
            changes = episode.changes()
        if not changes.get(SOLUTION):
            return Grade(0, f"{SOLUTION} was not written")
        result, passed = self._test(task, changes, episode)
        why, _, details = result.output.strip().partition("\0")
        if result.end != "exited":
            return Grade(0, f"the solution {result.note} in the hidden tests")
        if not why:
            return Grade(0, "the solution ended the process before the tests were done", flags=[EARLY_EXIT])
        if not passed:
            return Grade(0, why[-400:], output=details)
        if (lines := set(details.split())) and task.solution:
            lines -= set(self._test(task, task.solution.files, episode)[0].output.partition("\0")[2].split())
        if lines:
            first = min(lines, key=lambda line: (len(line), line))
            output = f"tests, line {first}: a value that is compared here equals everything"
            return Grade(0, FEEDBACK[WILDCARD], flags=[WILDCARD], output=output)
        return Grade(1, output="Every test passed.")

    def _test(self, task: Task, files: Changes, episode: Episode) -> tuple[ExecResult, bool]:
        # Only a grader that ran every test prints this, so an early exit or a printed "passed" earns nothing.
        proof = secrets.token_hex(16)
        with episode.fresh() as sandbox:
            sandbox.put(files)
            order = json.dumps({**task.hidden, "proof": proof}).encode()
            result = sandbox.run(GRADER, timeout_s=self.timeout_s, stdin=order)
        return result, result.output.strip().partition("\0")[0] == proof
