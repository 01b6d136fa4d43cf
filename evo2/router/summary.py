"""A router's result as text."""

from evo2.audit.summary import text_table
from evo2.core.formatting import dollars
from evo2.router.run import RouteResult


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
        *text_table(rows),
        "",
        f"Routing helps: {gain} over {result.best_pair}."
        if result.helps
        else f"Routing is not shown to help: {gain} against {result.best_pair}. Use that pair alone.",
        f"Tasks went to: {routes}.",
    ]
    if result.exported:
        lines.append(f"Wrote the router, as a harness, to {result.exported}. It asks for {', '.join(result.models)}.")
        lines += ["Make one of them the executor, and list the rest in more_executors."] * (len(result.models) > 1)
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in result.warnings)])
