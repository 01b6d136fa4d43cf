"""Working on files that belong to a sandbox's root, who is this user, or `nobody` if this user is root."""

import os
import subprocess
from pathlib import Path

from evo2.core.errors import Outage
from evo2.sandboxes.base import DEFAULT_PATH
from evo2.sandboxes.host_folders import AS_NOBODY, NOBODY

ENV = {"PATH": DEFAULT_PATH}


def is_host_root() -> bool:
    """Return whether we are root. Its sandboxes run as `nobody`, as even a powerless root may write to /proc/sys."""
    return os.geteuid() == 0


def as_sandbox_root() -> list[str]:
    """Return a command that runs its arguments as the root of a new user namespace."""
    return [*(["setpriv", *AS_NOBODY] if is_host_root() else []), "unshare", "--map-root-user"]


def hand_over(folder: Path) -> None:
    """Give a tree to the sandboxes' root. Raises OSError."""
    if is_host_root() and _run("chown", "-hR", f"{NOBODY}:{NOBODY}", folder).returncode:
        raise OSError(f"cannot give {folder} to the user nobody")


def remove_tree(folder: Path) -> bool:
    """Remove a tree whatever its modes and depth, and return whether it is gone."""
    if subprocess.run(["rm", "-rf", folder], capture_output=True, env=ENV, start_new_session=True).returncode:
        _run("rm", "-rf", folder)
    return not folder.exists()


def tree_size(folder: Path) -> int:
    """Return the bytes of disk that a tree takes, whatever its modes."""
    size = _run("du", "-sxk", folder).stdout.partition(b"\t")[0]
    return int(size) << 10 if size.isdigit() else 0


def count_files(folder: Path) -> int:
    """Return how many files and folders a tree has, whatever its modes."""
    count = _run("du", "-sx", "--inodes", folder).stdout.partition(b"\t")[0]
    if not count.isdigit() and folder.exists():
        raise Outage(f"du cannot count the files of {folder}")
    return int(count or 0)


def _run(*command: str | Path) -> "subprocess.CompletedProcess[bytes]":
    prefix = [] if is_host_root() else as_sandbox_root()
    return subprocess.run([*prefix, *command], capture_output=True, env=ENV, start_new_session=True)
