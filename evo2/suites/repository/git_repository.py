"""Reading commits straight from a repository's object store. Its working tree, hooks and filters are never used."""

import functools
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from evo2.core.errors import BadInput, one_line
from evo2.core.files import File, FileKind, LazyFiles, is_inside

SUBMODULE, ABSENT = "160000", "000000"
KINDS: dict[str, FileKind] = {"100755": "executable", "120000": "link"}


class Blob(NamedTuple):
    mode: str
    sha: str


class SourceRepository:
    def __init__(self, path: Path) -> None:
        try:
            import git
        except ImportError:
            raise BadInput("tasks from a repository need git (on Debian or Ubuntu: apt install git)") from None
        self.path, self._failed, self._lock = path, git.GitCommandError, threading.Lock()
        try:
            self._repo = git.Repo(path, expand_vars=False)
        except (git.NoSuchPathError, git.InvalidGitRepositoryError):
            raise BadInput(f"{path} is not a git repository; give the top folder of a clone") from None
        self.is_shallow = self.git("rev-parse", "--is-shallow-repository").strip() == "true"
        self.blobs = functools.lru_cache(maxsize=16)(self._blobs)

    def git(self, *arguments: str) -> str:
        try:
            output = self._repo.git.execute(
                ["git", *arguments], with_extended_output=False, as_process=False, stdout_as_string=False
            )
        except self._failed as error:
            raise BadInput(f"git cannot read {self.path}: {one_line(error.stderr)}") from None
        return os.fsdecode(output)

    def commit(self, name: str) -> str:
        """The full hash of a commit, branch or tag."""
        try:
            return self._object(f"{name}^{{commit}}")[0]
        except ValueError:
            if not self.git("rev-list", "--all", "-1"):
                raise BadInput(f"{self.path} has no commit yet; commit its source and tests first") from None
            fix = "git fetch --unshallow" if self.is_shallow else "git fetch"
            raise BadInput(f"{self.path} has no commit {one_line(name, 60)}; check it, or run `{fix}` there") from None

    def tree(self, commit: str) -> LazyFiles:
        """Every file of a commit, given by its full hash."""
        blobs = functools.partial(self.blobs, commit)
        return LazyFiles(commit, blobs, lambda path: self.read(blobs()[path]), lambda: self._read_all(blobs()))

    def size(self, commit: str) -> int:
        """The bytes of all its files."""
        sizes = (entry.split()[3] for entry in self.git("ls-tree", "-r", "-l", "-z", commit).split("\0") if entry)
        return sum(int(size) for size in sizes if size.isdecimal())

    def read(self, blob: Blob) -> File:
        try:
            return File(self._object(blob.sha)[1], KINDS.get(blob.mode, "file"))
        except ValueError:
            raise self._lacks(blob) from None

    def changed(self, before: str, after: str) -> dict[str, tuple[Blob | None, Blob | None]]:
        """The old and the new content of each path that differs between two commits."""
        fields = self.git("diff-tree", "-r", "-z", "--no-renames", before, after).split("\0")
        changes = {}
        for header, path in zip(fields[0::2], fields[1::2], strict=False):
            words = header.removeprefix(":").split()
            old, new = (None if words[at] in (ABSENT, SUBMODULE) else Blob(words[at], words[at + 2]) for at in (0, 1))
            if (old or new) and _is_safe(path):
                changes[path] = (old, new)
        return changes

    def _read_all(self, blobs: dict[str, Blob]) -> Iterator[tuple[str, File]]:
        """Through a process of its own, so that sandboxes do not wait for one another or for each file in turn."""
        with tempfile.TemporaryFile() as names:
            names.write("".join(f"{blob.sha}\n" for blob in blobs.values()).encode())
            names.seek(0)
            command = ["git", f"--git-dir={self._repo.git_dir}", "cat-file", "--batch", "--buffer"]
            with subprocess.Popen(command, stdin=names, stdout=subprocess.PIPE, start_new_session=True) as process:
                assert process.stdout
                for path, blob in blobs.items():
                    header = process.stdout.readline().split()
                    size = int(header[2]) if len(header) == 3 else 0
                    data = process.stdout.read(size)
                    if len(header) != 3 or process.stdout.read(1) != b"\n":
                        raise self._lacks(blob)
                    yield path, File(data, KINDS.get(blob.mode, "file"))

    def _lacks(self, blob: Blob) -> BadInput:
        return BadInput(f"{self.path} lacks the object {blob.sha}; clone it again, with no --filter")

    def _blobs(self, commit: str) -> dict[str, Blob]:
        blobs = {}
        for entry in filter(None, self.git("ls-tree", "-r", "-z", "--full-tree", commit).split("\0")):
            header, _, path = entry.partition("\t")
            mode, _, sha = header.split()
            if mode != SUBMODULE and _is_safe(path):
                blobs[path] = Blob(mode, sha)
        return blobs

    def _object(self, name: str) -> tuple[str, bytes]:
        # All threads share one `git cat-file` process.
        with self._lock:
            sha, _, _, data = self._repo.git.get_object_data(name)
        return os.fsdecode(sha), data


def _is_safe(path: str) -> bool:
    return is_inside(path) and ".git" not in path.split("/")
