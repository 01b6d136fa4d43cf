"""Diffs as marked lines: between two variants, of a trial's patch, and between two requests to a model."""

import difflib
import json
import os
import re
from dataclasses import dataclass

from evo2.core.errors import BadInput
from evo2.core.records import ModelCall, Node
from evo2.store.run import RunStore
from evo2.traces.timeline import messages

MAX_DIFF_LINES = 20_000
MAX_DIFF_CHARS = 2_000_000
MAX_LINE_CHARS = 10_000
MAX_COMPARED_LINES = 3_000
"""Of each request, from where they first differ. difflib takes quadratic time."""
CONTEXT_LINES = 3
NOTES = ("new file ", "deleted file ", "old mode ", "new mode ", "rename ", "GIT binary patch", "Binary files ", "(")
BARE_HEADER = re.compile(r"--- (a/)?(?P<old>.*)\n\+\+\+ (b/)?(?P<new>.*)\n(@@ -|(?P<note>\())")
"""A file's header without git's first line. A trial's diff has a note in place of a file that is too large."""


@dataclass(frozen=True)
class Diff:
    """A diff that is ready to show. The counts are of the whole diff, even if it is `clipped`."""

    lines: list[tuple[str, str]]
    """Each line's kind (`file`, `hunk`, `added`, `removed`, `same` or `note`) and text."""
    added: int
    removed: int
    clipped: bool


def variant_diff(run: RunStore, before: Node, after: Node) -> Diff:
    """Return the diff between two variants' files."""
    try:
        return parse_diff(run.harnesses.patch(before.commit, after.commit).decode(errors="replace"))
    except BadInput as error:
        return _diff([("note", f"The diff cannot be read: {error}")])


def parse_diff(patch: str) -> Diff:
    """Read a unified diff, with or without git's headers."""
    lines, in_hunk = list[tuple[str, str]](), False
    source = patch.removesuffix("\n").split("\n") if patch else []
    has_headers = any(line.startswith("diff --git ") for line in source)
    # Only position tells a header from content: a removed line "-- x" reads "--- x".
    for at, line in enumerate(source):
        if line.startswith("diff --git "):
            lines.append(("file", _file_name(line)))
            in_hunk = False
        elif (bare := BARE_HEADER.match("\n".join(source[at : at + 3]))) and (bare["note"] or not has_headers):
            lines.append(("file", bare["old"] if bare["new"] == "/dev/null" else bare["new"]))
            in_hunk = False
        elif line.startswith("@@"):
            lines.append(("hunk", line))
            in_hunk = True
        elif in_hunk:
            lines.append((_kind(line), line))
        elif line.startswith(NOTES):
            lines.append(("note", line))
    # A patch that an agent wrote may be no diff at all.
    return _diff(lines or [("same", line) for line in source])


def request_diff(before: ModelCall, after: ModelCall) -> Diff:
    """Return what differs between two requests: their settings and tools, and then their messages."""
    lines, is_whole = list[tuple[str, str]](), True
    for title, as_lines in (("settings", _settings), ("messages", _messages)):
        old, new = as_lines(before), as_lines(after)
        start = max(0, len(os.path.commonprefix([old, new])) - CONTEXT_LINES)
        shared_end = len(os.path.commonprefix([old[start:][::-1], new[start:][::-1]]))
        old, new = (each[start : len(each) - max(0, shared_end - CONTEXT_LINES)] for each in (old, new))
        is_whole &= max(len(old), len(new)) <= MAX_COMPARED_LINES
        found = list(difflib.unified_diff(old[:MAX_COMPARED_LINES], new[:MAX_COMPARED_LINES], lineterm=""))[3:]
        lines += [("file", title)] * bool(found)
        lines += [("hunk", "…") if line.startswith("@@") else (_kind(line), line) for line in found]
    return _diff(lines, is_whole=is_whole)


def _settings(call: ModelCall) -> list[str]:
    fields = {**call.request, "executor": call.model or None}
    shown = {key: value for key, value in sorted(fields.items()) if key != "messages" and value is not None}
    texts = (f"{key}: {json.dumps(value, indent=2, ensure_ascii=False)}" for key, value in shown.items())
    return [line for text in texts for line in text.split("\n")]


def _messages(call: ModelCall) -> list[str]:
    return [line for each in messages(call) for line in (f"[{each.role}]", *each.text.split("\n"))]


def _kind(line: str) -> str:
    return {"+": "added", "-": "removed", "\\": "note"}.get(line[:1], "same")


def _file_name(header: str) -> str:
    """Return the path in a diff header. It is there twice, unless the file was renamed; git quotes an unusual one."""
    both = header.removeprefix("diff --git ")
    old, new = both[: len(both) // 2].replace("a/", "", 1), both[len(both) // 2 + 1 :].replace("b/", "", 1)
    return old if old == new else both


def _diff(lines: list[tuple[str, str]], *, is_whole: bool = True) -> Diff:
    shown, room = [], MAX_DIFF_CHARS
    for kind, text in lines[:MAX_DIFF_LINES]:
        short = text if len(text) <= MAX_LINE_CHARS else text[:MAX_LINE_CHARS] + "…"
        if (room := room - len(short)) < 0:
            break
        shown.append((kind, short))
    kinds = [kind for kind, _ in lines]
    return Diff(shown, kinds.count("added"), kinds.count("removed"), clipped=shown != lines or not is_whole)
