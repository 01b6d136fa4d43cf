"""Grading a LiveCodeBench answer. The sandbox gets each input; the right outputs never leave the host."""

import json
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from evo2.core.episode import Episode, Grade, Task, TaskSandbox
from evo2.core.errors import one_line
from evo2.core.text import clip
from evo2.suites.functions import SOLUTION
from evo2.suites.livecodebench.cases import ProblemCase

OUTPUT = "/tmp/output"
SHOWN = 2000
START_UP_S = 1
OUT_OF_TIME = 128 + signal.SIGPROF


def run_command(method: str | None) -> str:
    return f'python3 -B "${{EVO2_PYTHON%/bin/*}}/own/run_program.py" {method or ""}'


@dataclass(frozen=True)
class LiveCodeBenchSuite:
    tasks: Sequence[Task]
    protocol: str
    private: Mapping[str, Callable[[], list[ProblemCase]]]
    timeout_s: float

    def play(self, task: Task, episode: Episode) -> Grade:
        with episode.workspace():
            episode.attempt()
            solution = episode.changes().get(SOLUTION)
        if not solution:
            return Grade(0, f"{SOLUTION} was not written")
        method = task.hidden["method"]
        with episode.fresh() as sandbox:
            sandbox.put({SOLUTION: solution})
            for given, wanted in task.hidden["public"]:
                if failure := self._failure(sandbox, method, ProblemCase(input=given, output=wanted)):
                    return Grade(0, f"{failure[0]} on a visible example\n{failure[1]}".strip(), output=failure[2])
            for case in self.private[task.id]():
                if failure := self._failure(sandbox, method, case):
                    return Grade(0, f"{failure[0]} on a hidden test; the visible examples pass", output=failure[2])
        return Grade(1, output="Every test passed.")

    def _failure(self, sandbox: TaskSandbox, method: str | None, case: ProblemCase) -> tuple[str, str, str] | None:
        """Run one case. If it fails, return the kind of failure, details that may quote the input, and a report."""
        stdin = case.input.encode(errors="replace")
        command = f"EVO2_TIME_LIMIT={self.timeout_s} {run_command(method)} > {OUTPUT}; exit $?"
        # The program times the answer itself. Like the official checker, we give loading it as long again.
        result = sandbox.run(command, timeout_s=2 * self.timeout_s + START_UP_S, stdin=stdin)
        shown = f"Input:\n{clip(case.input, SHOWN)}\nExpected:\n{clip(case.output, SHOWN)}\nGot:\n"
        if result.end == "timed_out" or result.exit_code == OUT_OF_TIME:
            return f"the solution ran past its limit of {self.timeout_s:g} s", "", shown + result.output
        if result.end != "exited":
            return f"the solution {result.note}", "", shown + result.output
        if result.exit_code:
            return "an error", one_line(result.output.strip().rpartition("\n")[2], 200), shown + result.output
        output = (sandbox.read(OUTPUT) or b"").decode(errors="replace")
        is_right = same_value(output, case.output) if method else same_lines(output, case.output)
        return None if is_right else ("a wrong answer", "", shown + clip(output, SHOWN))


def same_value(output: str, wanted: str) -> bool:
    try:
        return bool(json.loads(output) == json.loads(wanted))
    except (ValueError, RecursionError):
        return False


def same_lines(output: str, wanted: str) -> bool:
    """Compare two outputs line by line, as text or else as exact numbers."""
    ours, theirs = ([line.strip() for line in text.strip().split("\n")] for text in (output, wanted))
    try:
        return len(ours) == len(theirs) and all(
            one == other or list(map(Decimal, one.split())) == list(map(Decimal, other.split()))
            for one, other in zip(ours, theirs, strict=True)
        )
    except ArithmeticError:
        return False
