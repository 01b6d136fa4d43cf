"""Handing files to git byte for byte, with no working tree in between."""

import os

from evo2.core.files import FIXED_TIME, FileKind, Files

MODES: dict[FileKind, int] = {"file": 0o100644, "executable": 0o100755, "link": 0o120000}
PLAIN_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
"""No setting of the user's may change what git does."""


def tree_script(branch: str, files: Files, parent: str | None = None, message: str = "") -> bytes:
    """One commit, for `git fast-import`. The author and date are fixed, so the same files make the same commit."""
    parts = [f"commit refs/heads/{branch}\ncommitter Evo2 <> {FIXED_TIME} +0000\n".encode()]
    parts.append(_data(message.replace("\0", "").encode(errors="replace")))
    parts.append(f"from {parent}\ndeleteall\n".encode() if parent else b"")
    for path, file in files.items():
        quoted = b"".join(b"\\%03o" % byte for byte in os.fsencode(path))
        parts.append(b'M %o inline "%s"\n%s' % (MODES[file.kind], quoted, _data(file.data)))
    return b"".join(parts)


def _data(content: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(content), content)
