"""Reading commits straight from a repository's object store. Its working tree, hooks and filters are never used."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from evo2.core.errors import BadInput, one_line
from evo2.core.files import File, LazyFiles, is_inside
from evo2.core.git import KINDS, Blob, Git

SUBMODULE, ABSENT = "160000", "000000"


class SourceRepository:
    def __init__(self, path: Path) -> None:
        self.path, self._git = path, Git(path, GIT_CEILING_DIRECTORIES=str(path.resolve().parent))
        if not path.is_dir() or (found := self._git.run("rev-parse", "--is-shallow-repository")).returncode:
            raise BadInput(f"{path} is not a git repository; give the top folder of a clone")
        self.is_shallow = found.stdout.strip() == b"true"
        self.blobs = functools.lru_cache(maxsize=16)(self._blobs)
        self.commit = functools.cache(self._commit)

    def git(self, *arguments: str) -> str:
        return os.fsdecode(self._git.output(*arguments)).removesuffix("\n")

    def tree(self, commit: str) -> LazyFiles:
        """Every file of a commit, given by its full hash."""
        blobs = functools.partial(self.blobs, commit)

        def read_all() -> Iterator[tuple[str, File]]:
            return zip(blobs(), self._git.read(blobs().values()), strict=True)

        return LazyFiles(commit, blobs, lambda path: self.read(blobs()[path]), read_all)

    def size(self, commit: str) -> int:
        """The bytes of all its files."""
        return self._git.size(self.blobs(commit).values())

    def read(self, blob: Blob) -> File:
        (file,) = self._git.read([blob])
        return file

    def changed(self, before: str, after: str) -> dict[str, tuple[Blob | None, Blob | None]]:
        """The old and the new content of each path that differs between two commits."""
        fields, changes = self._git.fields("diff-tree", "-r", "-z", "--no-renames", before, after), {}
        for header, path in zip(fields[0::2], fields[1::2], strict=True):
            old_mode, new_mode, old_sha, new_sha, _ = header.removeprefix(":").split()
            old, new = _blob(old_mode, old_sha), _blob(new_mode, new_sha)
            if (old or new) and _is_safe(path):
                changes[path] = (old, new)
        return changes

    def _commit(self, name: str) -> str:
        """The full hash of a commit, branch or tag."""
        if found := self._git.resolve(name):
            return found
        if not self.git("rev-list", "--all", "-1"):
            raise BadInput(f"{self.path} has no commit yet; commit its source and tests first")
        fix = "git fetch --unshallow" if self.is_shallow else "git fetch"
        raise BadInput(f"{self.path} has no commit {one_line(name, 60)}; check it, or run `{fix}` there")

    def _blobs(self, commit: str) -> dict[str, Blob]:
        return {path: blob for path, blob in self._git.blobs(commit).items() if _is_safe(path)}


def _blob(mode: str, sha: str) -> Blob | None:
    return None if mode in (ABSENT, SUBMODULE) else Blob(KINDS.get(int(mode, 8), "file"), sha)


def _is_safe(path: str) -> bool:
    return is_inside(path) and ".git" not in path.split("/")
