"""A study's tables as Markdown, CSV and LaTeX."""

import csv
import io
from collections.abc import Iterator

from evo2.core.formatting import dollars
from evo2.core.records import Interval
from evo2.core.text import csv_cell
from evo2.study.tables import StudyResult, StudyTable

LATEX = str.maketrans({"_": r"\_", "$": r"\$", "%": r"\%", "→": r"$\to$"})
CORRECTED = "The intervals of the differences have a Bonferroni correction for their number in the table."


def markdown(result: StudyResult, *, plots: bool = False) -> str:
    seeds = ", ".join(map(str, result.seeds))
    lines = [f"Scores are percentages with 95% intervals, over the random seeds {seeds}. Costs are for one search."]
    lines.append(CORRECTED)
    for table in result.tables:
        lines += ["", f"## {table.title}"]
        for grid in _grids(table):
            widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
            rows = [grid[0], ["-" * width for width in widths], *grid[1:]]
            lines += ["", *("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)]
        lines += ["", f"![{table.title}]({table.name}.svg)"] * plots
    lines += ["", "![The best search score against tokens spent](progress.svg)"] * plots
    usage = result.usage
    money = f" and {dollars(usage.usd - usage.borrowed_usd)}" * bool(usage.usd)
    paid = f"The whole study paid for {usage.tokens - usage.borrowed_tokens:,} tokens{money}."
    lines += ["", f"{paid} Its searches were billed {usage.borrowed_tokens:,} more, for calls that they shared."]
    return "\n".join([*lines, *(f"\nWarning: {warning}" for warning in result.warnings)])


def latex(table: StudyTable) -> str:
    """Write a table for LaTeX's booktabs package."""
    caption = rf"\caption{{{table.title}. Percentages, with 95\% intervals. {CORRECTED}}}"
    lines = [r"\begin{table}", r"\centering", caption]
    for grid in _grids(table):
        header, *rows = (" & ".join(cell.translate(LATEX) for cell in row) + r" \\" for row in grid)
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(grid[0]) - 1)}}}", r"\toprule", header, r"\midrule", *rows]
        lines += [r"\bottomrule", r"\end{tabular}", r"\par\medskip"]
    return "\n".join([*lines[:-1], r"\end{table}", ""])


def as_csv(table: StudyTable) -> str:
    """Write a line for each cell, with scores from 0 to 1."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    intervals = [f"{name}{end}" for name in ("score", "versus_first") for end in ("", "_low", "_high")]
    writer.writerow(["row", "column", *intervals, "tokens_per_task", "search_tokens", "search_usd"])
    for row in table.rows:
        for column, cell in row.cells.items():
            estimates = [each.model_dump() if each else {} for each in (cell.score, cell.versus_first)]
            numbers = [each.get(key) for each in estimates for key in ("mean", "low", "high")]
            numbers += [cell.tokens_per_task, row.tokens, row.usd]
            rounded = ["" if number is None else round(number, 6) for number in numbers]
            writer.writerow([csv_cell(row.name), csv_cell(column), *rounded])
    return text.getvalue()


def _grids(table: StudyTable) -> Iterator[list[list[str]]]:
    """Yield the scores, and then each row's paired difference from the first."""
    first, columns = table.rows[0], list(table.rows[0].cells)
    scores = [["", *columns, "Tokens", "Dollars"]]
    for row in table.rows:
        cost = [f"{row.tokens:,.0f}", "no price" if row.usd is None else dollars(row.usd)]
        scores.append([row.name, *(_show(cell.score, "") for cell in row.cells.values()), *cost])
    yield scores
    rows = [[row.name, *(_show(cell.versus_first, "+") for cell in row.cells.values())] for row in table.rows[1:]]
    yield [[f"Less {first.name}", *columns], *rows]


def _show(estimate: Interval | None, sign: str) -> str:
    assert estimate
    mean, low, high = (f"{100 * value + 0:{sign}.1f}" for value in (estimate.mean, estimate.low, estimate.high))
    return mean if low == high else f"{mean} ({low} to {high})"
