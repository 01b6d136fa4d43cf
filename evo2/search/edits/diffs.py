"""Unified diffs and OpenAI's apply_patch format, as edit actions. Models get line numbers wrong, so none is read."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from evo2.search.edits.actions import Action, Delete, Move, Replace, Unreadable, Write

BEGIN_PATCH = re.compile(r"\*\*\* Begin Patch\s*")
END_PATCH = re.compile(r"\*\*\* End Patch\b.*\s*")
FILE_HEADER = re.compile(r"\*\*\* (Add|Update|Delete) File: *(\S.*?)\s*")
MOVE_TO = re.compile(r"\*\*\* Move to: *(\S.*?)\s*")
GIT_HEADER = re.compile(r"index \w+\.\.|(dis)?similarity index |(new|deleted) file mode ")
NUMBERS = re.compile(r"@@ *(?:(?:-\d|\.\.\.)[^@]*(?:@@.*)?)?")
NO_FILE = "/dev/null"


@dataclass
class _Section:
    """One file's part of a diff."""

    old: str | None
    new: str | None
    lines: list[str] = field(default_factory=list)


def plain_path(name: str) -> str:
    """Strip the prefixes that models put before a path of the harness."""
    return name.removeprefix("./").removeprefix("/evo2/harness/")


def looks_like_diff(lines: Sequence[str]) -> bool:
    """Tell whether the text in a fence with no language is a diff."""
    lines = [line for line in lines if line.strip()]
    if lines and lines[0].startswith(("diff --git ", "@@ ", "@@\n")):
        return True
    signs = {line[0] for line in lines}
    return {"+", "-"} <= signs and (signs <= {*"+- "} or lines[1].startswith("+++ "))


def read_apply_patch(lines: Sequence[str], end: int) -> list[Action]:
    """Read the lines between `*** Begin Patch` and `*** End Patch`."""
    sections: list[_Section] = []
    for line in lines:
        if header := FILE_HEADER.fullmatch(line):
            kind, path = header[1], plain_path(header[2])
            sections.append(_Section(NO_FILE if kind == "Add" else path, NO_FILE if kind == "Delete" else path))
        elif sections and (move := MOVE_TO.fullmatch(line)):
            sections[-1].new = plain_path(move[1])
        elif sections and line.rstrip() != "*** End of File":
            sections[-1].lines.append(line)
        elif not sections and line.strip():
            return [Unreadable("a patch must begin with *** Add File, *** Update File or *** Delete File", end)]
    return _actions(sections, end)


def read_unified_diff(lines: Sequence[str], path: str | None, known: Collection[str], end: int) -> list[Action]:
    """Read a unified diff. `path` is the file that the reply named above it."""

    def named(header: str, prefix: str) -> str:
        name = header[4:].partition("\t")[0].strip()
        return plain_path(name if name in known else name.removeprefix(prefix))

    sections = [_Section(path, path)]
    for before, line, after in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        if line.startswith("+++ ") and (before.startswith("--- ") or after.startswith("@@")):
            new = named(line, "b/")
            old = named(before, "a/") if before.startswith("--- ") else new
            sections.append(_Section(old if old == NO_FILE or new not in known else new, new))
        elif line.startswith("diff --git "):
            sections.append(_Section(None, None))
        elif not (GIT_HEADER.match(line) or (line.startswith("--- ") and after.startswith("+++ "))):
            sections[-1].lines.append(line)
    return _actions(sections, end)


def _actions(sections: Sequence[_Section], end: int) -> list[Action]:
    """Return the actions of a whole diff, or one `Unreadable` if any part of it cannot be read."""
    actions: list[Action] = []
    for section in sections:
        lines = [line for line in section.lines if not line.startswith("\\ No newline")]
        while lines and lines[-1] == "\n":
            lines.pop()
        is_new = section.old == NO_FILE
        if odd := [line for line in lines if not line.startswith(("+", "@@", "\n", *(() if is_new else "- ")))]:
            signs = "+" if is_new else "+, - or a space"
            return [Unreadable(f"the diff's line `{odd[0].strip()[:80]}` does not begin with {signs}", end)]
        if section.old and section.new == NO_FILE:
            actions.append(Delete(section.old, end))
        elif section.new and is_new:
            added = (line.removeprefix("+") for line in lines if not line.startswith("@@"))
            actions.append(Write(section.new, "".join(added), end))
        else:
            actions += _hunks(section.old, lines, end)
            if section.old and section.new and section.old != section.new:
                actions.append(Move(section.old, section.new, end))
    return actions


def _hunks(path: str | None, lines: Sequence[str], end: int) -> Iterator[Replace]:
    anchors, body = list[str](), list[str]()
    for line in [*lines, "@@"]:
        if not line.startswith("@@"):
            body.append(line)
            continue
        while body and body[-1] == "\n":
            body.pop()
        if any(each[0] in "+-" for each in body):
            old, new = ("".join(each[1:] or "\n" for each in body if each[0] != sign) for sign in "+-")
            yield Replace(path, old, new, end, hunk=True, after=tuple(anchors))
        if body:
            anchors, body = [], []
        if anchor := NUMBERS.sub("", line, count=1).strip():
            anchors.append(anchor)
