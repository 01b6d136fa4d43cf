"""The test script of a Python instance whose row has none, as SWE-bench and its forks build it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from evo2.suites.rows import MAYBE_JSON
from evo2.suites.swebench import official

PIP = "python -m pip install"
ACTIVATE = ("source /opt/miniconda3/bin/activate", "conda activate testbed")
END_OF_PATCH = "EOF_114329324912"


class SourceRow(BaseModel):
    """The columns that SWE-bench had before swebench 5, and that SWE-Gym and SWE-rebench share."""

    instance_id: str
    repo: str
    version: Annotated[str, BeforeValidator(str)]
    base_commit: str
    problem_statement: str
    patch: str = ""
    test_patch: str
    FAIL_TO_PASS: Annotated[list[str], MAYBE_JSON]
    PASS_TO_PASS: Annotated[list[str], MAYBE_JSON]

    @property
    def release(self) -> tuple[int, ...]:
        """The version as numbers, for comparisons."""
        return tuple(map(int, re.findall(r"\d{1,12}", self.version)))

    @property
    def written_tests(self) -> list[str]:
        """The files that the test patch names, as they are called after it."""
        return re.findall(r"diff --git a/.* b/(.*)", self.test_patch)

    @property
    def changed_tests(self) -> list[str]:
        """The files that the test patch changes, as they were called before it."""
        return re.findall(r"^--- a/([^\t\n]*)", self.test_patch, re.MULTILINE)

    @property
    def test_arguments(self) -> list[str]:
        """What the test command is given: the test patch's files other than data, or for Django their modules."""
        paths = [path for path in self.written_tests if not path.endswith(official.DATA_SUFFIXES)]
        if self.repo == "django/django":
            return [path.removesuffix(".py").removeprefix("tests/").replace("/", ".") for path in paths]
        return paths


@dataclass(frozen=True)
class Commands:
    """The shell commands that depend on an instance's repository and version, in the order in which they run."""

    setup: Sequence[str] = ()
    install: str = f"{PIP} -e ."
    before_tests: Sequence[str] = ()
    test: str = "pytest -rA"


def eval_script(row: SourceRow, commands: Commands, restored: Sequence[str], arguments: Sequence[str]) -> str:
    """Return a script that reinstalls the project, restores these files, adds the hidden tests and runs them."""
    restore = f"git checkout {row.base_commit} {' '.join(restored)}"
    lines = [
        "#!/bin/bash",
        "set -uxo pipefail",
        *ACTIVATE,
        "cd /testbed",
        *commands.setup,
        "git config --global --add safe.directory /testbed",
        "cd /testbed",
        "git status",
        "git show",
        f"git -c core.fileMode=false diff {row.base_commit}",
        *ACTIVATE,
        commands.install,
        restore,
        f"git apply -v - <<'{END_OF_PATCH}'\n{row.test_patch}\n{END_OF_PATCH}",
        *commands.before_tests,
        f": '{official.START}'",
        " ".join([commands.test, *arguments]),
        f": '{official.END}'",
        restore,
    ]
    return "\n".join(lines) + "\n"
