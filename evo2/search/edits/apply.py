"""Applying one action to a harness held in memory. Nothing is written to disk."""

import difflib
import os.path
import re
from collections.abc import Callable

from evo2.core.errors import BadInput
from evo2.core.files import File, Files, changes_between, is_inside
from evo2.core.harness import MAX_BYTES, MAX_FILES, Harness, is_left_out
from evo2.search.edits.actions import Action, Adopt, Delete, EditError, Move, Replace, Unreadable, Write
from evo2.search.edits.lost_code import check_placeholders, check_whole_file
from evo2.search.edits.syntax import split_lines

Adopter = Callable[[str, Files], Files]
"""Gives the files with a named strategy merged in. Raises EditError."""

BOM = "\ufeff"


def apply_action(harness: Harness, action: Action, adopt: Adopter) -> Harness:
    files = dict(harness.files)
    match action:
        case Unreadable():
            raise EditError("malformed", action.why)
        case Adopt():
            files = dict(adopt(action.name, files))
        case Delete():
            _check_path(harness, action.path)
            if not files.pop(action.path, None):
                raise EditError("unapplied", f"there is no file {action.path} to delete")
        case Move():
            _check_path(harness, action.path)
            if action.path not in files or action.to in files:
                raise EditError("unapplied", f"to move {action.path} to {action.to}, only the first may exist")
            files[action.to] = files.pop(action.path)
        case Write():
            _check_path(harness, action.path)
            check_whole_file(action.path, plain_text(files.get(action.path)), action.content)
            files[action.path] = _saved_like(files.get(action.path), action.content)
        case Replace():
            path = action.path or _only_file_with(files, action.old)
            _check_path(harness, path)
            files[path] = _saved_like(files.get(path), _replace(path, files.get(path), action))
    return replace_files(harness, files)


def replace_files(harness: Harness, files: Files) -> Harness:
    """Return the harness with these as all its files. Raises EditError if an edit may not make that change."""
    if len(files) > MAX_FILES or sum(len(file.data) for file in files.values()) > MAX_BYTES:
        raise EditError("forbidden", f"a harness may have at most {MAX_FILES} files and {MAX_BYTES >> 20} MB")
    for path, file in changes_between(harness.files, files).items():
        _check_path(harness, path)
        if file and file.kind == "link":
            raise EditError("forbidden", f"{path} would be a link")
        check_placeholders(path, plain_text(harness.files.get(path)), plain_text(file))
    try:
        edited = Harness.from_files(files)
    except BadInput as error:
        raise EditError("unapplied", str(error)) from None
    if edited.frozen != harness.frozen:
        raise EditError("forbidden", "the `frozen` list in harness.toml may not change")
    if edited.include != harness.include:
        raise EditError("forbidden", "the `include` list in harness.toml may not change")
    if edited.dependencies != harness.dependencies:
        raise EditError("forbidden", "the `dependencies` in harness.toml may not change")
    return edited


def _check_path(harness: Harness, path: str) -> None:
    parts = path.split("/")
    if not is_inside(path) or not path.isprintable() or "\\" in path or len(path.encode()) > 250:
        raise EditError("forbidden", f"{path} is not a plain path inside the harness")
    if any(map(is_left_out, parts)):
        raise EditError("forbidden", f"{path} is a name that a harness cannot hold")
    if harness.is_frozen(path):
        raise EditError("forbidden", f"{path} is frozen")
    above = {"/".join(parts[:depth]).lower() for depth in range(1, len(parts))}
    for other, file in harness.files.items():
        if other.lower() in above or (other == path and file.kind == "link"):
            raise EditError("forbidden", f"{path} cannot be written, since {other} is a {file.kind}")
        differs_by_case = other.lower() == path.lower() and path not in harness.files
        if differs_by_case or other.lower().startswith(path.lower() + "/"):
            raise EditError("forbidden", f"{path} clashes with {other}")


def plain_text(file: File | None) -> str:
    """Return a file's text as the evolver sees it: with no byte order mark, and with Unix line endings."""
    return ((file and file.text) or "").removeprefix(BOM).replace("\r\n", "\n")


