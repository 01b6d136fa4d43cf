"""Packs what a setup command has installed, and finds copies of the repository. It runs in the workspace."""

from __future__ import annotations

import json
import os
import re
import stat
import sys
import zipfile
from collections.abc import Iterable, Iterator

SKIPPED_FOLDERS = {"/proc", "/sys", "/dev", "/run", "/evo2", "/tmp/.evo2"}
DOWNLOADS = ("/var/cache/", "/var/lib/apt/lists/", "/var/log/", "/etc/resolv.conf", "/etc/hosts", "/etc/hostname")
HOME_CACHES = (".cache/pip/", ".cache/uv/", ".cache/go-build/", ".npm/")
BOILERPLATE = re.compile(rb"^(#|//|/?\*|(import|from|use|using|package) |.use strict)|\brequire\(")
CONFIG_FILES = re.compile(
    r"\.(json|toml|ya?ml|cfg|ini|in|xml|mod|sum|gradle|config\.\w+)$|^(setup\.py|Makefile|Dockerfile)$"
)
"""Unrelated projects often have the same config files, so these do not show a copy of the repository."""
SYSTEM_FOLDERS = {"", "/usr", "/usr/local"}
PART_BYTES = 32 << 20


def walk(writable_only: bool = False) -> Iterator[str]:
    folders = ["/"]
    while folders:
        folder = folders.pop()
        try:
            if folder in SKIPPED_FOLDERS or (writable_only and os.statvfs(folder).f_flag & os.ST_RDONLY):
                continue
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.is_symlink() or entry.is_file():
                    yield entry.path
        except OSError:
            continue


def long_lines(path: str) -> set[bytes]:
    """Return a file's long lines, without comments and imports, which unrelated files share."""
    try:
        with open(path, "rb") as file:
            lines = map(bytes.strip, file.read(4 << 20).splitlines())
            return {line for line in lines if len(line) > 12 and not BOILERPLATE.search(line)}
    except OSError:
        return set()


def is_copy(path: str, source: str) -> bool:
    ours, theirs = long_lines(source), long_lines(path)
    return len(ours & theirs) > max(4, min(len(ours), len(theirs)) // 2) or (len(ours) > 1 and ours == theirs)


def copies(paths: Iterable[str], sources: list[str], tracked: list[str]) -> list[str]:
    """Return the files with a source file's name and most of its lines, and their bytecode, package or checkout."""
    by_name: dict[str, list[str]] = {}
    for source in sources:
        if not CONFIG_FILES.search(name := os.path.basename(source)):
            by_name.setdefault(name, []).append(source)
    own, hidden, roots = set(map(os.path.abspath, tracked)), set(), set()
    for path in paths:
        folder, name = os.path.split(path)
        for source in by_name.get(name, []):
            if path in own or os.path.islink(path) or not is_copy(path, source):
                continue
            cache, stem = f"{folder}/__pycache__", os.path.splitext(name)[0]
            compiled = os.listdir(cache) if os.path.isdir(cache) else []
            hidden |= {path, *(f"{cache}/{each}" for each in compiled if each.startswith(f"{stem}."))}
            is_same_folder = os.path.basename(os.path.dirname(source)) == os.path.basename(folder)
            if is_same_folder and os.path.exists(f"{folder}/__init__.py"):
                hidden.add(folder)
            if path.endswith(f"/{source}"):
                roots.add(path[: -len(source) - 1])
    # A whole checkout also has the history and the hidden tests. What was installed into it can stay.
    tops = {".git", *(path.split("/")[0] for path in tracked)}
    for root in roots - SYSTEM_FOLDERS:
        present = {f"{root}/{top}" for top in tops if os.path.lexists(f"{root}/{top}")}
        if f"{root}/.git" in present or 2 * sum(os.path.lexists(f"{root}/{path}") for path in tracked) > len(tracked):
            hidden |= present
    return sorted(path for path in hidden if not any(path.startswith(f"{other}/") for other in hidden))


def installed(since: str, home: str, tracked: set[str]) -> Iterator[str]:
    """Yield the files written after the file `since`, except caches and the repository's own bytecode."""
    began, own_caches = os.stat(since).st_ctime_ns, {f"{os.path.dirname(path)}/__pycache__" for path in tracked}
    skipped = (*DOWNLOADS, *(f"{home}/{cache}" for cache in HOME_CACHES), f"{os.getcwd()}/.git/")
    for path in walk(writable_only=True):
        if path in tracked or path.startswith(skipped) or os.path.dirname(path) in own_caches:
            continue
        is_temporary = path.startswith("/tmp/") and not path.startswith((f"{home}/", f"{os.getcwd()}/"))
        if not is_temporary and os.lstat(path).st_ctime_ns > began:
            yield path


def pack(paths: list[str], to: str) -> int:
    """Write a zip file as TO.0, TO.1 and so on, each small enough to be read out. Return how many."""
    with zipfile.ZipFile(to, "w") as archive:
        for path in paths:
            info, mode = zipfile.ZipInfo(path[1:]), os.lstat(path).st_mode
            info.external_attr = mode << 16
            if stat.S_ISLNK(mode):
                archive.writestr(info, os.readlink(path))
            else:
                with open(path, "rb") as file:
                    archive.writestr(info, file.read(), zipfile.ZIP_DEFLATED, 1)
    starts = range(0, os.path.getsize(to), PART_BYTES)
    with open(to, "r+b") as whole:
        for number, start in reversed(list(enumerate(starts))):
            whole.seek(start)
            with open(f"{to}.{number}", "wb") as part:
                part.write(whole.read())
            whole.truncate(start)
    return len(starts)


def main() -> None:
    """Read a JSON config. If it has `since` and `home`, pack what was installed. Otherwise only list the copies."""
    config = json.load(sys.stdin)
    tracked = config["tracked"]
    if "since" in config:
        paths = sorted(installed(config["since"], config["home"], set(map(os.path.abspath, tracked))))
        found = copies(paths, config["sources"], tracked)
        kept = [path for path in paths if not any(f"{path}/".startswith(f"{copy}/") for copy in found)]
        result = {"copies": found, "parts": pack(kept, f"{config['to']}.zip")}
    else:
        result = {"copies": copies(walk(), config["sources"], tracked), "parts": 0}
    with open(config["to"], "w") as file:
        json.dump(result, file)


if __name__ == "__main__":
    main()
