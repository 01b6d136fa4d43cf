"""The user's own tasks, one JSON object each: files to start from, hidden tests, and a command that runs them."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

from evo2.config.base import Section
from evo2.config.loading import read_options
from evo2.config.tasks import TasksConfig
from evo2.core.episode import Answer, Episode, Grade, Task, TaskSandbox
from evo2.core.errors import BadInput
from evo2.core.files import batches, files_digest
from evo2.core.text import valid_utf8
from evo2.suites import cheats
from evo2.suites.command_suite import CommandSuite
from evo2.suites.repository.content import TaskContent, TaskSources
from evo2.suites.repository.environment import EXPORTS, VARIABLES
from evo2.suites.repository.prepared import prepare
from evo2.suites.repository.row import TaskRow
from evo2.suites.rows import read_rows, unique_tasks


def load(config: TasksConfig) -> "JsonlSuite":
    read_options(config, Section)
    if not config.path:
        raise BadInput("the jsonl suite reads your own tasks; name their file in tasks.path")
    rows = read_rows(config.path, TaskRow)
    timeout_s = config.test_timeout_s or max(row.timeout_s for _, row in rows)
    return JsonlSuite(rows, TaskSources(config.path.parent), timeout_s)


class JsonlSuite(CommandSuite):
    def __init__(self, rows: Iterable[tuple[str, TaskRow]], sources: TaskSources, timeout_s: float) -> None:
        """Each row comes with its place in the file, for error messages."""
        placed, self._contents = [], {}
        for place, row in rows:
            try:
                content = sources.content(row)
            except BadInput as error:
                raise BadInput(f"{place}: {error}") from None
            placed.append((place, task := _task(row, content)))
            self._contents[task.id] = content
        super().__init__(unique_tasks(placed), timeout_s)
        self.source_paths = sources.paths

    def play(self, task: Task, episode: Episode) -> Grade:
        content = self._contents[task.id]
        if committed := {path: file for batch in batches(content.test_files) for path, file in batch.items()}:
            task = replace(task, hidden=task.hidden | {"tests": committed | task.hidden["tests"]})
        return super().play(task, _PreparedEpisode(episode, task, content))


class _PreparedEpisode:
    """An episode whose sandboxes also get the task's saved environment."""

    def __init__(self, episode: Episode, task: Task, content: TaskContent) -> None:
        self._episode, self._task, self._content = episode, task, content
        self.attempt, self.changes, self.judge = episode.attempt, episode.changes, episode.judge

    @contextlib.contextmanager
    def workspace(self) -> Iterator[TaskSandbox]:
        with self._episode.workspace() as sandbox:
            prepare(sandbox, self._content.installed, self._task.masked, new_history=self._content.is_repository)
            yield sandbox

    @contextlib.contextmanager
    def fresh(self, *, network: bool = False) -> Iterator[TaskSandbox]:
        with self._episode.fresh(network=network) as sandbox:
            prepare(sandbox, self._content.installed, self._task.masked)
            yield sandbox


def _task(row: TaskRow, content: TaskContent) -> Task:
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
