"""Run harness/, as it is now, on search tasks. An agent in the evolver's seat calls this: try_draft.py TASK..."""

from __future__ import annotations

import base64
import os
import sys
from pathlib import Path

from evo2_sdk import ModelError, tool

ROOT = Path("/workspace")
NOT_SENT = (".git", "__pycache__", "node_modules", ".venv")


def harness_files() -> dict[str, tuple[str, str]]:
    """Return each file's kind, and its content in base64."""
    files, root = {}, ROOT / "harness"
    for path in root.rglob("*"):
        name = path.relative_to(root)
        if not set(name.parts) & set(NOT_SENT) and (path.is_symlink() or path.is_file()):
            kind = "link" if path.is_symlink() else "executable" if path.stat().st_mode & 0o100 else "file"
            data = os.fsencode(os.readlink(path)) if kind == "link" else path.read_bytes()
            files[str(name)] = (kind, base64.b64encode(data).decode())
    return files


def main() -> None:
    try:
        result = tool("try", tasks=",".join(sys.argv[1:]), files=harness_files())
    except ModelError as refusal:
        sys.exit(f"Error: {refusal}")
    for name, text in result["files"].items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text(text, encoding="utf-8")
    print(result["output"])


if __name__ == "__main__":
    main()
