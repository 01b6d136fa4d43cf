"""An audit's result as text."""

from collections.abc import Iterator, Sequence

from evo2.audit.run import AuditCell, AuditResult
from evo2.core.errors import one_line
from evo2.core.formatting import dollars
from evo2.traces.metrics import FAMILIES, shown

MAX_KINDS = 30


def audit_summary(result: AuditResult) -> str:
    pairs, cells = result.pairs, {(cell.harness, cell.kind): cell for cell in result.matrix}
    rows = [["model", *(pair.model for pair in pairs)], ["harness", *(pair.harness for pair in pairs)], []]
    rows += [["Score (tasks)", *map(_score, pairs)]]
    kinds = list(dict.fromkeys(cell.kind for cell in result.matrix))
    for kind in kinds[:MAX_KINDS] if len(kinds) > 1 else ():
        rows.append([f"  {kind}", *(_score(cells.get((pair.harness, kind))) for pair in pairs)])
    for family, names in FAMILIES.items():
        if found := list(_metric_rows(names, pairs)):
            rows += [[family.capitalize()], *found]
    lines = [*text_table(rows), ""]
    for pair in pairs:
        lines += [f"{pair.harness}, {count} failed: {kind}" for kind, count in list(pair.failures.items())[:3]]
    if judge := result.judge:
        agrees = "" if judge.agreement is None else f" Its `correctness` matches the grader's in {judge.agreement:.0%}."
        money = f", {dollars(judge.usd)}" if judge.usd else ""
        cost = f"{judge.tokens:,} tokens{money}"
        lines.append(f"* Model-judged by {judge.model}, on {judge.tasks} tasks, for {cost}.{agrees}")
    lines.append(f"Each cell and each trial: matrix.csv and trials.csv in {result.out}")
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in result.warnings)])


def _score(cell: AuditCell | None) -> str:
    return f"{cell.score:.1%} ({cell.tasks})" if cell else "-"


def _metric_rows(names: Sequence[str], pairs: Sequence[AuditCell]) -> Iterator[list[str]]:
    for name in names:
        is_judged = any(name in pair.model_judged for pair in pairs)
        if is_judged or name in pairs[0].metrics:
            values = [(pair.metrics | pair.model_judged).get(name) for pair in pairs]
            yield [f"  {name}{' *' * is_judged}", *(shown(name, value) for value in values)]


def text_table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    short = [[" " * (len(cell) - len(cell.lstrip())) + one_line(cell, 40) for cell in row] for row in rows]
    widths = [max(len(row[at]) for row in short if at < len(row)) for at in range(max(map(len, short)))]
    for row in short:
        yield "  ".join(cell.rjust(widths[at]) if at else cell.ljust(widths[0]) for at, cell in enumerate(row)).rstrip()
