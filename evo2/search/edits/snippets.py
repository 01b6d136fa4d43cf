"""Fenced text that is not in the form of an action, but may be meant as an edit: a diff, or a rewritten function."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass

from evo2.core.files import Files
from evo2.core.python_syntax import parse_python
from evo2.search.edits.actions import Action, Replace, Unreadable, Write
from evo2.search.edits.diffs import read_unified_diff
from evo2.search.edits.syntax import FunctionNode, bound_names, split_lines

ASKS_FOR_EDIT = re.compile(
    r"\b(?:create|add|new|replace|update|change|rewrite|append|insert|put)\b.*?[\w-]\.[a-z]\w{0,4}\b"
    r"|[\w-]\.[a-z]\w{0,4}\b\W* (?:becomes|should (?:now )?(?:be|read)|now reads|\(new)"
    r"|^[\W\d]{0,9}(?:(?:in|for|and|then) )*\W{0,3}\w[\w./-]*\.[a-z]\w{0,4}\W*$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Snippet:
    text: str
    is_diff: bool
    path: str | None
    lead: str
    """The line of prose above it."""
    end: int


def read_snippet(snippet: Snippet, files: Files) -> list[Action]:
    if snippet.is_diff:
        return read_unified_diff(split_lines(snippet.text), snippet.path, files, snippet.end)
    return _from_functions(snippet, files)


def is_further_edit(snippet: Snippet, actions: Sequence[Action], files: Files) -> bool:
    """Tell whether a snippet asks for a change that the actions do not make, and is no mere quotation."""
    if not (ASKS_FOR_EDIT.search(snippet.lead[-300:]) or read_snippet(snippet, files)):
        return False
    lines = split_lines(snippet.text)
    held = {line.strip() for file in files.values() for line in (file.text or "").split("\n")}
    written = [each.new for each in actions if isinstance(each, Replace)]
    written += [each.content for each in actions if isinstance(each, Write)]
    known = held | {line.strip() for text in written for line in text.split("\n")} | {"", "..."}
    if not snippet.is_diff:
        return not known.issuperset(map(str.strip, lines))
    added, removed = ({line[1:].strip() for line in lines if line[0] == s and line[:3] != 3 * s} for s in "+-")
    searched = {line.strip() for each in actions if isinstance(each, Replace) for line in each.old.split("\n")}
    return bool(added - known or (removed & held) - searched - added - {""})


def _from_functions(snippet: Snippet, files: Files) -> list[Action]:
    """Replace each function that the snippet rewrites, and add its imports, constants and helpers."""
    module = parse_python(snippet.text)
    names = [each.name for each in module.body if isinstance(each, FunctionNode)] if module else []
    sources = {path: (file.text or "").replace("\r\n", "\n") for path, file in files.items() if path.endswith(".py")}
    holders = {
        path: text.removeprefix("\ufeff")
        for path, text in sources.items()
        if any(re.search(rf"^(?:async )?def {name}\(", text, re.MULTILINE) for name in names)
    }
    if not module or not holders:
        return []
    path, text = next(iter(holders.items()))
    if len(holders) > 1 or not (old := parse_python(text)):
        return [Unreadable("a rewritten function needs its file's path and a SEARCH block", snippet.end)]
    existing = [(bound_names(each), each, _source(each, text)) for each in old.body]
    changes, additions = list[tuple[ast.stmt, str, str]](), list[str]()
    for statement in module.body:
        new = _source(statement, snippet.text)
        if any(new == source for _, _, source in existing):
            continue
        same = [(each, source) for bound, each, source in existing if bound & bound_names(statement)]
        is_constant = isinstance(statement, ast.Assign) and all(map(str.isupper, bound_names(statement) or ["a"]))
        is_replaceable = is_constant or isinstance(statement, FunctionNode)
        if isinstance(statement, ast.Import | ast.ImportFrom):
            additions.append(new)
        elif not same and (is_replaceable or isinstance(statement, ast.ClassDef)):
            additions.append(f"\n\n{new}")
        elif is_replaceable and len(same) == 1 and type(same[0][0]) is type(statement):
            changes.append((*same[0], new))
        else:
            why = f"it is not clear where `{new.splitlines()[0][:80]}` belongs; give the change as SEARCH blocks"
            return [Unreadable(why, snippet.end)]
    changes.sort(key=lambda change: change[0].lineno)
    brought = "".join(additions).lstrip("\n") + "\n\n" * bool(additions)
    return [
        Replace(path, source, brought * (number == 0) + new, snippet.end, hunk=True)
        for number, (_, source, new) in enumerate(changes)
    ]


def _source(statement: ast.stmt, text: str) -> str:
    first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])
    return "".join(split_lines(text)[first - 1 : statement.end_lineno]).removesuffix("\n") + "\n"
