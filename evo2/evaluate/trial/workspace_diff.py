"""What a harness changed, as a diff of bounded size that the evolver may read."""

from collections.abc import Callable, Collection, Sequence

from evo2.core.files import Changes, Files, unified_diff
from evo2.core.text import clip, valid_utf8

MAX_CHARS = 200_000
MAX_FILE_CHARS = 50_000
MAX_FILES = 200
MAX_FILE_BYTES = 1 << 20


def workspace_diff(changes: Changes, created: Collection[str], originals: Callable[[Sequence[str]], Files]) -> str:
    """Return a diff of edited, then new, then deleted files. `originals` is asked only for files that are shown."""
    paths = sorted(changes, key=lambda path: (changes[path] is None, path in created))[:MAX_FILES]
    before = originals([path for path in paths if path not in created])
    parts: list[str] = []
    size = 0
    for path in paths:
        if size > MAX_CHARS - MAX_FILE_CHARS:
            break
        old, new = before.get(path), changes[path]
        if (not old and path not in created) or any(file and len(file.data) > MAX_FILE_BYTES for file in (old, new)):
            what = "written" if new else "deleted"
            parts.append(valid_utf8(f"--- a/{path}\n+++ b/{path}\n({what}, and too large to show)\n"))
        else:
            parts.append(clip(unified_diff(before, {path: new}), MAX_FILE_CHARS) if old != new else "")
        size += len(parts[-1])
    rest = len(changes) - len(parts)
    return "".join(parts) + f"({rest} more changed files are not shown)\n" * bool(rest)
