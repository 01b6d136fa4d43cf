"""Running a repository's tests. Any command gives an exit status; pytest also reports on each test."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ValidationError

from evo2.core.episode import ExecResult, TaskSandbox
from evo2.core.files import read_file
from evo2.core.paths import data_dir
from evo2.suites.guards import run_logged
from evo2.suites.mining.context import SCRATCH, MiningContext

PLUGIN = "evo2_pytest_report"
REPORT = f"{SCRATCH}/report.json"
ENDS_IN_PYTEST = re.compile(r"(.*\bpy\.?test)((?: [^;&|<>()`$#\n]*)?)", re.DOTALL)


class Outcome(BaseModel):
    outcome: Literal["passed", "failed", "skipped", "error"]
    """`error` is for a file that cannot be collected."""
    seconds: float = 0
    where: str = ""
    message: str = ""
    lines: dict[str, list[int]] = {}


class _Report(BaseModel):
    paths: list[str] = []
    tests: dict[str, Outcome] = {}


@dataclass(frozen=True)
class SuiteRun:
    ran: ExecResult
    tests: dict[str, Outcome]
    """By pytest's node id. Empty under any other runner."""
    paths: list[str]
    """Those that pytest was given."""

    @property
    def passed(self) -> bool:
        return self.ran.exit_code == 0

    def named(self, *outcomes: str) -> list[str]:
        return [name for name, test in self.tests.items() if test.outcome in outcomes]


def run_tests(
    context: MiningContext, box: TaskSandbox, command: str, *, timeout_s: float = 0, trace: bool = False
) -> SuiteRun:
    script = f"{context.exports}export PYTHONDONTWRITEBYTECODE=1\n"
    if ENDS_IN_PYTEST.fullmatch(context.options.test):
        box.put({f"{SCRATCH}/{PLUGIN}.py": read_file(data_dir("sandbox") / "mining" / f"{PLUGIN}.py"), REPORT: None})
        script += f'export PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}{SCRATCH}" EVO2_TEST_REPORT={REPORT}\n'
        script += f"export EVO2_TRACE_UNDER={context.options.workdir}/\n" * trace
        command = re.sub(r"\bPYTHONPATH=(\S+)", rf"PYTHONPATH=\1:{SCRATCH}", command)
        command += f" -p {PLUGIN} --continue-on-collection-errors"
    ran = run_logged(box, script + command, timeout_s or context.options.timeout_s)
    try:
        report = _Report.model_validate_json(box.read(REPORT) or b"{}")
    except ValidationError:
        report = _Report()
    return SuiteRun(ran, report.tests, report.paths)


def pytest_command(command: str, paths: list[str], wanted: Iterable[str], deselected: Iterable[str] = ()) -> str:
    """The user's pytest command, for these files or tests in place of the `paths` that it names."""
    match = ENDS_IN_PYTEST.fullmatch(command)
    assert match, "only such a command reports on its tests"
    words = [word for word in shlex.split(match[2]) if word not in paths]
    left_out = (f"--deselect={name}" if "::" in name else f"--ignore={name}" for name in deselected)
    return f"{match[1]} {shlex.join([*words, *wanted, *left_out])}".rstrip()


def file_of(test: str) -> str:
    return test.partition("::")[0]
