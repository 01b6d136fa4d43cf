"""The file that mining adds to, and the log beside it that lets mining go on where it stopped."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import IO

from pydantic import BaseModel

from evo2.core.errors import BadInput
from evo2.core.locks import lock_file
from evo2.core.paths import cache_dir
from evo2.core.text import digest
from evo2.suites.repository.row import TaskRow
from evo2.suites.rows import check_row, read_values


class _LogEntry(BaseModel):
    id: str
    settings: str
    rejected: str = ""
    subjects: list[str] = []


class TaskFile:
    """A task file and its log. Lines are only ever appended, each with one write."""

    def __init__(self, path: Path, repo: str, settings: str) -> None:
        if path.suffix != ".jsonl" or path.is_dir():
            raise BadInput(f"--to must name a .jsonl file, such as tasks.jsonl, not {path}")
        self._path, self._log, self._settings = path, path.with_suffix(".mining.log"), settings
        self._repo = repo
        rows = [check_row(*each, TaskRow, "give --to a file of tasks, or a new name") for each in _lines(path)]
        entries = [check_row(*each, _LogEntry, "delete this log") for each in _lines(self._log)]
        self._ids = {row.id for row in rows}
        self.rows = [row for row in rows if row.repo == repo]
        """The rows of the repository that is being mined."""
        self._rejected = {each.id: each.rejected for each in entries if each.rejected and each.settings == settings}
        groups = {row.id: row.group or row.id for row in self.rows}
        self._groups = {subject: groups[each.id] for each in entries if each.id in groups for subject in each.subjects}

    @property
    def rejections(self) -> dict[str, int]:
        return dict(Counter(self._rejected.values()).most_common())

    def locked(self) -> IO[bytes]:
        """Lock the file for this repository. Two miners of the same repository would add the same tasks."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            return lock_file(cache_dir() / f"mining-{digest(str(self._path), self._repo)[:16]}.lock", wait=False)
        except BlockingIOError:
            raise BadInput(f"this repository is being mined into {self._path} already; wait for that") from None

    def has_tried(self, name: str) -> bool:
        return name in self._ids or name in self._rejected

    def groups_of(self, subjects: list[str]) -> set[str]:
        return {self._groups[subject] for subject in subjects if subject in self._groups}

    def add(self, row: TaskRow, subjects: list[str]) -> None:
        """Append a row. It joins the group of an earlier task that has one of its subjects."""
        row = row.model_copy(update={"group": min(self.groups_of(subjects), default=row.id)})
        _append(self._log, _LogEntry(id=row.id, settings=self._settings, subjects=subjects))
        _append(self._path, row)
        self._groups |= dict.fromkeys(subjects, row.group or row.id)
        self._ids.add(row.id)
        self.rows.append(row)

    def reject(self, name: str, reason: str) -> None:
        _append(self._log, _LogEntry(id=name, settings=self._settings, rejected=reason))
        self._rejected[name] = reason


def _lines(path: Path) -> list[tuple[str, object]]:
    values = list(read_values(path)) if path.exists() else []
    if values and not path.read_bytes().lstrip().startswith(b"{"):
        raise BadInput(f"{path} is not plain JSON Lines in UTF-8, so it cannot be added to; give --to a new name")
    return values


def _append(path: Path, record: BaseModel) -> None:
    line = json.dumps(record.model_dump(exclude_defaults=True)).encode() + b"\n"
    with path.open("a+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            line = b"\n" + line
        if file.write(line) < len(line):
            file.truncate(size)
            raise BadInput(f"the disk that holds {path} is full; make room, and run the same command again")
