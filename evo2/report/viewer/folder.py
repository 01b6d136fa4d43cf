"""A study's or a lineage's folder, as a page that lists the runs in it."""

import contextlib
import functools
import os
from dataclasses import dataclass
from pathlib import Path

from evo2.core.errors import Evo2Error
from evo2.core.locks import is_locked
from evo2.core.paths import LEDGER
from evo2.core.records import Usage
from evo2.core.text import digest, read_text
from evo2.report.result import EvalResult, SearchResult, read_result
from evo2.report.viewer.html import render
from evo2.report.viewer.progress import run_state
from evo2.store.run import DATABASE, LOCK, RunStore

MARKERS = {".study": "study", LEDGER: "lineage"}
MAX_DEPTH = 4
MAX_RUNS = 500


@dataclass(frozen=True)
class RunRow:
    """One run in a few words. `name` is its path within the folder."""

    name: str
    state: str
    outcome: str
    usage: Usage


class RunsFolder:
    """A folder that holds runs. `kind` is `study` or `lineage`, and empty for any other folder."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.kind = next((kind for marker, kind in MARKERS.items() if (path / marker).is_file()), "")
        self._row = functools.lru_cache(2 * MAX_RUNS)(self._read_row)

    def runs(self) -> dict[str, Path]:
        """Return the run folders by name. No link is followed."""
        found = {}
        for parent, folders, files in os.walk(self._path):
            name = Path(parent).relative_to(self._path)
            if DATABASE in files and not Path(parent, DATABASE).is_symlink():
                found[name.as_posix()] = Path(parent)
            is_end = DATABASE in files or len(name.parts) == MAX_DEPTH
            folders[:] = [] if is_end else [each for each in folders if not each.endswith(".git")]
        return found

    def summary(self) -> str | None:
        """Return a study's tables as Markdown, or a lineage's report as HTML, once it has been written."""
        path = self._path / ("README.md" if self.kind == "study" else "report.html")
        return read_text(path, "summary", 64) if path.is_file() and not path.is_symlink() else None

    def status(self) -> tuple[str, str]:
        """Return a stamp that changes with the page, and `live` if any run is."""
        rows, total = self._rows()
        return digest(repr(rows), total, self.summary())[:16], "live" * any(row.state == "live" for row in rows)

    def served(self, stamp: str) -> str:
        """Render the page."""
        (rows, total), name = self._rows(), self._path.resolve().name
        values = {"kind": self.kind, "rows": rows, "total": total, "text": self.summary()}
        return render("folder.j2", {**values, "name": name, "stamp": stamp, "parts": None})

    def _rows(self) -> tuple[list[RunRow], int]:
        """Return the runs that were written last, live ones first and then by name, and how many there are."""
        runs = self.runs()
        newest = sorted(((_written(path), name) for name, path in runs.items()), reverse=True)[:MAX_RUNS]
        rows = [self._row(name, written, is_locked(runs[name] / LOCK)) for written, name in newest]
        return sorted(
            rows, key=lambda row: (row.state != "live", [part.zfill(9) for part in row.name.split("/")])
        ), len(runs)

    def _read_row(self, name: str, *_changes: object) -> RunRow:
        try:
            with RunStore(self._path / name) as run:
                return RunRow(name, run_state(run), _outcome(run), run.usage())
        except Evo2Error as error:
            return RunRow(name, "unreadable", str(error), Usage())


def _written(run: Path) -> float:
    """Return when a run last stored anything. Reading it may leave an empty log beside its database."""
    times = [0.0]
    for path in (run / DATABASE, run / f"{DATABASE}-wal"):
        with contextlib.suppress(OSError):
            if (found := path.stat()).st_size:
                times.append(found.st_mtime)
    return max(times)


def _outcome(run: RunStore) -> str:
    if run_state(run) == "live" or not run.state.kind:
        now = run.state.progress
        return f"{now.phase}: {now.done:,} of {now.total:,} {now.unit}" if now and now.phase else "starting"
    result = read_result(run)
    if isinstance(result, EvalResult) and result.score is not None:
        return f"{result.score:.1%} on {result.tasks:,} tasks"
    if isinstance(result, SearchResult) and result.verdict.gain is not None:
        return f"{100 * result.verdict.gain:+.1f} points, {'shown' if result.verdict.shown else 'not shown'}"
    return result.stopped_because
