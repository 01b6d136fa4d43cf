"""The grid of variants by tasks, at one letter a cell."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from evo2.core.records import Node


@dataclass(frozen=True)
class Grid:
    tasks: list[str]
    sides: dict[str, int]
    """The first column of each split."""
    rows: dict[str, str]
    """By variant: `p` passed, `h` in part, `f` failed, `u` unscored, `.` not run."""


def make_grid(
    nodes: Sequence[Node],
    best: str,
    split: Mapping[str, Sequence[str]],
    scores: Mapping[str, Mapping[str, float | None]],
) -> Grid:
    seen = defaultdict(list)
    for row in scores.values():
        for task, score in row.items():
            seen[task].append(score or 0)
    tasks, sides = list[str](), {}
    for side, listed in split.items():
        if ran := sorted((task for task in listed if task in seen), key=lambda task: -fmean(seen[task])):
            sides[side] = len(tasks)
            tasks += ran
    ranked = sorted(nodes, key=lambda node: (bool(node.parent), node.id != best, -(node.score or 0)))
    columns = {task: at for at, task in enumerate(tasks)}
    rows = {node.id: _row(scores[node.harness], columns) for node in ranked if node.harness in scores}
    return Grid(tasks, sides, rows)


def _row(scores: Mapping[str, float | None], columns: Mapping[str, int]) -> str:
    marks: dict[float | None, str] = {None: "u", 0: "f", 1: "p"}
    row = ["."] * len(columns)
    for task in scores.keys() & columns.keys():
        row[columns[task]] = marks.get(scores[task], "h")
    return "".join(row)
