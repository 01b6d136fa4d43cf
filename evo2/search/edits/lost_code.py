"""Edits that would delete code by accident: the model wrote only a part, and meant the rest to stay."""

import ast
import builtins
import difflib
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from evo2.core.files import Files, changes_between
from evo2.core.python_syntax import parse_python
from evo2.search.edits.actions import EditError
from evo2.search.edits.syntax import bound_names

DOTS = r"(?:\.\.\.|\u2026)"
REMARK = re.compile(
    rf"(?:^|\s)(?:#|//|/\*|<!--|\{{#)|^[\[(<;]|^--|^{DOTS}|^(?:\"\"\"|''')|^\*(?![* ])"
    rf"|^[-*]+ *(?:\(|\[(?![ x]\])|{DOTS}|(?i:(?:the )?(?:rest|remain\w+)\b))"
)
"""How a comment begins, or a remark in a file of plain text. A bullet or a bold line is usually a prompt's own rule."""
PARTS = (
    r"(?:code|file|module|script|functions?|methods?|class(?:es)?|imports|helpers|definitions|implementation|logic"
    r"|body|lines|contents?|prompt|text|instructions|rules|sections?|settings|config\w*)"
)
STAYS = (
    r"(?:unchanged|unmodified|untouched|the same|same as \w+|as before|as above|as[ -]is|as (?:it|they) (?:is|are|was"
    r"|were)|no changes?|omitted|elided|snip\w*|not shown|for brevity|goes here)"
)
SURELY_LEFT_OUT = re.compile(
    rf"{DOTS}.*\b(?:{STAYS}|existing|rest|remaining)\b|\b(?:{STAYS}|(?:existing|rest|remaining)\b.*)\W*{DOTS}"
    rf"|\b(?:{PARTS}|everything else|the rest) (?:(?:here|below|above|is|are|stays?|remains?|exactly) )*{STAYS}"
    r"(?! (?!as|from|for|here|above|below)\w)"
    rf"|^\W*(?:the )?(?:rest|remainder) of (?:the |this |your )?(?:\w+ )?{PARTS}(?: here)?\W*$",
    re.IGNORECASE,
)
PERHAPS_LEFT_OUT = re.compile(
    rf"{DOTS}|\b{STAYS}\b|\b(?:stays?|remains?|continues)\W*$"
    rf"|\b(?:rest of|existing|remaining|other|previous|original)\b.*\b{PARTS}\b|\bkeep\b.*\b(?:rest|existing|else)\b",
    re.IGNORECASE,
)
"""A real comment may say as much, so this counts only where it takes the place of more lines than are added."""
LONGEST_PLACEHOLDER = 160
TINY_FILE = 40
"""No model would shorten a file whose lines have so few characters."""


def check_placeholders(path: str, old: str, new: str) -> None:
    """Raises EditError if a remark such as `# ... the rest is unchanged` stands where the file had lines."""
    before, after = ([line.strip() for line in text.split("\n") if line.strip()] for text in (old, new))
    if not (suspects := {line: said for line in set(after) - set(before) if (said := _placeholder_words(line))}):
        return
    kept = set(after)
    for _, start, stop, new_start, new_stop in difflib.SequenceMatcher(None, before, after).get_opcodes():
        lost = [line for line in before[start:stop] if line not in kept]
        for line in filter(suspects.get, after[new_start:new_stop]) if lost else ():
            if SURELY_LEFT_OUT.search(suspects[line]) or stop - start >= new_stop - new_start + (len(lost) == 1):
                why = f"`{line}` stands in for lines of {path}, which would be lost"
                raise EditError("malformed", f"{why}; write every line, or change only the lines that differ", path)


def _placeholder_words(line: str) -> str:
    remark = REMARK.search(line) if len(line) <= LONGEST_PLACEHOLDER else None
    said = line[remark.start() :] if remark else ""
    return said if PERHAPS_LEFT_OUT.search(said) or SURELY_LEFT_OUT.search(said) else ""


