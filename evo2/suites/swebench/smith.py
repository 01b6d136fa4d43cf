"""SWE-smith (Yang et al. 2025). An image holds a working repository, and a row's `patch` puts a bug into it."""

import re
import shlex
import sys
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel

from evo2.core.episode import Answer, Task, TaskSandbox
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.files import FIXED_TIME, File
from evo2.core.text import Json, valid_utf8
from evo2.suites import guards
from evo2.suites.rows import MAYBE_JSON, check_row
from evo2.suites.swebench import official
from evo2.suites.swebench.checks import patched_paths
from evo2.suites.swebench.official import OfficialReport
from evo2.suites.swebench.rules import (
    GIT_TIMEOUT_S,
    OLDER_ACCEPTED,
    PATCH_FILE,
    Instance,
    Rules,
    first_that_applies,
    marked_lines,
)

GO_TESTS = "*_test.go"
HIDDEN_LIST = "/tmp/.evo2/hidden"
PUT_IN_BUG = f"""
set -e
git apply {PATCH_FILE}
git apply --cached {PATCH_FILE}
{{list_hidden}} > {HIDDEN_LIST} || true
xargs -0 -r git rm -qf --ignore-unmatch -- < {HIDDEN_LIST}
rm -f {PATCH_FILE} {{compiled}}
export GIT_AUTHOR_DATE='{FIXED_TIME} +0000' GIT_COMMITTER_DATE='{FIXED_TIME} +0000'
git update-ref HEAD "$(git -c user.name=Evo2 -c user.email=evo2@localhost commit-tree -m Start "$(git write-tree)")"
"""
"""The new commit has no parent, so scrubbing the history then removes the code as it was before the bug."""

TestNames = Annotated[list[str], MAYBE_JSON, AfterValidator(lambda names: list(map(sys.intern, names)))]
"""Thousands of rows list the same tests, so each name is kept once."""


class SmithRow(BaseModel):
    instance_id: str
    repo: str
    problem_statement: str | None = None
    patch: str
    FAIL_TO_PASS: TestNames
    PASS_TO_PASS: TestNames
    image_name: str


