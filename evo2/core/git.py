"""The one way to run git. Files pass through it byte for byte, with no working tree in between."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple, Self

from evo2.core.errors import BadInput, one_line
from evo2.core.files import FIXED_TIME, File, FileKind, Files

MODES: dict[FileKind, int] = {"file": 0o100644, "executable": 0o100755, "link": 0o120000}
KINDS = {mode: kind for kind, mode in MODES.items()}
NO_PROGRAMS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", "-c", "core.splitIndex=false")
"""A repository's settings can name programs. None of them may run."""
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")
"""When a git hook calls Evo2, these point at the hook's own repository."""


class Blob(NamedTuple):
    kind: FileKind
    sha: str


class Git:
    """Runs git in the folder `root`, with the user's own settings and these variables."""

    def __init__(self, root: Path, **variables: str) -> None:
        if not shutil.which("git"):
            raise BadInput("git is not installed; install it (on Debian or Ubuntu: apt install git)")
        self.root, self._variables = root, variables

    @classmethod
    def bare(cls, root: Path) -> Self:
        """Git in a bare repository or scratch folder of Evo2's, where no setting of the user's may change a result."""
        return cls(root, GIT_DIR=str(root.absolute()), GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")

    def run(self, *arguments: str, stdin: bytes = b"", **variables: str) -> "subprocess.CompletedProcess[bytes]":
        with self._start(arguments, subprocess.PIPE, variables) as process:
            output, errors = process.communicate(stdin)
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def output(self, *arguments: str, stdin: bytes = b"", **variables: str) -> bytes:
        """Run git and return its standard output. Raises BadInput if it fails."""
        done = self.run(*arguments, stdin=stdin, **variables)
        if done.returncode:
            raise BadInput(f"git fails in {self.root}: {one_line(done.stderr.decode(errors='replace'), 400)}")
        return done.stdout

    def fields(self, *arguments: str) -> list[str]:
        """Run a command that is given `-z`, and return the fields of its output."""
        return [os.fsdecode(field) for field in self.output(*arguments).split(b"\0") if field]

    def resolve(self, name: str) -> str | None:
        """The hash of a commit, branch or tag, or None if there is none of that name."""
        found = self.run("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")
        return found.stdout.decode().strip() or None

    def blobs(self, commit: str, folder: str = "") -> dict[str, Blob]:
        """A commit's files under a folder, which is "" or ends in a slash, by their paths from there."""
        found = {}
        for line in self.fields("ls-tree", "-rz", "--full-tree", commit, *[f":(literal){folder}"] * bool(folder)):
            facts, _, path = line.partition("\t")
            mode, kind, sha = facts.split()
            if kind == "blob":
                found[sys.intern(path.removeprefix(folder))] = Blob(KINDS.get(int(mode, 8), "file"), sha)
        return found

    def size(self, blobs: Iterable[Blob]) -> int:
        names = "".join(f"{blob.sha}\n" for blob in blobs).encode()
        sizes = self.output("cat-file", "--batch-check=%(objectsize)", stdin=names).split()
        return sum(int(size) for size in sizes if size.isdigit())

    def read(self, blobs: Collection[Blob]) -> Iterator[File]:
        """Yield the blobs' contents in order, one at a time, so that a large tree is never in memory whole."""
        with tempfile.TemporaryFile() as names:
            names.write("".join(f"{blob.sha}\n" for blob in blobs).encode())
            names.seek(0)
            with self._start(("cat-file", "--batch", "--buffer"), names, {}, subprocess.DEVNULL) as process:
                assert process.stdout
                for blob in blobs:
                    header = process.stdout.readline().split()
                    data = process.stdout.read(int(header[2]) + 1) if len(header) == 3 else b""
                    if not data or len(data) <= int(header[2]):
                        raise BadInput(
                            f"{self.root} lacks the object {blob.sha}; restore it, or clone with no --filter"
                        )
                    yield File(data[:-1], blob.kind)

    def _start(
        self,
        arguments: Sequence[str],
        stdin: int | IO[bytes],
        variables: Mapping[str, str],
        errors: int = subprocess.PIPE,
    ) -> "subprocess.Popen[bytes]":
        env = {name: value for name, value in os.environ.items() if name not in HOOK_VARIABLES}
        return subprocess.Popen(
            ["git", *NO_PROGRAMS, *arguments],
            cwd=self.root,
            env={**env, "GIT_OPTIONAL_LOCKS": "0", **self._variables, **variables},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,  # Ctrl-C must not reach git, or its failure would look like a damaged repository.
        )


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
