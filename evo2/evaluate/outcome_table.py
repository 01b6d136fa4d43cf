"""An outcome table: how some systems scored on some tasks, as a CSV file."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_high

import numpy as np

from evo2.core.errors import BadInput, one_line
from evo2.core.text import csv_cell, from_csv_cell, read_text

MAX_MB = 50
GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
WORDS = {"true": 1.0, "false": 0.0}
SHAPE = "it needs a row for each system, with its name first, and a column for each task"

NumberedRow = tuple[int, list[str]]


@dataclass(frozen=True)
class OutcomeTable:
    systems: list[str]
    tasks: list[str]
    scores: np.ndarray
    """It has a row for each system and a column for each task. NaN is a gap."""

    def on(self, tasks: Sequence[str]) -> "OutcomeTable":
        """Return these columns, without the systems that ran none of them. An unknown task is all gaps."""
        places = {task: place for place, task in enumerate(self.tasks)}
        padded = np.column_stack([self.scores, np.full(len(self.systems), np.nan)])
        scores = padded[:, [places.get(task, -1) for task in tasks]]
        kept = np.flatnonzero(~np.isnan(scores).all(axis=1))
        return OutcomeTable([self.systems[row] for row in kept], list(tasks), scores[kept])

    def mismatch(self, known: Sequence[str], name: object) -> list[str]:
        """Return warnings on ids that only the table or only the suite has. Raises BadInput if they share none."""
        unknown, missing = sorted({*self.tasks} - {*known}), sorted({*known} - {*self.tasks})
        if len(missing) == len(known):
            raise BadInput(
                f"no column of {name} is a task of this suite: it has '{one_line(self.tasks[0], 60)}', and the suite "
                f"'{known[0]}'; {SHAPE}"
            )
        return [
            f"{len(ids)} {what}, such as {one_line(ids[0], 60)}"
            for ids, what in ((unknown, f"columns of {name} name no task"), (missing, f"tasks are not in {name}"))
            if ids
        ]

    def as_csv(self) -> str:
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        writer.writerow(["system", *map(csv_cell, self.tasks)])
        for system, row in zip(self.systems, self.scores, strict=True):
            writer.writerow([csv_cell(system), *("" if math.isnan(score) else f"{score:g}" for score in row)])
        return text.getvalue()


def read_outcomes(path: Path) -> OutcomeTable:
    """Read a table as a spreadsheet saves it, passing over titles, notes and columns that hold no score."""
    rows = _rows(read_text(path, "outcome table", MAX_MB), path)
    if len(rows) < 2:
        raise BadInput(f"{path} holds no outcomes; {SHAPE}")
    first = min(next(at for at, cell in enumerate(row) if cell) for _, row in rows)
    (_, header), *body = [(line, row[first:]) for line, row in rows]
    body = [(line, row) for line, row in body if any(cell.lower() not in GAPS for cell in row)]
    width = max(at for at, cell in enumerate(["system", *header[1:]], 1) if cell)
    remarks = {at for at in range(1, width) if _is_remarks(_column(body, at))}
    # The names are in the first column, unless that holds scores and a later one holds words.
    names = min(remarks) if remarks and all(_is_score(cell) or not cell for cell in _column(body, 0)) else 0
    columns = [at for at in range(not names, width) if at not in remarks and (header[at] or any(_column(body, at)))]
    if not (columns := columns or sorted(remarks)) or not body:
        raise BadInput(f"{path} holds no outcomes; {SHAPE}")
    tasks = [from_csv_cell(header[at]) for at in columns]
    for line, row in body:
        if len(row) <= max(names, *columns) or any(map(_is_score, row[width:])):
            raise BadInput(
                f"{path}, line {line} has {len(row) - 1} scores for {len(tasks)} tasks; leave a gap as an empty cell"
            )
    for task, count in Counter(tasks).most_common(1):
        if count > 1:
            raise BadInput(f"{path}: the task '{one_line(task, 60)}' has {count} columns; keep one")
    scores = [[_checked(row[at], header[at], f"{path}, line {line}") for at in columns] for line, row in body]
    return OutcomeTable([from_csv_cell(row[names]) for _, row in body], tasks, np.array(scores))


def _rows(text: str, path: Path) -> list[NumberedRow]:
    """Return the header and the rows below it, with their line numbers."""
    stated = re.match(r'\s*"?sep=(.)"?[,;\t]*$', text[:1000], re.MULTILINE)
    lines = [line for line in text.split("\n", 50)[:50] if line.strip()]
    # Decimal commas are never as many as the separators, but a title may have any.
    delimiter = (
        stated[1] if stated else max("\t;,", key=lambda mark: median_high([line.count(mark) for line in lines] or [0]))
    )
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise BadInput(f"{path}, line {reader.line_num}: {error}; save it as CSV") from None
    rows = rows[bool(stated) :]
    if not rows:
        return rows
    # The header names every task, so it is the first row that is about as full as any. A title has a cell or two.
    filled = [sum(map(bool, row[1:])) for _, row in rows]
    most_scores = max(sum(map(_is_score, row[1:])) for _, row in rows[1:] or rows)
    start = next(at for at, count in enumerate(filled) if count >= min(most_scores, 2) and 2 * count >= max(filled))
    width = len(rows[start][1])
    # A note below the table has one cell. With separators after it, it reads as a system that ran nothing.
    while len(rows) > start + 2 and len(rows[-1][1]) == 1 < width:
        rows.pop()
    return rows[start:]


def _column(body: Sequence[NumberedRow], at: int) -> list[str]:
    return [row[at] for _, row in body if at < len(row)]


def _is_remarks(cells: Sequence[str]) -> bool:
    """Whether a column has words and no score. One with both is a task's, and has a mistake."""
    return any(_score(cell) is None for cell in cells) and not any(map(_is_score, cells))


def _is_score(cell: str) -> bool:
    return (score := _score(cell)) is not None and 0 <= score <= 1


def _score(cell: str) -> float | None:
    """Return the number in a cell, which is NaN for a gap, or None if it holds other text."""
    if (cell := cell.lower()) in GAPS:
        return math.nan
    if cell in WORDS:
        return WORDS[cell]
    try:
        return float(cell.removesuffix("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        return None


def _checked(cell: str, task: str, place: str) -> float:
    if (score := _score(cell)) is None or not (0 <= score <= 1 or cell.lower() in GAPS):
        raise BadInput(f"{place}: {one_line(task, 60)} has '{one_line(cell, 40)}'; give a score from 0 to 1, or a gap")
    return score


def sensitivity(scores: np.ndarray) -> np.ndarray:
    """Evo-Bench's measure: how each task's scores correlate with the systems' means on the other tasks.

    It is 0 where either does not vary.
    """
    seen, filled = ~np.isnan(scores), np.nan_to_num(scores)
    others = (filled.sum(axis=1, keepdims=True) - filled) / np.maximum(1, seen.sum(axis=1, keepdims=True) - seen)
    own, rest = (
        seen * (each - (seen * each).sum(axis=0) / np.maximum(1, seen.sum(axis=0))) for each in (filled, others)
    )
    spread = np.sqrt((own**2).sum(axis=0) * (rest**2).sum(axis=0))
    return np.where(spread > 1e-12, (own * rest).sum(axis=0) / np.maximum(spread, 1e-12), 0.0)
