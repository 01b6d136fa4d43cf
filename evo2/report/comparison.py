"""An eval against a base run, and a saving in cost, as sentences and as Markdown for a pull request."""

import re
from collections.abc import Sequence

from evo2.core.formatting import dollars
from evo2.core.records import Saving
from evo2.core.text import single_line
from evo2.store.state import Comparison

HEADLINES = {"better": "better", "worse": "worse", "unclear": "no clear difference"}
TASKS_IN_TEXT = 8
TASKS_IN_MARKDOWN = 100
"""Two such lists stay under the 65,536 characters that GitHub allows in a comment."""


def gain_text(gain: float, low: float, high: float, p: float | None, level: float = 0.95) -> str:
    """Format a gain in points, with its interval and p-value."""
    interval = f"{100 * level:.4g}% interval {100 * low:+.1f} to {100 * high:+.1f}"
    return f"{100 * gain:+.1f} points ({interval}{'' if p is None else f', p = {p:.2g}'})"


def saving_sentence(cost: Saving) -> str:
    """Say what a task costs now and before, and by how much that differs."""
    unit = " tokens" * (cost.unit == "tokens")
    return f"A task costs {_amount(cost, cost.after)}{unit} against {_amount(cost, cost.before)}: {_change(cost)}."


def against_lines(against: Comparison) -> list[str]:
    """Return the comparison as lines for a terminal."""
    lines = [
        f"Against {against.run}: {HEADLINES[against.result]}. On {against.tasks} tasks, the score went from "
        f"{against.base_score:.1%} to {against.score:.1%}.",
        f"The gain is {gain_text(against.gain, against.low, against.high, against.p)}.",
        *([saving_sentence(against.cost)] if against.cost else []),
    ]
    for title, tasks in (("Broken", against.broken), ("Fixed", against.fixed)):
        names = [single_line(task, 80) for task in tasks]
        lines += [f"{title} ({len(tasks)}): {_listed(names, TASKS_IN_TEXT)}"] * bool(tasks)
    return [*lines, f"What differs: {', '.join(against.changed) or 'nothing'}."]


def against_markdown(against: Comparison, warnings: Sequence[str]) -> str:
    """Return the comparison as Markdown. Task ids and warnings are in code spans, so they stay plain text."""
    gain = gain_text(against.gain, against.low, against.high, against.p)
    lines = [
        f"### Evo2: {HEADLINES[against.result]}",
        "",
        f"| On {against.tasks} tasks | Base | This change | Difference |",
        "|---|---|---|---|",
        f"| Score | {against.base_score:.1%} | {against.score:.1%} | {gain} |",
    ]
    if cost := against.cost:
        # GitHub reads the text between two dollar signs as a formula.
        before, after = (_amount(cost, each).removeprefix("$") for each in (cost.before, cost.after))
        unit = "Dollars" if cost.unit == "usd" else "Tokens"
        lines.append(f"| {unit} a task | {before} | {after} | {_change(cost)} |")
    for title, tasks in (("Broken", against.broken), ("Fixed", against.fixed)):
        names = [_code(task, 200) for task in tasks]
        lines += ["", f"**{title} ({len(tasks)}):** {_listed(names, TASKS_IN_MARKDOWN)}"] * bool(tasks)
    lines += ["", f"What differs: {', '.join(_code(key, 80) for key in against.changed) or 'nothing'}."]
    for warning in warnings:
        lines += ["", f"Warning: {_code(warning, 600)}"]
    return "\n".join(lines) + "\n"


def _amount(cost: Saving, amount: float) -> str:
    return dollars(amount) if cost.unit == "usd" else f"{amount:,.0f}"


def _change(cost: Saving) -> str:
    change, low, high = (f"{round(-100 * each, 1) or 0:+.1f}%" for each in (cost.saving, cost.high, cost.low))
    return f"{change} (95% interval {low} to {high}, p = {cost.p:.2g})"


def _listed(names: Sequence[str], limit: int) -> str:
    return ", ".join(names[:limit]) + f", and {len(names) - limit} more" * (len(names) > limit)


def _code(text: str, limit: int) -> str:
    """Put text in a code span that nothing in the text can close."""
    text = single_line(text, limit)
    marks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{marks} {text} {marks}" if "`" in text else f"`{text}`"
