"""Grading a LiveCodeBench answer. The sandbox gets each input; the right outputs never leave the host."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from evo2.core.episode import Box, Episode, Grade, Task
from evo2.core.errors import one_line
from evo2.suites.functions import SOLUTION
from evo2.suites.livecodebench.cases import Case

OUTPUT = "/tmp/output"


def runner(method: str | None) -> str:
    return f'python3 -B "${{EVO2_PYTHON%/bin/*}}/own/run_program.py" {method or ""}'


@dataclass(frozen=True)
class LiveCodeBench:
    tasks: Sequence[Task]
    protocol: str
    private: Mapping[str, Callable[[], list[Case]]]
    timeout_s: float

    def play(self, task: Task, episode: Episode) -> Grade:
        with episode.workspace():
            episode.attempt()
            solution = episode.changes().get(SOLUTION)
        if not solution:
            return Grade(0, f"{SOLUTION} was not written")
        method = task.hidden["method"]
        with episode.fresh() as box:
            box.put({SOLUTION: solution})
            for given, wanted in task.hidden["public"]:
                if failure := self._failure(box, method, Case(input=given, output=wanted)):
                    return Grade(0, f"{failure[0]} on a visible example\n{failure[1]}".strip())
            for case in self.private[task.id]():
                if failure := self._failure(box, method, case):
                    return Grade(0, f"{failure[0]} on a hidden test; the visible examples pass")
        return Grade(1)

    def _failure(self, box: Box, method: str | None, case: Case) -> tuple[str, str] | None:
        """Its kind, and details, which may quote the input."""
        ran = box.run(
            f"{runner(method)} > {OUTPUT}", timeout_s=self.timeout_s, stdin=case.input.encode(errors="replace")
        )
        if ran.end != "exited":
            return f"the solution {ran.note}", ""
        if ran.exit_code:
            return "an error", one_line(ran.output.strip().rpartition("\n")[2], 200)
        output = (box.read(OUTPUT) or b"").decode(errors="replace")
        is_right = same_value(output, case.output) if method else same_lines(output, case.output)
        return None if is_right else ("a wrong answer", "")


def same_value(output: str, wanted: str) -> bool:
    try:
        return bool(json.loads(output) == json.loads(wanted))
    except (ValueError, RecursionError):
        return False


def same_lines(output: str, wanted: str) -> bool:
    """Line by line, as text or else as exact numbers."""
    ours, theirs = ([line.strip() for line in text.strip().split("\n")] for text in (output, wanted))
    try:
        return len(ours) == len(theirs) and all(
            one == other or list(map(Decimal, one.split())) == list(map(Decimal, other.split()))
            for one, other in zip(ours, theirs, strict=True)
        )
    except ArithmeticError:
        return False
