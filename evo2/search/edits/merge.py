"""Applying a stored change to a harness that has moved on, by three-way merge."""

import re
import tempfile
from pathlib import Path

from evo2.core.files import File, Files, changes_between
from evo2.core.git import Git

MARK = 41
CONFLICT = re.compile(
    rb"^<{%d} [^\n]*\n(.*?)^\|{%d} [^\n]*\n(.*?)^={%d}\r?\n(.*?)^>{%d} [^\n]*\n" % ((MARK,) * 4),
    re.MULTILINE | re.DOTALL,
)


def merge(ours: Files, before: Files, after: Files) -> dict[str, File] | None:
    """Return `ours` with the change from `before` to `after`, or None if it does not fit."""
    merged = dict(ours)
    for path, theirs in changes_between(before, after).items():
        mine, base = ours.get(path), before.get(path)
        if mine in (base, theirs):
            merged.pop(path, None)
            merged |= {path: theirs} if theirs else {}
        elif mine and base and theirs and (data := _merge_text(mine, base, theirs)) is not None:
            merged[path] = File(data, mine.kind)
        else:
            return None
    return merged


def _merge_text(*versions: File) -> bytes | None:
    if any(file.text is None for file in versions):
        return None
    ending = b"\r\n" if b"\r\n" in versions[0].data else b"\n"
    with tempfile.TemporaryDirectory() as folder:
        names = ("ours", "base", "theirs")
        for name, file in zip(names, versions, strict=True):
            Path(folder, name).write_bytes(file.data.replace(b"\r\n", b"\n"))
        result = Git.bare(Path(folder)).run("merge-file", "--stdout", "--diff3", f"--marker-size={MARK}", *names)
    # Two additions at one place, such as two imports, do not really conflict: both are kept, ours first.
    if not 0 <= result.returncode <= 127 or any(found[2] for found in CONFLICT.finditer(result.stdout)):
        return None
    return CONFLICT.sub(rb"\1\3", result.stdout).replace(b"\n", ending)
