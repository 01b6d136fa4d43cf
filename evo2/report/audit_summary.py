"""An audit, a router and a bundle's check, in plain text."""

from collections.abc import Iterator, Sequence

from evo2.audit.matrix import AuditResult, Cell
from evo2.audit.metrics import FAMILIES, shown
from evo2.audit.routing import RouteResult
from evo2.core.errors import one_line
from evo2.report.summary import dollars, verdict_lines
from evo2.report.verify import VerifyResult

MAX_KINDS = 30
MAX_PROBLEMS = 10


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
    lines = [*_table(rows), ""]
    for pair in pairs:
        lines += [f"{pair.harness}, {count} failed: {kind}" for kind, count in list(pair.failures.items())[:3]]
    if judge := result.judge:
        agrees = "" if judge.agreement is None else f" Its `correctness` matches the grader's in {judge.agreement:.0%}."
        money = f", {dollars(judge.usd)}" if judge.usd else ""
        lines.append(
            f"* Model-judged by {judge.model}, on {judge.tasks} tasks, for {judge.tokens:,} tokens{money}.{agrees}"
        )
    lines.append(f"Each cell and each trial: matrix.csv and trials.csv in {result.out}")
    return "\n".join([*lines, *_warnings(result.warnings)])


def _score(cell: Cell | None) -> str:
    return f"{cell.score:.1%} ({cell.tasks})" if cell else "-"


def _metric_rows(names: Sequence[str], pairs: Sequence[Cell]) -> Iterator[list[str]]:
    for name in names:
        is_judged = any(name in pair.model_judged for pair in pairs)
        if is_judged or name in pairs[0].metrics:
            values = [(pair.metrics | pair.model_judged).get(name) for pair in pairs]
            yield [f"  {name}{' *' * is_judged}", *(shown(name, value) for value in values)]


def route_summary(result: RouteResult) -> str:
    choices = {
        "Router, cross-validated": result.router,
        "Best single pair, cross-validated": result.single_held_out,
        "Best single pair, in hindsight": result.best_single,
        "Oracle": result.oracle,
    }
    has_costs, is_priced = result.router.tokens is not None, any(c.worth != c.score for c in choices.values())
    rows = [["", "score", *["tokens", "dollars"] * has_costs, *["less cost"] * is_priced]]
    for name, choice in choices.items():
        costs = [f"{choice.tokens or 0:,.0f}", dollars(choice.usd or 0)] * has_costs
        rows.append([name, f"{choice.score:.1%}", *costs, *[f"{choice.worth:.1%}"] * is_priced])
    gain = f"{100 * result.gain:+.1f} points (95% interval {100 * result.low:+.1f} to {100 * result.high:+.1f})"
    routes = ", ".join(f"{name} ({count})" for name, count in list(result.routes.items())[:6])
    lines = [
        f"{result.pairs} pairs on {result.tasks} tasks",
        *_table(rows),
        "",
        f"Routing helps: {gain} over {result.best_pair}."
        if result.helps
        else f"Routing is not shown to help: {gain} against {result.best_pair}. Use that pair alone.",
        f"Tasks went to: {routes}.",
    ]
    if result.exported:
        lines.append(f"Wrote the router, as a harness, to {result.exported}. It asks for {', '.join(result.models)}.")
        lines += ["Make one of them the executor, and list the rest in more_executors."] * (len(result.models) > 1)
    return "\n".join([*lines, *_warnings(result.warnings)])


def verify_summary(result: VerifyResult) -> str:
    lines = [f"FAIL  {problem}" for problem in result.problems[:MAX_PROBLEMS]]
    lines += [f"and {len(result.problems) - MAX_PROBLEMS} more"] * (len(result.problems) > MAX_PROBLEMS)
    if result.ok:
        lines.append(
            f"The bundle holds: its {result.files} files match their hashes, and its result follows from them."
        )
        lines += verdict_lines(result.verdict) if result.verdict else [f"Score: {result.score or 0:.1%}"]
    lines.append(f"Graded again: {result.regraded} trials. Taken as stated: {result.not_regraded}.")
    if result.images:
        more = f", and {len(result.images) - 1} more" * (len(result.images) > 1)
        lines.append(f"Graded in: {one_line(result.images[0], 200)}{more}")
    return "\n".join([*lines, f"Protocol: {result.protocol}", f"Digest: {result.digest}", *_warnings(result.warnings)])


def _warnings(warnings: Sequence[str]) -> list[str]:
    return [f"Warning: {warning}" for warning in warnings]


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    short = [[" " * (len(cell) - len(cell.lstrip())) + one_line(cell, 40) for cell in row] for row in rows]
    widths = [max(len(row[at]) for row in short if at < len(row)) for at in range(max(map(len, short)))]
    for row in short:
        yield "  ".join(cell.rjust(widths[at]) if at else cell.ljust(widths[0]) for at, cell in enumerate(row)).rstrip()
