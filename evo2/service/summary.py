"""A lineage as tables, for the terminal and for its report.html."""

import time
from pathlib import Path

from evo2.core.formatting import aligned, dollars, interval
from evo2.core.paths import write_atomically
from evo2.core.text import single_line
from evo2.report.charts import Series, curve
from evo2.report.summary import usage_lines
from evo2.report.viewer.html import render
from evo2.service.records import Cycle, GateAttempt, LineageResult, TrackedFault, Version, VersionScore

TEMPLATE = Path(__file__).with_name("report.j2")
SHOWN_ROWS = 10
PAGE_ROWS = 200
CAUSES = {"first": "the first", "owner": "the owner", "gate": "the gate", "rollback": "rollback"}

Table = list[list[str]]
"""The first row holds the column names."""


def lineage_summary(result: LineageResult) -> str:
    lines = _state_lines(result)
    for title, table in _tables(result, SHOWN_ROWS).items():
        rows = [[cell if len(cell) <= 70 else f"{cell[:67]}..." for cell in row] for row in table]
        lines += ["", title, *(f"  {line}" for line in aligned(rows))]
    return "\n".join([*lines, "", usage_lines(result.usage)[0], f"Report: {Path(result.home, 'report.html')}"])


def write_lineage_report(result: LineageResult) -> None:
    score, cost = Series(), Series()
    for each in result.scores:
        score.setdefault(f"bench {each.bench}", []).append((each.version, each.score))
        cost.setdefault(f"bench {each.bench}", []).append((each.version, each.tokens_per_task))
    curves = [
        curve("Score on the test tasks", score, (0, 1), "{:.0%}".format, "version"),
        curve("Tokens a task", cost, (0, 1), "{:,.0f}".format, "version"),
    ]
    values = {"lines": [*_state_lines(result), usage_lines(result.usage)[0]], "tables": _tables(result, PAGE_ROWS)}
    page = {
        "name": result.branch,
        "parts": None,
        "stamp": "",
        "max_rows": PAGE_ROWS,
        "curves": list(filter(None, curves)),
    }
    write_atomically(Path(result.home, "report.html"), render(TEMPLATE, page | values).encode())


def _state_lines(result: LineageResult) -> list[str]:
    ended = [work for work in result.work if work.outcome]
    waiting = [attempt.number for attempt in result.attempts if attempt.state in ("waiting", "passed")]
    return [
        f"Live: version {result.live}, {result.versions[-1].commit[:12]} on {result.branch}; mode {result.mode}.",
        f"Work: {len(ended):,} tasks, {sum(bool(work.fault) for work in ended):,} with a fault.",
        *[f"Jobs running: {result.jobs}."] * bool(result.jobs),
        *["It is stopped. To go on: evo2 lineage resume CONFIG"] * result.is_stopped,
        *(f"Attempt {number} waits for a person: evo2 lineage show CONFIG {number}" for number in waiting),
        *(f"Warning: {warning}" for warning in result.warnings),
    ]


def score_line(score: VersionScore) -> str:
    tasks, cost = len(score.by_task), _cost(score.tokens_per_task, score.usd_per_task)
    gain = f" Over the first version scored: {interval(score.gain)} points." if score.gain else ""
    return f"Version {score.version} scores {score.score:.1%} on {tasks} test tasks, at {cost} a task.{gain}"


def _tables(result: LineageResult, max_rows: int) -> dict[str, Table]:
    """Return the tables that have rows, by title: the newest entries, and the most pressing faults."""
    found = {
        "Versions": [["No.", "When (UTC)", "Commit", "By", "What"], *map(_version_row, result.versions[-max_rows:])],
        "Scores on the test tasks": [
            ["Version", "Bench", "Score", "Points over the first (95%)", "A task", "Bill when scored"],
            *map(_score_row, result.scores[-max_rows:]),
        ],
        "Faults": [["No.", "Count", "State", "Class", "Cause", "Fix"], *map(_fault_row, result.faults[:max_rows])],
        "Cycles": [["No.", "Objective", "Outcome"], *map(_cycle_row, result.cycles[-max_rows:])],
        "Attempts": [["No.", "On version", "Edit", "Outcome"], *map(_attempt_row, result.attempts[-max_rows:])],
    }
    return {title: table for title, table in found.items() if table[1:]}


def _version_row(version: Version) -> list[str]:
    when = time.strftime("%Y-%m-%d %H:%M", time.gmtime(version.at))
    return [str(version.number), when, version.commit[:12], CAUSES[version.cause], version.why]


def _score_row(score: VersionScore) -> list[str]:
    costs = _cost(score.tokens_per_task, score.usd_per_task), _cost(score.spent.tokens, score.spent.usd)
    return [str(score.version), score.bench, f"{score.score:.1%}", interval(score.gain), *costs]


def _fault_row(fault: TrackedFault) -> list[str]:
    cause, fix = single_line(fault.cause, 500), single_line(fault.fix, 500)
    return [str(fault.number), str(fault.count), fault.state, fault.name, cause, fix]


def _cycle_row(cycle: Cycle) -> list[str]:
    return [str(cycle.number), cycle.objective, f"{cycle.outcome}: {single_line(cycle.why, 500)}".rstrip(": ")]


def _attempt_row(attempt: GateAttempt) -> list[str]:
    stage = f" at {attempt.stage}" if attempt.state in ("blocked", "open") else ""
    why = f": {single_line(attempt.objections[0], 500)}" if attempt.objections else ""
    return [str(attempt.number), str(attempt.version), single_line(attempt.reason, 300), attempt.state + stage + why]


def _cost(tokens: float, usd: float) -> str:
    return f"{tokens:,.0f} tokens" + (f", {dollars(usd)}" if usd else "")
