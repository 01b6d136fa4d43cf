"""The user's own tasks, one JSON object each: files to start from, hidden tests, and a command that runs them."""

from collections.abc import Iterable

from evo2.config.base import Section
from evo2.config.loading import read_options
from evo2.config.tasks import TasksConfig
from evo2.core.episode import Answer, Task
from evo2.core.errors import BadInput
from evo2.core.files import files_digest
from evo2.core.text import valid_utf8
from evo2.suites import cheats
from evo2.suites.base import Suite
from evo2.suites.command_suite import CommandSuite
from evo2.suites.repository.content import Content, Sources
from evo2.suites.repository.environment import EXPORTS, VARIABLES
from evo2.suites.repository.prepared import PreparedSuite
from evo2.suites.repository.row import TaskRow
from evo2.suites.rows import distinct, read_rows


def load(config: TasksConfig) -> Suite:
    read_options(config, Section)
    if not config.path:
        raise BadInput("the jsonl suite reads your own tasks; name their file in tasks.path")
    rows = read_rows(config.path, TaskRow)
    timeout_s = config.test_timeout_s or max(row.timeout_s for _, row in rows)
    return suite_from_rows(rows, Sources(config.path.parent), timeout_s)


def suite_from_rows(rows: Iterable[tuple[str, TaskRow]], sources: Sources, timeout_s: float) -> Suite:
    """Each row comes with its place, for messages."""
    placed, contents = [], {}
    for place, row in rows:
        try:
            content = sources.content(row)
        except BadInput as error:
            raise BadInput(f"{place}: {error}") from None
        placed.append((place, task := _task(row, content)))
        contents[task.id] = content
    return PreparedSuite(CommandSuite(distinct(placed), timeout_s), contents, sources.paths)


def _task(row: TaskRow, content: Content) -> Task:
    hidden = row.model_dump(include={"tests", "command"})
    if row.test_files:
        hidden["test_files"] = [files_digest(content.test_files), *row.test_files]
    if row.environment:
        hidden["command"] = EXPORTS + row.command
    return Task(
        id=valid_utf8(row.id),
        instruction=valid_utf8(row.instruction),
        group=row.group or row.id,
        kind=valid_utf8(row.kind),
        workspace=content.workspace,
        public={"files": row.edit} if row.edit else {},
        hidden=hidden,
        reference=content.reference,
        image=row.image,
        workdir=row.workdir,
        env=VARIABLES if row.environment else {},
        solution=Answer(content.solution) if content.solution else None,
        cheats=cheats.command_cheats([*row.test_files, *row.tests], content.solution or row.edit),
        masked=row.hide,
    )
