"""Reading commits straight from a repository's object store. Its working tree, hooks and filters are never used."""

import functools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from evo2.core.errors import BadInput, one_line
from evo2.core.files import File, LazyFiles, is_inside
from evo2.core.git import KINDS, Blob, Git

SUBMODULE, ABSENT = "160000", "000000"

BlobChanges = Mapping[str, tuple[Blob | None, Blob | None]]


class SourceRepository:
    def __init__(self, path: Path) -> None:
        self.path, self._git = path, Git(path, GIT_CEILING_DIRECTORIES=str(path.resolve().parent))
        if not path.is_dir() or (found := self._git.run("rev-parse", "--is-shallow-repository")).returncode:
            raise BadInput(f"{path} is not a git repository; give the top folder of a clone")
        self.is_shallow = found.stdout.strip() == b"true"
        self.blobs = functools.lru_cache(maxsize=16)(self._blobs)
        self.commit = functools.cache(self._commit)
        self.read_cached = functools.cache(self.read)
        """For a source file that many tasks refer to."""
        # A task file names hundreds of commits by hash. One listing saves starting git to resolve each.
        self._recent = set(self._git.run("rev-list", "--all", "--max-count=10000").stdout.decode().split())

    def git(self, *arguments: str) -> str:
        return os.fsdecode(self._git.output(*arguments)).removesuffix("\n")

    def tree(self, commit: str, only: Mapping[str, Blob] | None = None) -> LazyFiles:
        """Return the files of the commit with this full hash, or `only` some of them. None is read yet."""

        def blobs() -> Mapping[str, Blob]:
            return self.blobs(commit) if only is None else only

        return LazyFiles(commit, blobs, lambda path: self.read(blobs()[path]), lambda: self.read_files(blobs()))

    def size(self, commit: str) -> int:
        """Return the total size of a commit's files, in bytes."""
        return self._git.size(self.blobs(commit).values())

    def read(self, blob: Blob) -> File:
        """Read one file. Each call starts git, so read several with `read_files` or `read_versions`."""
        (file,) = self._git.read([blob])
        return file

    def read_files(self, blobs: Mapping[str, Blob]) -> Iterator[tuple[str, File]]:
        return zip(blobs, self._git.read(blobs.values()), strict=True)

    def read_versions(self, changed: BlobChanges) -> Iterator[tuple[str, File | None, File | None]]:
        """Yield each path with its old and its new content."""
        files = self._git.read([blob for pair in changed.values() for blob in pair if blob])
        return ((path, old and next(files), new and next(files)) for path, (old, new) in changed.items())

    def changed(self, before: str, after: str) -> BlobChanges:
        """Return the old and the new blob of each path that differs between two commits."""
        fields, changes = self._git.fields("diff-tree", "-r", "-z", "--no-renames", before, after), {}
        for header, path in zip(fields[0::2], fields[1::2], strict=True):
            old_mode, new_mode, old_sha, new_sha, _ = header.removeprefix(":").split()
            old, new = _blob(old_mode, old_sha), _blob(new_mode, new_sha)
            if (old or new) and _is_safe(path):
                changes[path] = (old, new)
        return changes

    def _commit(self, name: str) -> str:
        """Return the full hash of a commit, branch or tag. Raises BadInput if there is none."""
        if found := (name if name in self._recent else self._git.resolve(name)):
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
