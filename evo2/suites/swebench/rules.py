"""How a publisher's rows are read and graded. The base class has SWE-bench's own rules, which the others vary."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from evo2.core.episode import Answer, Task, TaskSandbox
from evo2.core.errors import BadInput
from evo2.core.files import File
from evo2.core.text import Json, suggest, valid_utf8
from evo2.suites.repository.prepared import HistoryScrubber
from evo2.suites.rows import MAYBE_JSON, check_row
from evo2.suites.swebench import official, older_rows
from evo2.suites.swebench.checks import patched_paths
from evo2.suites.swebench.eval_scripts import SourceRow
from evo2.suites.swebench.official import OfficialReport

PATCH_FILE = "/tmp/patch.diff"
GIT_TIMEOUT_S = 300
CONDA = "/opt/miniconda3"
ACTIVATED = {
    "PATH": f"{CONDA}/envs/testbed/bin:{CONDA}/bin:$PATH",
    "CONDA_PREFIX": f"{CONDA}/envs/testbed",
    "CONDA_DEFAULT_ENV": "testbed",
    "PAGER": "cat",
}
"""The images activate their environment in .bashrc, which an agent's shell does not read."""
OLDER_ACCEPTED = (*official.PASSING, "SKIPPED")
"""Graders derived from swebench 4 or earlier fail a listed test only if it fails, errs or is missing."""


@dataclass(frozen=True)
class Instance:
    """A row that has been checked."""

    issue: str
    row: Json
    """What the grader needs. It has `instance_id`, `repo`, `image`, `patch`, `test_patch` and both lists of tests."""
    obstacle: str = ""
    """Why no answer to it could be graded, in words that follow "rows with"."""


class SweBenchRow(BaseModel):
    """The shape that swebench 5 reads. Stored runs have its fields in their tasks' fingerprints."""

    instance_id: str
    repo: str
    version: Annotated[str, BeforeValidator(str)]
    problem_statement: str
    patch: str = ""
    test_patch: str = ""
    FAIL_TO_PASS: Annotated[list[str], MAYBE_JSON]
    PASS_TO_PASS: Annotated[list[str], MAYBE_JSON]
    image: str
    eval_script: str
    log_parser: str
    eval_type: str


class Rules:
    """SWE-bench's rules, through the swebench package. A `row` below is an `Instance.row`."""

    name = "swebench"
    workdir = "/testbed"
    env: Mapping[str, str] = ACTIVATED
    memory_mb = 32_768
    """For grading. Most publishers set no limit, so this one is only there to protect the host."""
    pass_lines = r"PASSED {0}\n{0} ... ok\n{0} ok\n"
    """How the logs that its parsers read say that a test passed, as the text of a Python string."""

    def __init__(self) -> None:
        self._history = HistoryScrubber()

    def read(self, place: str, value: Json) -> Instance:
        """Check a published row. Raises BadInput, which names the `place`."""
        if not value.keys() & {"eval_script", "log_parser"}:
            value = older_rows.completed(place, check_row(place, value, SourceRow))
        row = check_row(place, value, SweBenchRow)
        check_parser(place, row.log_parser)
        if row.eval_type not in ("pass_and_fail", "fail_only") or official.START not in row.eval_script:
            raise BadInput(f"{place}: its eval_type or eval_script is damaged; download the data set again")
        return Instance(row.problem_statement, row.model_dump(exclude={"problem_statement"}))

    def group(self, row: Json) -> str:
        """Return a name that related instances share."""
        return str(row["instance_id"])

    def gold(self, row: Json) -> tuple[Answer, str]:
        """Return the true fix, and the lines that it adds."""
        patch = File(valid_utf8(self.usable_part(row["patch"])).encode())
        return Answer({PATCH_FILE: patch}, f"git apply {PATCH_FILE}"), marked_lines(row["patch"], "+")

    def prepare(self, sandbox: TaskSandbox, task: Task, *, for_agent: bool) -> Collection[str]:
        """Make a new sandbox show the repository before the fix. Return the paths that were hidden from the agent."""
        self._history.scrub(sandbox, task)
        return ()

    def usable_part(self, patch: str) -> str:
        """Return the part of a prediction that the grader applies."""
        return patch

    def apply_command(self, row: Json) -> str:
        """Return the command that applies PATCH_FILE, and fails if the grader would give up on it."""
        tries = [f"{command} {PATCH_FILE} && exit\n" for command in official.APPLY_COMMANDS]
        return "git checkout -- . ; git clean -fd\n".join(tries) + f"git apply --check --reverse {PATCH_FILE}"

    def script(self, row: Json) -> str:
        """Return the bash script that runs the tests. It has the line `: 'START'` just before they run."""
        return str(official.make_spec(row).eval_script)

    def timeout_s(self, row: Json) -> float:
        """Return how long the script may run."""
        return 1800

    def report(self, row: Json, log: str) -> OfficialReport:
        """Grade the script's output."""
        return official.report(row, log)

    def test_files(self, row: Json, changed: Iterable[str] = ()) -> list[str]:
        """Return the files of the hidden tests. Where a row does not name them all, they are picked from `changed`."""
        return patched_paths(row["test_patch"])

    def files_run(self, row: Json) -> list[str]:
        """Return those of the test files that the script surely runs."""
        words = self.script(row).rpartition(f": '{official.START}'\n")[2].partition("\n")[0].split()
        return [
            path
            for path in self.test_files(row)
            if path in words or path[len("tests/") : -len(".py")].replace("/", ".") in words
        ]


def check_parser(place: str, name: str) -> None:
    """Raise BadInput unless swebench has a log parser of this name."""
    if name not in official.PARSERS:
        raise BadInput(f"{place}: there is no log_parser '{name}'; {suggest(name, official.PARSERS)}")


def marked_lines(patch: str, mark: str) -> str:
    """Return the lines that a patch adds, if `mark` is "+", or removes, if it is "-"."""
    return "\n".join(line[1:] for line in patch.split("\n") if line.startswith(mark) and not line.startswith(mark * 3))


def first_that_applies(*commands: str) -> str:
    """Return a command that tries each of these on PATCH_FILE, until one succeeds."""
    return " || ".join(f"{command} {PATCH_FILE}" for command in commands)
