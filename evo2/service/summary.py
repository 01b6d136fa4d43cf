"""A lineage as tables, for the terminal and for its report.html."""

import time
from pathlib import Path

from evo2.core.formatting import dollars, interval
from evo2.core.paths import write_atomically
from evo2.core.text import single_line
from evo2.report.curves import Series, curve
from evo2.report.summary import usage_lines
from evo2.report.viewer.html import render
from evo2.service.records import GateAttempt, LineageResult, VersionScore

SHOWN_ROWS = 10
PAGE_ROWS = 200
CAUSES = {"first": "the first", "owner": "the owner", "gate": "the gate", "rollback": "rollback"}

Table = list[list[str]]
"""The first row holds the names."""


def lineage_summary(result: LineageResult) -> str:
    lines = state_lines(result)
    for title, table in tables(result, SHOWN_ROWS).items():
        rows = [[cell if len(cell) <= 70 else f"{cell[:67]}..." for cell in row] for row in table]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["", title, *("  ".join(map(str.ljust, ["", *row], [0, *widths])).rstrip() for row in rows)]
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
    values = {"lines": [*state_lines(result), usage_lines(result.usage)[0]], "tables": tables(result, PAGE_ROWS)}
    page = {"name": result.branch, "parts": None, "stamp": "", "curves": list(filter(None, curves))}
    write_atomically(Path(result.home, "report.html"), render("lineage.j2", page | values).encode())


def state_lines(result: LineageResult) -> list[str]:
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
    tasks = len(score.by_task)
    gain = f" Over the first version scored: {interval(score.gain)} points." if score.gain else ""
    return f"Version {score.version} scores {score.score:.1%} on {tasks} test tasks, at {_cost(score)} a task.{gain}"


def outcome(attempt: GateAttempt) -> str:
    place = f" at {attempt.stage}" if attempt.state in ("blocked", "open") else ""
    return attempt.state + place + "".join(f": {single_line(each, 500)}" for each in attempt.objections[:1])


def tables(result: LineageResult, most: int) -> dict[str, Table]:
    """The newest rows, and the most pressing faults."""
    faults = [
        [str(f.number), str(f.count), f.state, f.name, single_line(f.cause, 500), single_line(f.fix, 500)]
        for f in result.faults[:most]
    ]
    found = {
        "Versions": [
            ["No.", "When (UTC)", "Commit", "By", "What"],
            *([str(v.number), _when(v.at), v.commit[:12], CAUSES[v.cause], v.why] for v in result.versions[-most:]),
        ],
        "Scores on the test tasks": [
            ["Version", "Bench", "Score", "Points over the first (95%)", "A task", "Bill when scored"],
            *(
                [str(s.version), s.bench, f"{s.score:.1%}", interval(s.gain), _cost(s), _bill(s)]
                for s in result.scores[-most:]
            ),
        ],
        "Faults": [["No.", "Count", "State", "Class", "Cause", "Fix"], *faults],
        "Cycles": [
            ["No.", "Objective", "Outcome"],
            *(
                [str(c.number), c.objective, f"{c.outcome}: {single_line(c.why, 500)}".rstrip(": ")]
                for c in result.cycles[-most:]
            ),
        ],
        "Attempts": [
            ["No.", "On version", "Edit", "Outcome"],
            *([str(a.number), str(a.version), single_line(a.reason, 300), outcome(a)] for a in result.attempts[-most:]),
        ],
    }
    return {title: table for title, table in found.items() if table[1:]}


def _when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(at))


def _cost(score: VersionScore) -> str:
    return _amount(score.tokens_per_task, score.usd_per_task)


def _bill(score: VersionScore) -> str:
    return _amount(score.spent.tokens, score.spent.usd)


def _amount(tokens: float, usd: float) -> str:
    return f"{tokens:,.0f} tokens" + (f", {dollars(usd)}" if usd else "")
