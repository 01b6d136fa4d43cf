"""Writes the host's files into the workspace, and reads back what has changed.

A task's servers keep running meanwhile, so any path may appear or vanish between two system calls.
"""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress

IGNORED_FOLDERS = {"__pycache__", ".git", ".pytest_cache"}
MOUNT_POINTS = {"./proc", "./sys", "./dev", "./evo2", "./tmp"}
NEW_FILE_PENALTY = 100

_baseline: dict[str, tuple[int, ...]] = {}
_last_scan = _baseline
_root = os.getcwd()


def enter(root: str | None) -> None:
    """Change to the workspace. Do this for every message, since a command may have removed or recreated it."""
    global _root
    _root = root or _root
    os.makedirs(_root, exist_ok=True)
    _restore_access(_root)
    os.chdir(_root)


def put(entries: list[tuple[str, str, int]], body: bytes, time: int) -> None:
    """Write the entries, each a path, a kind and a size. A file or link in the way is removed, never followed."""
    offset = 0
    for path, kind, size in entries:
        data = body[offset : offset + size]
        offset += size
        if kind != "deleted":
            _make_folder(os.path.dirname(path), follow=os.path.isabs(path))
        _remove(path)
        if kind == "deleted":
            continue
        if kind == "link":
            os.symlink(data, os.fsencode(path))
        else:
            with open(path, "wb") as file:
                file.write(data)
            os.chmod(path, 0o755 if kind == "executable" else 0o644)
        _set_times(path, time)
    _set_times(_root, time)


def read(path: str, limit: int) -> bytes | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except OSError:
        return None


def set_baseline() -> None:
    global _baseline, _last_scan
    _baseline = _last_scan = _scan()


def is_new(path: str) -> bool:
    return path not in _baseline


def touched() -> list[str]:
    """Return the paths that were written or deleted since the previous call, or else since `set_baseline`."""
    global _last_scan
    before, _last_scan = _last_scan, _scan()
    return [path for path in before.keys() | _last_scan.keys() if before.get(path) != _last_scan.get(path)]


def changes(*limits: int) -> tuple[list[tuple[str, str, int]], bytes, list[str]]:
    now = _scan()
    entries, body, left_out = export(
        [path for path, signature in now.items() if _baseline.get(path) != signature], *limits
    )
    return [(path, "deleted", 0) for path in sorted(_baseline.keys() - now.keys())] + entries, body, left_out


def export(
    paths: list[str], file_limit: int, total_limit: int, count_limit: int
) -> tuple[list[tuple[str, str, int]], bytes, list[str]]:
    """Return the entries for these paths, their joined contents, and the paths that did not fit the limits.

    Files that use the least of their fair share of the limits go first, so build output cannot crowd out an answer.
    """
    found = {path: info for path in paths if (info := _stat_exportable(path))}
    divisors, min_size = _share_divisors(list(found)), total_limit // max(1, count_limit)

    def cost(path: str) -> tuple[int, str]:
        return divisors[path] * max(min_size, found[path].st_size) * (NEW_FILE_PENALTY if is_new(path) else 1), path

    entries: list[tuple[str, str, int]] = []
    body, left_out = bytearray(), []
    for path in sorted(found, key=cost):
        size, mode = found[path].st_size, found[path].st_mode
        if size > min(file_limit, total_limit - len(body)) or len(entries) >= count_limit:
            left_out.append(path)
            continue
        with suppress(FileNotFoundError):
            if stat.S_ISLNK(mode):
                kind, data = "link", os.fsencode(os.readlink(path))
            else:
                if not os.access(path, os.R_OK):
                    os.chmod(path, mode | 0o400)
                kind, data = "executable" if mode & 0o100 else "file", read(path, size) or b""
            entries.append((path, kind, len(data)))
            body += data
    return entries, bytes(body), left_out[:100]


def _share_divisors(paths: list[str]) -> dict[str, int]:
    """Return a number N for each path, whose fair share of the limits is then 1/N.

    A folder's share is split evenly among its subfolders and its file extensions, and an extension's among its files.
    """
    children: dict[str, set[str]] = {}
    ancestors = {}
    for path in paths:
        folders = [path[: index + 1] for index, letter in enumerate(path) if letter == "/"]
        ancestors[path] = ["", *folders, f"{os.path.dirname(path)}//{os.path.splitext(path)[1]}"]
        for index, parent in enumerate(ancestors[path], 1):
            children.setdefault(parent, set()).add(ancestors[path][index] if index < len(folders) + 2 else path)
    divisors = dict.fromkeys(paths, 1)
    for path in paths:
        for parent in ancestors[path]:
            divisors[path] *= len(children[parent])
    return divisors


def _stat_exportable(path: str) -> os.stat_result | None:
    """Return the status of a file or a link, unless one of its parent folders is a link."""
    folder = os.path.dirname(path) or "."
    with suppress(OSError):
        info = os.lstat(path)
        is_direct = os.path.realpath(folder) == os.path.abspath(folder)
        if is_direct and (stat.S_ISLNK(info.st_mode) or stat.S_ISREG(info.st_mode)):
            return info
    return None


def _scan() -> dict[str, tuple[int, ...]]:
    found: dict[str, tuple[int, ...]] = {}
    folders = ["."]
    while folders:
        folder = folders.pop()
        try:
            _restore_access(folder)
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=False):
                    if entry.name not in IGNORED_FOLDERS and not (_root == "/" and entry.path in MOUNT_POINTS):
                        folders.append(entry.path)
                elif entry.is_symlink() or entry.is_file():
                    with suppress(FileNotFoundError):
                        info = entry.stat(follow_symlinks=False)
                        found[entry.path[2:]] = (info.st_size, info.st_mode, info.st_mtime_ns, info.st_ctime_ns)
        except OSError:
            continue
    return found


def _restore_access(folder: str) -> None:
    """A command may have removed a folder's permissions, and the guest has no more rights than the command."""
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK) and not os.statvfs(folder).f_flag & os.ST_RDONLY:
        os.chmod(folder, os.stat(folder).st_mode | 0o700)


def _set_times(path: str, time: int) -> None:
    """Set the times of the path and of every folder above it, since `ls -la` shows those too."""
    try:
        os.utime(path, (time, time), follow_symlinks=False)
    except OSError:
        return
    if os.path.dirname(path) not in ("", path):
        _set_times(os.path.dirname(path), time)


def _make_folder(path: str, follow: bool) -> None:
    if path in ("", "/"):
        return
    _make_folder(os.path.dirname(path), follow)
    if not os.path.isdir(path) or (os.path.islink(path) and not follow):
        _remove(path)
        os.makedirs(path, exist_ok=True)
    _restore_access(path)


def _remove(path: str) -> None:
    """Delete what is there now. What a server writes meanwhile stays, as it would if it came a moment later."""
    try:
        if os.path.isdir(path) and not os.path.islink(path):
            _restore_access(path)
            for name in os.listdir(path):
                _remove(os.path.join(path, name))
            os.rmdir(path)
        elif os.path.lexists(path):
            os.unlink(path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
            raise
