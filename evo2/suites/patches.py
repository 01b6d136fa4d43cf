"""Changes as a git patch that survives JSON: it is always UTF-8, whatever the files are."""

import os
import subprocess
import tempfile
from pathlib import Path

from evo2.core.errors import Outage, one_line
from evo2.core.files import Changes, File, Files
from evo2.core.git import PLAIN_GIT, tree_script


def fits_in_git(path: str) -> bool:
    return not any(part.lower().rstrip(". ") in (".git", "git~1") for part in path.replace("\\", "/").split("/"))


def make_patch(before: Files, changes: Changes) -> str:
    """`before` holds those of the changed paths that there were. Files in other encodings go as binary."""
    binary = {path for path, file in changes.items() if any(_is_foreign(each) for each in (file, before.get(path)))}
    parts = [(changes.keys() - binary, ""), (binary, "* -diff\n")]
    return "".join(
        _diff(
            {path: before[path] for path in paths if path in before},
            {path: file for path in paths if (file := changes[path])},
            attributes,
        )
        for paths, attributes in parts
        if paths
    )


def _is_foreign(file: File | None) -> bool:
    return file is not None and file.kind != "link" and file.text is None


def _diff(before: Files, after: Files, attributes: str) -> str:
    with tempfile.TemporaryDirectory() as folder:

        def git(*words: str, stdin: bytes = b"") -> bytes:
            env = {**os.environ, **PLAIN_GIT, "GIT_DIR": folder}
            done = subprocess.run(["git", *words], input=stdin, cwd=folder, env=env, capture_output=True, check=False)
            if done.returncode:
                raise Outage(f"git cannot make a patch: {one_line(done.stderr.decode(errors='replace'))}")
            return done.stdout

        git("init", "--bare", "--quiet", "--template=")
        Path(folder, "info").mkdir()
        Path(folder, "info/attributes").write_text(attributes)
        git("fast-import", "--quiet", stdin=tree_script("before", before) + tree_script("after", after))
        return git("diff-tree", "-p", "--binary", "--no-renames", "before", "after").decode(errors="replace")
