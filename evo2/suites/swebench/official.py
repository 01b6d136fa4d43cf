"""All that we use of the swebench package."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evo2.core.errors import BadInput
from evo2.core.text import Json

# Importing it loads any .env file into the environment, where it could replace the key that the user chose.
_environment = dict(os.environ)
try:
    from swebench.harness import constants, grading, run_evaluation, utils
except ImportError:
    raise BadInput("SWE-bench needs its own package; run: pip install 'evo2-harness[swebench]'") from None
finally:
    for _name in os.environ.keys() - _environment.keys():
        del os.environ[_name]

APPLY_COMMANDS: list[str] = run_evaluation.GIT_APPLY_CMDS
START: str = constants.START_TEST_OUTPUT
PARSERS: Json = grading.PARSER_REGISTRY
PASSING = ("PASSED", "XFAIL")


@dataclass(frozen=True)
class OfficialReport:
    resolved: bool
    statuses: dict[str, str]
    """The status of each test. It is empty if the grader cannot use the log."""
    exit_code: int | None
    tests: dict[str, dict[str, list[str]]]
    """`success` and `failure`, for FAIL_TO_PASS and PASS_TO_PASS."""


def make_spec(row: Json) -> Any:
    return utils.make_test_spec(row)


def _short_lines(log: str, row: Json) -> str:
    """Cut the middle out of long lines, on which some parsers take quadratic time. Results are at a line's ends."""
    keep = max(map(len, [*row["FAIL_TO_PASS"], *row["PASS_TO_PASS"]]), default=0) + 100
    return "\n".join(line if len(line) <= 2 * keep else line[:keep] + line[-keep:] for line in log.split("\n"))


def report(row: Json, log: str) -> OfficialReport:
    """Grade a test log. The grader's `infra_failure` is ignored, since the patch can write to the log that sets it."""
    spec = make_spec(row)
    prediction = {"instance_id": spec.instance_id, "model_patch": "", "model_name_or_path": "evo2"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "test_output.txt")
        path.write_text(_short_lines(log, row), errors="replace")
        try:
            statuses, _ = grading.get_logs_eval(spec, str(path))
            found = grading.get_eval_report(spec, prediction, str(path), include_tests_status=True)[spec.instance_id]
        except (LookupError, ValueError):
            # Some parsers fail on a line that only looks like a result. The official run counts that as unresolved.
            return OfficialReport(False, {}, None, {})
    return OfficialReport(found["resolved"], statuses, grading.parse_test_exit_code(log), found.get("tests_status", {}))
