"""An outcome table: how some systems scored on some tasks, as a CSV file."""

import csv
import io
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evo2.core.errors import BadInput, one_line
from evo2.core.text import csv_cell, from_csv_cell, read_text

MAX_MB = 50
GAPS = ("", "na", "n/a", "nan", "null", "none", "-")
WORDS = {"true": 1.0, "false": 0.0}
SHAPE = "it needs a row for each system, with its name first, and a column for each task"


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
    text = read_text(path, "outcome table", MAX_MB)
    header = next((line for line in text.split("\n") if line.strip()), "")
    reader = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=header.count), skipinitialspace=True)
    try:
        rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise BadInput(f"{path}, line {reader.line_num}: {error}; save it as CSV") from None
    tasks = [from_csv_cell(cell.strip()) for cell in rows[0][1][1:]] if rows else []
    while tasks and not tasks[-1]:
        tasks.pop()
    if len(rows) < 2 or not tasks:
        raise BadInput(f"{path} holds no outcomes; {SHAPE}")
    for task, count in Counter(tasks).most_common(1):
        if count > 1:
            raise BadInput(f"{path}: the task '{one_line(task, 60)}' has {count} columns; keep one")
    scores = [_read_row(row[1:], tasks, f"{path}, line {line}") for line, row in rows[1:]]
    return OutcomeTable([from_csv_cell(row[0].strip()) for _, row in rows[1:]], tasks, np.array(scores))


def _read_row(cells: list[str], tasks: list[str], place: str) -> list[float]:
    if len(cells) < len(tasks) or "".join(cells[len(tasks) :]).strip():
        raise BadInput(f"{place} has {len(cells)} scores for {len(tasks)} tasks; leave a gap as an empty cell")
    return [_read_score(cell.strip().lower(), task, place) for cell, task in zip(cells, tasks, strict=False)]


def _read_score(cell: str, task: str, place: str) -> float:
    if cell in GAPS:
        return math.nan
    try:
        score = WORDS[cell] if cell in WORDS else float(cell.replace(",", "."))
    except ValueError:
        score = math.nan
    if not 0 <= score <= 1:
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
