"""SWE-bench Pro (Deng et al. 2025). Each instance has a test script and a parser in the publisher's repository."""

import ast
import json
import re
import shlex
import tarfile
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field

from evo2.core.episode import Task, TaskSandbox
from evo2.core.errors import BadInput
from evo2.core.paths import data_dir
from evo2.core.text import Json, read_text
from evo2.suites.rows import check_row, download
from evo2.suites.swebench import official
from evo2.suites.swebench.official import OfficialReport
from evo2.suites.swebench.rules import PATCH_FILE, Instance, Rules

COMMIT = "ca10a60a5fcae51e6948ffe1485d4153d421e6c5"
URL = f"https://github.com/scaleapi/SWE-bench_Pro-os/archive/{COMMIT}.tar.gz"
FILES = {
    "run_script": "run_scripts/{}/run_script.sh",
    "parser": "run_scripts/{}/parser.py",
    "base_dockerfile": "dockerfiles/base_dockerfile/{}/Dockerfile",
    "instance_dockerfile": "dockerfiles/instance_dockerfile/{}/Dockerfile",
}
MAX_FILE = 1 << 20
FULL_NAME_ID = "instance_element-hq__element-web-ec0f940ef0e8e3b61078f145f34dc40d1938e6c5-vnan"
"""The one instance whose image was tagged with its repository's full name."""
RESULTS = ">>>>> Parsed Results"