def check_whole_file(path: str, old: str, new: str) -> None:
    """Raises EditError if what is given as a file's whole content is plainly an excerpt, with no remark to say so."""
    is_excerpt = new.strip() in old and 0 < 2 * len(new.strip()) < len(old.strip())
    if path.endswith(".py") and (before := parse_python(old)) and before.body:
        after = parse_python(new)
        is_excerpt |= (_does_work(before) and not _does_work(after)) if after else new.lstrip("\n")[:1] in (" ", "\t")
    if is_excerpt and sum(map(len, set(old.split("\n")))) > TINY_FILE:
        raise EditError(
            "malformed",
            f"the text under {path} would replace the whole file, but is only a part of one; give all of it, or a "
            f"SEARCH block. If the rest is meant to go, first write the line: delete {path}",
            path,
        )


def _does_work(node: ast.AST) -> bool:
    """Whether running it does more than define names."""
    if isinstance(node, ast.Module | ast.Try):
        return any(map(_does_work, node.body))
    definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Assign | ast.AnnAssign
    return not isinstance(node, definition) and any(isinstance(each, ast.Call) for each in ast.walk(node))


def check_definitions(before: Files, after: Files) -> None:
    """Raises EditError if a finished edit removes a Python definition that the harness still uses.

    The harness may well start, and then crash on the first task that takes a rarer path.
    """
    for path, file in changes_between(before, after).items():
        if not (file and path in before and path.endswith(".py")):
            continue
        old, new = parse_python(before[path].data), parse_python(file.data)
        for name, user in _still_used(path, old, new, after) if old and new else ():
            raise EditError("unstartable", f"{path} no longer defines `{name}`, which {user} still uses", path)


def _still_used(path: str, old: ast.Module, new: ast.Module, files: Files) -> Iterator[tuple[str, str]]:
    nodes, defined = list(ast.walk(new)), bound_names(new)
    if defined & {"*", "__getattr__"}:
        return
    defined |= {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    if lost := bound_names(old) - defined:
        local = {node.arg for node in nodes if isinstance(node, ast.arg)} | set(dir(builtins))
        local |= {node.name for node in nodes if isinstance(node, ast.ExceptHandler | ast.MatchAs) and node.name}
        local |= {name for node in nodes for name in _names_bound_by(node)}
        used = {node.id for node in nodes if isinstance(node, ast.Name)}
        yield from ((name, "it") for name in sorted(lost & used - local))
        place = PurePosixPath(path)
        module = place.parent.name if place.stem == "__init__" else place.stem
        for other, file in files.items():
            if other.endswith(".py") and other != path and module.encode() in file.data:
                yield from ((name, other) for name in sorted(lost & _taken_from(module, file.data)))
    classes = {each.name: each for each in old.body if isinstance(each, ast.ClassDef)}
    for each in new.body:
        if isinstance(each, ast.ClassDef) and each.name in classes and not each.bases:
            lost = _members(classes[each.name]) - _members(each)
            used = {node.attr for node in _attributes_of("self", each)}
            yield from ((f"{each.name}.{name}", "it") for name in sorted(lost & used))


def _names_bound_by(node: ast.AST) -> set[str]:
    is_binding = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.alias | ast.Name)
    return bound_names(node) if is_binding else set()


def _attributes_of(name: str, tree: ast.AST) -> Iterator[ast.Attribute]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == name:
            yield node


def _members(owner: ast.ClassDef) -> set[str]:
    stored = {node.attr for node in _attributes_of("self", owner) if isinstance(node.ctx, ast.Store)}
    return stored.union(*map(bound_names, owner.body))


def _taken_from(module: str, source: bytes) -> set[str]:
    """Return the names that this source imports or reads from a module."""
    names, tree = set[str](), parse_python(source) or ast.Module([], [])
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").rpartition(".")[2] == module:
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.alias) and node.name.rpartition(".")[2] == module:
            names |= {each.attr for each in _attributes_of(node.asname or module, tree)}
    return names
