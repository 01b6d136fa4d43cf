"""Whether an edit's new code ran: line coverage, joined with where the child's calls part from its parent's."""

import ast
import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from evo2.core.files import File, Files, changes_between
from evo2.core.python_syntax import parse_python
from evo2.core.records import Trace
from evo2.search.edits.syntax import FunctionNode

SILENT = (ast.Global, ast.Nonlocal, ast.Try, ast.Import, ast.ImportFrom, ast.ClassDef, ast.FunctionDef)
"""Statements whose running says nothing about a mechanism."""


@dataclass(frozen=True)
class Statement:
    path: str
    lines: range
    text: str
    scope: Literal["module", "function", "new function"]

    def ran_in(self, trace: Trace) -> bool:
        return any(line in self.lines for line in trace.lines.get(self.path, ()))


@dataclass(frozen=True)
class EditCoverage:
    ran: Literal["yes", "no", "unknown"]
    trials: int
    other_calls: int
    """Trials in which the child asked the model something else than its parent did."""
    other_answers: int
    statements: list[tuple[Statement, int]]
    """Each changed statement of a Python file, and in how many trials it ran. Empty with no coverage."""


def first_difference(parent: Trace, child: Trace) -> int | None:
    """Return the index of the first model call that only one of the two made."""
    shared = {call.key for call in parent.calls} & {call.key for call in child.calls}
    places = [at for trace in (parent, child) for at, call in enumerate(trace.calls) if call.key not in shared]
    return min(places, default=None)


def edit_coverage(
    before: Files, after: Files, pairs: Sequence[tuple[Trace, Trace]], self_divergence: float
) -> EditCoverage:
    """Work out whether an edit's code ran. `pairs` are the parent's and the child's traces on the same tasks."""
    pairs = [(parent, child) for parent, child in pairs if not (parent.is_lost or child.is_lost)]
    changes = changes_between(before, after)
    changed = [each for path, file in changes.items() for each in _changed_statements(path, before.get(path), file)]
    counted = [(each, sum(each.ran_in(child) for _, child in pairs)) for each in changed]
    counted = counted if any(child.lines for _, child in pairs) else []
    other_calls = sum(first_difference(*pair) is not None for pair in pairs)
    other_answers = sum(parent.answer != child.answer for parent, child in pairs)
    differs = bool(other_calls or other_answers)
    # A new function's call site may run while the function never does, so the innermost evidence decides.
    decisive = [count for each, count in counted if each.scope == "new function"]
    decisive = decisive or [count for each, count in counted if each.scope == "function"]
    ran: Literal["yes", "no", "unknown"]
    if not pairs:
        ran = "unknown"
    elif any(decisive):
        ran = "yes"
    elif decisive:
        only_code = all(path.endswith(".py") for path in changes) and not any(count for _, count in counted)
        is_complete = all(child.lines_complete for _, child in pairs)
        ran = "no" if is_complete and (only_code or not differs) else "unknown"
    else:
        ran = "no" if not differs else "unknown" if self_divergence else "yes"
    return EditCoverage(ran, len(pairs), other_calls, other_answers, counted)


def _changed_statements(path: str, old: File | None, new: File | None) -> Iterator[Statement]:
    if not path.endswith(".py") or not new or not (module := parse_python(new.data)):
        return
    old_lines, new_lines = (old.data.splitlines() if old else []), new.data.splitlines()
    steps = difflib.SequenceMatcher(None, old_lines, new_lines).get_opcodes()
    changed = {line + 1 for kind, _, _, start, end in steps if kind != "equal" for line in range(start, end)}
    old_module = parse_python(old.data) if old else None
    known = {node.name for node in ast.walk(old_module) if isinstance(node, FunctionNode)} if old_module else set()
    pending: list[tuple[ast.AST, Literal["module", "function", "new function"]]] = [(module, "module")]
    while pending:
        node, scope = pending.pop()
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if isinstance(node, ast.stmt) and not isinstance(node, (*SILENT, ast.AsyncFunctionDef)) and not is_docstring:
            inner = [child.lineno for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]
            last = max(node.lineno, min(inner) - 1) if inner else node.end_lineno or node.lineno
            if changed.intersection(lines := range(node.lineno, last + 1)):
                yield Statement(path, lines, new_lines[node.lineno - 1].decode(errors="replace").strip()[:100], scope)
        if isinstance(node, FunctionNode):
            scope = "function" if node.name in known else "new function"
        pending += [(child, scope) for child in reversed(list(ast.iter_child_nodes(node)))]