def _python_list(value: object) -> object:
    """The lists are published as text, some in JSON and some in Python's notation."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except ValueError:
        try:
            return ast.literal_eval(value)
        except (SyntaxError, MemoryError, RecursionError):
            raise ValueError("it is not a list") from None


Names = Annotated[list[str], BeforeValidator(_python_list)]


class ProRow(BaseModel):
    instance_id: str = Field(pattern=r"^\w[\w.-]*$")
    repo: str = Field(pattern=r"^[^/]+/[^/]+$")
    base_commit: str
    problem_statement: str
    requirements: str | None = None
    interface: str | None = None
    patch: str = ""
    test_patch: str = ""
    FAIL_TO_PASS: Names = Field(validation_alias=AliasChoices("fail_to_pass", "FAIL_TO_PASS"))
    PASS_TO_PASS: Names = Field(validation_alias=AliasChoices("pass_to_pass", "PASS_TO_PASS"))
    before_repo_set_cmd: str
    selected_test_files_to_run: Names
    dockerhub_tag: str | None = None


class ProRules(Rules):
    """The rules of swe_bench_pro_eval.py in scaleapi/SWE-bench_Pro-os. `scripts` is a checkout or an archive of it."""

    name = "swebench-pro"
    workdir = "/app"
    env = {"PAGER": "cat"}
    memory_mb = 30_720
    pass_lines = r"{0} PASSED\nPASSED {0}\n"

    def __init__(self, scripts: Path | None) -> None:
        super().__init__()
        self._scripts = scripts

    @cached_property
    def source(self) -> Path:
        """The folder or archive of scripts. It names the hidden tests."""
        return self._scripts or download(URL, "give a checkout as tasks.scripts")

    def read(self, place: str, value: Json) -> Instance:
        row = check_row(place, value, ProRow)
        files = {key: self._file(place, path.format(row.instance_id)) for key, path in FILES.items()}
        dockerfiles = f"{files.pop('base_dockerfile')}\n{files.pop('instance_dockerfile')}"
        kept = row.model_dump(exclude={"problem_statement", "requirements", "interface", "dockerhub_tag"}) | files
        kept["exports"] = [
            f"export{rest.rstrip()}" for rest in re.findall(r"^[ \t]*ENV(.*)", dockerfiles, re.MULTILINE)
        ]
        kept["image"] = f"jefzda/sweap-images:{row.dockerhub_tag or _image_tag(row)}"
        parts = {"": row.problem_statement, "Requirements:\n": row.requirements}
        parts["New interfaces introduced:\n"] = row.interface
        return Instance("\n\n".join(title + text for title, text in parts.items() if text), kept)

    def prepare(self, sandbox: TaskSandbox, task: Task, *, for_agent: bool) -> Collection[str]:
        # The grader takes the hidden tests from the later history, so its script removes that history afterwards.
        return super().prepare(sandbox, task, for_agent=True) if for_agent else ()

    def usable_part(self, patch: str) -> str:
        binary = re.compile(r"^(Binary files .* differ|GIT binary patch)$", re.MULTILINE)
        return "".join(part for part in re.split(r"(?m)(?=^diff --git )", patch) if not binary.search(part))

    def apply_command(self, row: Json) -> str:
        base = shlex.quote(row["base_commit"])
        return f"git reset --hard {base}; git checkout {base}; git apply -v {PATCH_FILE}"

    def script(self, row: Json) -> str:
        scrub = (data_dir("sandbox") / "scrub_history.sh").read_text(encoding="utf-8")
        tests = ",".join(row["selected_test_files_to_run"])
        lines = [
            *row["exports"],
            "mkdir -p /workspace",
            f"printf %s {shlex.quote(row['run_script'])} > /workspace/run_script.sh",
            "cd /app",
            row["before_repo_set_cmd"].strip().rpartition("\n")[2],
            f"sh -c {shlex.quote(scrub)} > /dev/null",
            f": '{official.START}'",
            f"bash /workspace/run_script.sh {tests} > /workspace/stdout.log 2> /workspace/stderr.log",
            "rm -f /workspace/output.json",
            f"printf %s {shlex.quote(row['parser'])} > /workspace/parser.py",
            "python /workspace/parser.py /workspace/stdout.log /workspace/stderr.log /workspace/output.json",
            "tail -c 1000000 /workspace/stdout.log /workspace/stderr.log",
            f"printf '\\n%s\\n' '{RESULTS}'",
            "cat /workspace/output.json",
        ]
        return "\n".join(lines) + "\n"

    def timeout_s(self, row: Json) -> float:
        return 3600

    def report(self, row: Json, log: str) -> OfficialReport:
        try:
            results = json.loads(log.rpartition(f"\n{RESULTS}\n")[2])["tests"]
            # A test that is run again has several results, and one pass is enough.
            in_order = sorted(results, key=lambda each: each["status"] == "PASSED")
            statuses = {str(each["name"]): str(each["status"]) for each in in_order}
        except (ValueError, LookupError, TypeError, RecursionError):
            return official.UNUSABLE
        return official.report_of_statuses(row, statuses, ("PASSED",))

    def files_run(self, row: Json) -> list[str]:
        return [path for path in self.test_files(row) if path in row["selected_test_files_to_run"]]

    def _file(self, place: str, path: str) -> str:
        if self.source.is_dir():
            if (self.source / path).is_file():
                return read_text(self.source / path, "script")
        elif path in self._archive:
            return self._archive[path]
        raise BadInput(
            f"{place}: {self.source} has no {path}; "
            "give a checkout of scaleapi/SWE-bench_Pro-os that has it as tasks.scripts"
        )

    @cached_property
    def _archive(self) -> Mapping[str, str]:
        source = self.source
        try:
            with tarfile.open(source) as archive:
                return {
                    found[1]: file.read().decode(errors="replace")
                    for member in archive
                    if (found := re.search(r"(?:^|/)((?:run_scripts|dockerfiles)/.*)", member.name))
                    and member.size < MAX_FILE
                    and (file := member.isfile() and archive.extractfile(member))
                }
        except (tarfile.TarError, OSError, EOFError):
            raise BadInput(f"{source} is neither a folder nor a whole .tar.gz; check tasks.scripts") from None


def _image_tag(row: ProRow) -> str:
    repo, name = row.repo.lower().replace("/", "."), row.instance_id.replace("instance_", "")
    if row.instance_id != FULL_NAME_ID:
        repo, name = repo.replace(".element-web", ".element"), name.removesuffix("-vnan")
    return f"{repo}-{name}"[:128]
