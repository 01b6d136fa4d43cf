"""Asking git about a folder of the user's, with the user's own settings."""

import os
import subprocess
import tempfile
from pathlib import Path

from evo2.core.errors import BadInput, one_line
from evo2.core.git import Git


def ask_git(folder: Path, *arguments: str) -> "subprocess.CompletedProcess[bytes]":
    """For commands that only read. The folder may be another user's."""
    return Git(folder).run("-c", "safe.directory=*", *arguments)


def ignored_paths(folder: Path) -> set[Path]:
    """The untracked files and folders in it that git ignores. It does not look inside a nested repository.

    A folder that is in no repository, or that its repository ignores whole, counts as a new repository of its own.
    """
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    if ask_git(folder, "check-ignore", "--quiet", ".").returncode == 1:
        found = ask_git(folder, *listing)
    else:
        with tempfile.TemporaryDirectory() as empty:
            ask_git(folder, "init", "--bare", "--template=", empty)
            found = ask_git(folder, f"--git-dir={empty}", "--work-tree=.", *listing)
    if found.returncode:
        raise BadInput(f"git cannot list what it ignores in {folder}: {one_line(os.fsdecode(found.stderr))}")
    return {folder / os.fsdecode(name) for name in found.stdout.split(b"\0") if name}
