"""Running a repository's tests. Any command gives an exit status; pytest also reports on each test."""

import re
import shlex
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ValidationError

from evo2.core.episode import ExecResult, TaskSandbox
from evo2.core.errors import BadInput, one_line
from evo2.core.files import read_file
from evo2.core.paths import data_dir
from evo2.suites.command_suite import CANNOT_RUN
from evo2.suites.guards import run_logged
from evo2.suites.mining.context import SCRATCH, MiningContext

PLUGIN = "evo2_pytest_report"
REPORT = f"{SCRATCH}/report.json"
ENDS_IN_PYTEST = re.compile(r"(.*\bpy\.?test)((?: [^;&|<>()`$#\n]*)?)", re.DOTALL)


class PytestOutcome(BaseModel):
    outcome: Literal["passed", "failed", "skipped", "error"]
    """`error` is for a file that cannot be collected."""
    seconds: float = 0
    where: str = ""
    message: str = ""
    lines: dict[str, list[int]] = {}


class _PytestReport(BaseModel):
    paths: list[str] = []
    tests: dict[str, PytestOutcome] = {}


@dataclass(frozen=True)
class SuiteRun:
    result: ExecResult
    tests: dict[str, PytestOutcome]
    """The outcomes by pytest's node id. There are none under any other runner."""
    paths: list[str]
    """The paths that pytest was given."""

    @property
    def passed(self) -> bool:
        return self.result.exit_code == 0

    def named(self, *outcomes: str) -> list[str]:
        return [name for name, test in self.tests.items() if test.outcome in outcomes]


def run_tests(
    context: MiningContext, sandbox: TaskSandbox, command: str, *, timeout_s: float = 0, trace: bool = False
) -> SuiteRun:
    script = f"{context.exports}export PYTHONDONTWRITEBYTECODE=1\n"
    if ENDS_IN_PYTEST.fullmatch(context.options.test):
        plugin = read_file(data_dir("sandbox") / "mining" / f"{PLUGIN}.py")
        sandbox.put({f"{SCRATCH}/{PLUGIN}.py": plugin, REPORT: None})
        script += f'export PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}{SCRATCH}" EVO2_TEST_REPORT={REPORT}\n'
        script += f"export EVO2_TRACE_UNDER={context.options.workdir}/\n" * trace
        command = re.sub(r"\bPYTHONPATH=(\S+)", rf"PYTHONPATH=\1:{SCRATCH}", command)
        command += f" -p {PLUGIN} --continue-on-collection-errors"
    result = run_logged(sandbox, script + command, timeout_s or context.options.timeout_s)
    try:
        report = _PytestReport.model_validate_json(sandbox.read(REPORT) or b"{}")
    except ValidationError:
        report = _PytestReport()
    return SuiteRun(result, report.tests, report.paths)


def pytest_command(command: str, paths: list[str], wanted: Iterable[str], deselected: Iterable[str] = ()) -> str:
    """Rewrite the user's pytest command to run the `wanted` files or tests instead of the `paths` that it names."""
    match = ENDS_IN_PYTEST.fullmatch(command)
    assert match, "only such a command reports on its tests"
    words = [word for word in shlex.split(match[2]) if word not in paths]
    left_out = (f"--deselect={name}" if "::" in name else f"--ignore={name}" for name in deselected)
    return f"{match[1]} {shlex.join([*words, *wanted, *left_out])}".rstrip()


def file_of(test: str) -> str:
    return test.partition("::")[0]


@dataclass(frozen=True)
class Baseline:
    passing: dict[str, PytestOutcome]
    """The tests that passed twice, with the lines that they ran. Empty if the runner is not pytest."""
    unusable: list[str]
    """The tests that failed at least once, and the files that cannot be collected."""
    paths: list[str]
    seconds: float


def run_baseline(context: MiningContext, trace: bool) -> Baseline:
    context.log(f"Running the tests at {context.commit[:10]}, twice")
    with context.checkout(context.commit) as sandbox:
        began = time.monotonic()
        _check_tests_work(context, first := run_tests(context, sandbox, context.options.test))
        seconds = time.monotonic() - began
        # Tracing slows them, which is no reason to refuse the repository.
        second = run_tests(context, sandbox, context.options.test, trace=trace, timeout_s=5 * context.options.timeout_s)
    if first.passed and not second.passed and not second.tests:
        raise BadInput("the tests passed once and then failed, with no change; leave the flaky ones out of --test")
    passing = {
        name: first.tests[name].model_copy(update={"lines": second.tests[name].lines})
        for name in second.named("passed")
        if name in first.tests and first.tests[name].outcome == "passed"
    }
    unusable = sorted({*first.named("failed", "error"), *second.named("failed", "error")})
    if unusable:
        context.log(f"Leaving out {len(unusable)} tests that fail already or are flaky, such as {unusable[0]}")
    return Baseline(passing, unusable, first.paths, seconds)


def _check_tests_work(context: MiningContext, run: SuiteRun) -> None:
    options, result, place = context.options, run.result, f"at {context.commit[:10]}"
    said = f"It last printed: {one_line(result.output[-500:], 500) or 'nothing'}"
    if result.end == "timed_out":
        raise BadInput(
            f"the tests hang {place}, or take over {options.timeout_s:g} s; "
            f"leave the slow ones out of --test, or raise --timeout. {said}"
        )
    if result.end == "over_limit":
        raise BadInput(f"the tests {result.note} {place}; raise that limit under `sandbox` in a --config file")
    if result.exit_code == CANNOT_RUN or "No module named pytest" in result.output:
        raise BadInput(
            f"the test command `{options.test}` cannot start in the sandbox; name yours with --test, and install "
            f"its runner with --setup (such as 'pip install pytest') or --image. {said}"
        )
    if not run.passed and not run.named("passed"):
        raise BadInput(
            f"the tests fail already {place}; check --test, install what they need with --setup or --image, "
            f"or name a commit that passes with --revision. They run with no network and no uncommitted files. {said}"
        )