def _saved_like(old: File | None, text: str) -> File:
    """Return the new text as a file, with the line endings, byte order mark and mode of the old one."""
    before = (old and old.text) or ""
    if old and before and text == plain_text(old):
        return old
    if 2 * before.count("\r\n") > before.count("\n"):
        text = text.replace("\n", "\r\n")
    return File(((BOM if before.startswith(BOM) else "") + text).encode(), old.kind if old else "file")


def _only_file_with(files: Files, old: str) -> str:
    holders = [path for path, file in files.items() if old.strip() and old.strip() in plain_text(file)]
    if len(holders) != 1:
        raise EditError("malformed", "a SEARCH block needs its file's path on the line above it")
    return holders[0]


def _replace(path: str, file: File | None, action: Replace) -> str:
    text = plain_text(file)
    if file and file.text is None:
        raise EditError("forbidden", f"{path} is not a text file")
    if not action.old.strip():
        if text.strip():
            what = "a hunk with no lines around it" if action.hunk else "an empty SEARCH"
            raise EditError("unapplied", f"{what} makes a new file, and {path} exists", path)
        return action.new
    if not file:
        raise EditError("unapplied", f"there is no file {path}")
    lines, old = split_lines(text), split_lines(action.old)
    first = _line_below(action.after, lines)
    # From strict to lenient: as written; ignoring trailing space; ignoring indentation.
    for normal in (lambda line: line.rstrip("\n"), str.rstrip, str.strip):
        have, want = list(map(normal, lines)), list(map(normal, old))
        starts = [at for at, line in enumerate(have) if line == want[0] and have[at : at + len(want)] == want]
        if first is not None:
            starts = [at for at in starts if at >= first][:1]
        if len(starts) > 1:
            raise EditError("unapplied", f"the SEARCH text is in {path} {len(starts)} times; add lines around it", path)
        if starts and (new := _reindent(action.new, old, lines[starts[0] : starts[0] + len(old)])) is not None:
            return "".join([*lines[: starts[0]], new, *lines[starts[0] + len(old) :]])
    if not action.hunk and text.count(part := action.old.removesuffix("\n")) == 1 and _has_whole_words(text, part):
        return text.replace(part, action.new.removesuffix("\n"))
    missing = next((line.strip() for line in old if line.strip() not in have), None)
    close = difflib.get_close_matches(missing[:200], [line[:200] for line in have], n=1) if missing else []
    hint = f": it has no line `{missing}`" if missing else ""
    hint += f"; the nearest is `{close[0]}`" if close else ""
    raise EditError("unapplied", f"the SEARCH text is not in {path}{hint}", path)


def _line_below(anchors: tuple[str, ...], lines: list[str]) -> int | None:
    """Return the line of the last anchor, each looked for below the one before; None unless the first is unique."""
    places = [[at for at, line in enumerate(lines) if line.strip().startswith(anchor)] for anchor in anchors]
    if not places or len(places[0]) != 1:
        return None
    at = places[0][0]
    for found in places[1:]:
        if not (below := [place for place in found if place > at]):
            return None
        at = below[0]
    return at


def _has_whole_words(text: str, part: str) -> bool:
    """Tell whether a match splits no word. `LIMIT = 1` is part of `MAX_LIMIT = 1` and of `LIMIT = 1.5`."""
    start = text.index(part)
    splits_word = re.compile(r"(?<=\w)\w|(?<=\d)\.\d")
    return not (splits_word.match(text, start) or splits_word.match(text, start + len(part)))


def _reindent(new: str, wanted: list[str], found: list[str]) -> str | None:
    """Indent `new` as far as the SEARCH text differs from the file's; None if its lines differ unevenly."""

    def margin(lines: list[str]) -> str:
        return os.path.commonprefix([line[: len(line) - len(line.lstrip())] for line in lines if line.strip()])

    theirs, ours = margin(wanted), margin(found)
    if [line.removeprefix(theirs).rstrip() for line in wanted] != [line.removeprefix(ours).rstrip() for line in found]:
        return None
    if theirs == ours:
        return new
    lines = split_lines(new)
    if not all(line.startswith(theirs) for line in lines if line.strip()):
        return None
    return "".join(ours + line.removeprefix(theirs) if line.strip() else line for line in lines)
