"""All that we use of the swebench package."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from evo2.core.errors import BadInput
from evo2.core.text import Json


@contextlib.contextmanager
def importing(name: str) -> Iterator[None]:
    """Guard the import of a publisher's package. It loads any .env file, which could replace the user's key."""
    before = set(os.environ)
    try:
        yield
    except ImportError:
        raise BadInput(f"{name} needs its own package; run: pip install 'evo2-harness[swebench]'") from None
    finally:
        for added in os.environ.keys() - before:
            del os.environ[added]


with importing("SWE-bench"):
    from swebench.harness import constants, grading, run_evaluation, utils

APPLY_COMMANDS: list[str] = run_evaluation.GIT_APPLY_CMDS
START: str = constants.START_TEST_OUTPUT
END: str = constants.END_TEST_OUTPUT
DATA_SUFFIXES: tuple[str, ...] = tuple(constants.NON_TEST_EXTS)
PARSERS: Json = grading.PARSER_REGISTRY
PASSING = ("PASSED", "XFAIL")


@dataclass(frozen=True)
class OfficialReport:
    """What a publisher's grader makes of a test log."""

    resolved: bool
    statuses: dict[str, str]
    """The status of each test. It is empty if the grader cannot use the log."""
    exit_code: int | None
    tests: dict[str, dict[str, list[str]]]
    """`success` and `failure`, for FAIL_TO_PASS and PASS_TO_PASS."""


UNUSABLE = OfficialReport(False, {}, None, {})


def add_older_names() -> None:
    """Give swebench the names from its release 4 that swesmith imports. swebench 5 itself uses none of them."""
    older = {"DOCKER_USER": "root", "DOCKER_WORKDIR": "/testbed", "KEY_INSTANCE_ID": "instance_id"}
    for name, value in older.items():
        setattr(constants, name, value)
    no_builder: Any = SimpleNamespace(get_dockerfile_env=None)
    sys.modules.setdefault("swebench.harness.dockerfiles", no_builder)


def make_spec(row: Json) -> Any:
    """Return swebench's `TestSpec` for a row that has an `eval_script`."""
    return utils.make_test_spec(row)


def short_lines(log: str, row: Json) -> str:
    """Cut the middle out of long lines, on which some parsers take quadratic time. Results are at a line's ends."""
    keep = max(map(len, [*row["FAIL_TO_PASS"], *row["PASS_TO_PASS"]]), default=0) + 100
    return "\n".join(line if len(line) <= 2 * keep else line[:keep] + line[-keep:] for line in log.split("\n"))


def report(row: Json, log: str) -> OfficialReport:
    """Grade a test log. The grader's `infra_failure` is ignored, since the patch can write to the log that sets it."""
    spec = make_spec(row)
    prediction = {"instance_id": spec.instance_id, "model_patch": "", "model_name_or_path": "evo2"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "test_output.txt")
        path.write_text(short_lines(log, row), errors="replace")
        try:
            statuses, _ = grading.get_logs_eval(spec, str(path))
            found = grading.get_eval_report(spec, prediction, str(path), include_tests_status=True)[spec.instance_id]
        except (LookupError, ValueError):
            # Some parsers fail on a line that only looks like a result. The official run counts that as unresolved.
            return UNUSABLE
    return OfficialReport(found["resolved"], statuses, grading.parse_test_exit_code(log), found.get("tests_status", {}))


def report_of_statuses(row: Json, statuses: Mapping[str, str], accepted: tuple[str, ...]) -> OfficialReport:
    """Grade parsed results by the rule that every listed test must have an `accepted` status."""
    tests = {
        kind: {
            "success": [name for name in row[kind] if statuses.get(name) in accepted],
            "failure": [name for name in row[kind] if statuses.get(name) not in accepted],
        }
        for kind in ("FAIL_TO_PASS", "PASS_TO_PASS")
    }
    resolved = not any(each["failure"] for each in tests.values())
    return OfficialReport(resolved, dict(statuses), None, tests) if statuses else UNUSABLE


def test_output(log: str, row: Json) -> str:
    """Return the part of a log between its two markers, or "" if one is missing."""
    output, end, _ = log.partition(START)[2].partition(END)
    return short_lines(output, row) if end else ""