class SmithRules(Rules):
    """The rules of the swesmith package, whose profile of each repository has its test command and log parser.

    Its harness fetches a branch with the bug from GitHub. We make the same files from the row, with no network.
    """

    name = "swe-smith"
    memory_mb = 10_240
    pass_lines = r"{0} PASSED\n"

    @cached_property
    def _profiles(self) -> Any:
        official.add_older_names()
        with official.importing("SWE-smith"):
            from swesmith.profiles import registry
        return registry

    def read(self, place: str, value: Json) -> Instance:
        row = check_row(place, value, SmithRow)
        kept = {key: getattr(row, key) for key in ("instance_id", "repo", "patch", "FAIL_TO_PASS", "PASS_TO_PASS")}
        kept |= {"image": row.image_name, "test_patch": ""}
        issue = row.problem_statement or ""
        if row.repo not in self._profiles.data:
            return Instance(issue, kept, f"no swesmith profile ({one_line(row.repo, 100)})")
        profile = self._profiles.get(row.repo)
        if row.instance_id.rpartition(".")[0] != profile.repo_name:
            raise BadInput(f"{place}: its instance_id does not begin with {profile.repo_name}; fix the row")
        if "/" not in row.image_name:  # early rows name an image without its account
            kept["image"] = f"{profile.org_dh}/{row.image_name.replace('__', '_1776_')}"
        return Instance(issue, kept, f"a broken swesmith grader ({profile.repo_name})" * _is_broken(profile))

    def group(self, row: Json) -> str:
        """Bugs in one file are related: each one's workspace shows the fix of the others, and some combine others."""
        return " ".join([row["repo"], *patched_paths(row["patch"])[:1]])

    def gold(self, row: Json) -> tuple[Answer, str]:
        answer = Answer({PATCH_FILE: File(valid_utf8(row["patch"]).encode())}, f"git apply -R {PATCH_FILE}")
        return answer, marked_lines(row["patch"], "-")

    def prepare(self, sandbox: TaskSandbox, task: Task, *, for_agent: bool) -> Collection[str]:
        row = task.hidden
        # A failing doctest may be in a module that the rest of the source imports.
        listed = [path for path in self._listed_files(row)[0] if "test" in path.lower() or not path.endswith(".py")]
        if not for_agent:
            list_hidden = "true"
        elif self._is_go(row):
            names = "|".join(name for name in row["FAIL_TO_PASS"] if re.fullmatch(r"\w+", name))
            list_hidden = shlex.join(["git", "grep", "-lzE", rf"^\s*func\s+({names})\(", "--", GO_TESTS])
        else:
            list_hidden = shlex.join(["git", "ls-files", "-z", "--", *listed]) if listed else "true"
        sources = [path.rpartition("/") for path in (*patched_paths(row["patch"]), *listed) if path.endswith(".py")]
        compiled = [shlex.quote(f"./{folder}/__pycache__/{name[:-3]}") + ".*.pyc" for folder, _, name in sources]
        sandbox.put({PATCH_FILE: File(valid_utf8(row["patch"]).encode()), HIDDEN_LIST: File(b"")})
        script = PUT_IN_BUG.format(list_hidden=list_hidden, compiled=" ".join(compiled))
        if (result := sandbox.run(script, timeout_s=GIT_TIMEOUT_S)).exit_code != 0:
            raise Outage(f"cannot put the bug of {task.id} into its image: {result.note or one_line(result.output)}")
        hidden = (sandbox.read(HIDDEN_LIST) or b"").decode(errors="surrogateescape").split("\0")
        sandbox.put({HIDDEN_LIST: None})
        super().prepare(sandbox, task, for_agent=for_agent)
        return set(hidden)

    def apply_command(self, row: Json) -> str:
        return first_that_applies("git apply -v", "git apply -v --reject", "patch --batch --fuzz=5 -p1 -i")

    def script(self, row: Json) -> str:
        failing, passing = self._listed_files(row)
        restored = [GO_TESTS] if self._is_go(row) else [*failing, *passing]
        command, _ = self._profiles.get(row["repo"]).get_test_cmd(row)
        restore = [shlex.join(["git", "checkout", "--", *restored])] if restored else []
        marks = f": '{official.START}'", f": '{official.END}'"
        return "\n".join(["#!/bin/bash", "set -uxo pipefail", "cd /testbed", *restore, marks[0], command, marks[1], ""])

    def timeout_s(self, row: Json) -> float:
        return float(self._profiles.get(row["repo"]).timeout)

    def report(self, row: Json, log: str) -> OfficialReport:
        try:
            statuses = self._profiles.get(row["repo"]).log_parser(official.test_output(log, row))
        except (LookupError, ValueError, SyntaxError):
            return official.UNUSABLE
        return official.report_of_statuses(row, statuses, OLDER_ACCEPTED)

    def test_files(self, row: Json, changed: Iterable[str] = ()) -> list[str]:
        with_bug = patched_paths(row["patch"])
        return [*self.files_run(row), *(path for path in changed if guards.is_test_file(path) and path not in with_bug)]

    def files_run(self, row: Json) -> list[str]:
        return self._listed_files(row)[0]

    def _is_go(self, row: Json) -> bool:
        return ".go" in self._profiles.get(row["repo"]).exts

    def _listed_files(self, row: Json) -> tuple[list[str], list[str]]:
        """Return the files of the failing and the passing tests. For Go, the package would clone to find them."""
        if self._is_go(row):
            return [], []
        failing, passing = self._profiles.get(row["repo"]).get_test_files(row)
        # A doctest is in a source file, which may be the one to fix.
        with_bug = patched_paths(row["patch"])
        return [path for path in failing if path not in with_bug], [path for path in passing if path not in with_bug]


def _is_broken(profile: Any) -> bool:
    """Whether a profile fails every answer. mypy's gives `-k` no value, and jQuery's calls a parser that it lacks."""
    try:
        profile.log_parser("")
    except NameError:
        return True
    return bool(profile.test_cmd.endswith(" -k"))
