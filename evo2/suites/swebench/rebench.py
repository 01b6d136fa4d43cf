"""SWE-rebench (Badertdinov et al. 2025). Its grader is a fork of swebench 4, and each row has its own commands."""

import re
from collections.abc import Collection
from typing import Annotated

from pydantic import BaseModel

from evo2.core.episode import Task, TaskSandbox
from evo2.core.errors import BadInput
from evo2.core.text import Json
from evo2.suites.rows import MAYBE_JSON, check_row
from evo2.suites.swebench import official
from evo2.suites.swebench.eval_scripts import Commands, SourceRow, eval_script
from evo2.suites.swebench.official import OfficialReport
from evo2.suites.swebench.older_logs import verbose_statuses, without_colours
from evo2.suites.swebench.rules import (
    CONDA,
    GIT_TIMEOUT_S,
    OLDER_ACCEPTED,
    Instance,
    Rules,
    check_parser,
    first_that_applies,
)


class InstallConfig(BaseModel):
    test_cmd: str
    log_parser: str
    install: str | None = None
    eval_commands: list[str] | None = None


class RebenchRow(SourceRow):
    install_config: Annotated[InstallConfig, MAYBE_JSON]
    docker_image: str | None = None
    image_name: str | None = None
    interface: str | None = None

    @property
    def written_tests(self) -> list[str]:
        """Unlike SWE-bench, the fork leaves out deleted files. Given one, pytest would run nothing."""
        deleted = re.findall(r"^diff --git a/.* b/(.*)\ndeleted file mode ", self.test_patch, re.MULTILINE)
        return [path for path in super().written_tests if path not in deleted]


class RebenchRules(Rules):
    """The rules of SWE-rebench/SWE-bench-fork at commit 39316f7."""

    name = "swe-rebench"

    def read(self, place: str, value: Json) -> Instance:
        if "language" in value and "version" not in value:
            raise BadInput(f"{place} is from SWE-rebench V2, whose log parsers Evo2 lacks; use nebius/SWE-rebench")
        row = check_row(place, value, RebenchRow)
        config = row.install_config
        check_parser(place, config.log_parser)
        commands = Commands(config.eval_commands or (), config.install or "", test=config.test_cmd)
        kept = row.model_dump(include=SourceRow.model_fields.keys() - {"problem_statement"}) | {
            "image": row.docker_image or row.image_name or "",
            "eval_script": eval_script(row, commands, row.changed_tests, row.test_arguments),
            "log_parser": config.log_parser,
        }
        # The tests of such a row call names that only its `interface` gives.
        has_more = row.interface and row.interface not in row.problem_statement
        return Instance(row.problem_statement + (f"\n\nInterface:\n{row.interface}" if has_more else ""), kept)

    def prepare(self, sandbox: TaskSandbox, task: Task, *, for_agent: bool) -> Collection[str]:
        # The fork's scripts look for conda in one place, and some of the published images have it in another.
        sandbox.run(f"[ -e {CONDA} ] || ln -s /opt/conda {CONDA}", timeout_s=GIT_TIMEOUT_S)
        return super().prepare(sandbox, task, for_agent=for_agent)

    def apply_command(self, row: Json) -> str:
        return first_that_applies("git apply -v", "git apply -v --reject", "patch --batch --fuzz=5 -p1 -i")

    def script(self, row: Json) -> str:
        return str(row["eval_script"])

    def report(self, row: Json, log: str) -> OfficialReport:
        output = official.test_output(log, row)
        try:
            if row["log_parser"] == "parse_log_pytest_v2":
                statuses = verbose_statuses(without_colours(output))
            else:
                statuses = official.PARSERS[row["log_parser"]](output, None)
        except (LookupError, ValueError):
            return official.UNUSABLE
        return official.report_of_statuses(row, statuses, OLDER_ACCEPTED)
