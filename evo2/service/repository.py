"""A git repository of the user's. Only objects and one branch are written: never the index or a working tree."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from evo2.core.errors import BadInput, one_line
from evo2.core.files import Changes, File, FileKind
from evo2.core.git import MODES

QUIET = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", "-c", "core.splitIndex=false")
"""No program of the repository's runs."""
ELSEWHERE = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")
"""A hook that calls us has these set, for its own repository."""
KINDS = {mode: kind for kind, mode in MODES.items()}


class UserRepository:
    def __init__(self, root: Path, *, is_bare: bool = False) -> None:
        self.root, self._env = root, {"GIT_DIR": str(root)} if is_bare else {}

    @classmethod
    def around(cls, folder: Path) -> "UserRepository":
        if not shutil.which("git"):
            raise BadInput("git is not installed; install it (on Debian or Ubuntu: apt install git)")
        if not folder.is_dir():
            raise BadInput(f"the folder {folder} does not exist; check the path")
        found = cls(folder).run("rev-parse", "--show-toplevel")
        if found.returncode:
            said = one_line(found.stderr.decode(errors="replace"), 200)
            raise BadInput(f"{folder} is not in a git repository ({said}); make one with `git init`, and commit")
        return cls(Path(os.fsdecode(found.stdout.removesuffix(b"\n"))).resolve())

    def run(
        self, *words: str, stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> "subprocess.CompletedProcess[bytes]":
        ours = {key: value for key, value in os.environ.items() if key not in ELSEWHERE}
        ours |= {"GIT_OPTIONAL_LOCKS": "0", **self._env, **(env or {})}
        return subprocess.run(["git", *QUIET, *words], input=stdin, cwd=self.root, env=ours, capture_output=True)

    def git(self, *words: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        done = self.run(*words, stdin=stdin, env=env)
        if done.returncode:
            raise BadInput(f"git fails in {self.root}: {one_line(done.stderr.decode(errors='replace'), 400)}")
        return done.stdout

    def paths(self, *words: str) -> list[str]:
        return [os.fsdecode(path) for path in self.git(*words).split(b"\0") if path]

    def resolve(self, name: str) -> str | None:
        found = self.run("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")
        return found.stdout.decode().strip() or None

    def listing(self, commit: str, folder: str, wanted: Callable[[str], bool]) -> list[tuple[str, FileKind, str, int]]:
        """The path, kind, blob and size of each file under a folder, which is "" or ends in a slash. No submodule."""
        listed = []
        for line in self.paths("ls-tree", "-rzl", "--full-tree", commit, *[f":(literal){folder}"] * bool(folder)):
            facts, _, path = line.partition("\t")
            mode, kind, blob, size = facts.split()
            if kind == "blob" and wanted(path := path.removeprefix(folder)):
                listed.append((path, KINDS.get(int(mode, 8), "file"), blob, int(size)))
        return listed

    def read(self, commit: str, folder: str, wanted: Callable[[str], bool], max_bytes: int) -> dict[str, File]:
        listed = self.listing(commit, folder, wanted)
        if sum(size for *_, size in listed) > max_bytes:
            raise BadInput(f"{self.root / folder} is over the limit of {max_bytes >> 20} MB; keep only the agent there")
        data = self.git("cat-file", "--batch", stdin="".join(f"{blob}\n" for _, _, blob, _ in listed).encode())
        files, at = {}, 0
        for path, file_kind, _, length in listed:
            at = data.index(b"\n", at) + 1 + length + 1
            files[path] = File(data[at - 1 - length : at - 1], file_kind)
        return files

    def commit(self, parent: str, folder: str, changes: Changes, message: str) -> str:
        """A commit that no branch holds yet."""
        lines = []
        for path, file in sorted(changes.items(), key=lambda item: item[1] is not None):
            blob = file and self.git("hash-object", "-w", "--stdin", "--no-filters", stdin=file.data).strip()
            mode = MODES[file.kind] if file else 0
            lines.append(b"%o %s\t%s\0" % (mode, blob or b"0" * len(parent), os.fsencode(folder + path)))
        with tempfile.TemporaryDirectory() as scratch:
            env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_AUTHOR_NAME": "Evo2", "GIT_AUTHOR_EMAIL": ""}
            if self.run("var", "GIT_COMMITTER_IDENT").returncode:
                env |= {"GIT_COMMITTER_NAME": "Evo2", "GIT_COMMITTER_EMAIL": ""}
            self.git("read-tree", parent, env=env)
            self.git("update-index", "-z", "--index-info", stdin=b"".join(lines), env=env)
            tree = self.git("write-tree", env=env).decode().strip()
            text = message.replace("\0", "").encode(errors="replace")
            return self.git("commit-tree", tree, "-p", parent, stdin=text, env=env).decode().strip()

    def move(self, branch: str, commit: str, expected: str, why: str) -> None:
        """At one stroke, and only if the branch is where it is `expected`: "" for a new one."""
        self.git("update-ref", "-m", f"evo2: {why}", f"refs/heads/{branch}", commit, expected)

    def checkouts(self, branch: str) -> list["UserRepository"]:
        """The working trees that have the branch checked out."""
        blocks = os.fsdecode(self.git("worktree", "list", "--porcelain")).split("\n\n")
        holders = [lines for block in blocks if f"branch refs/heads/{branch}" in (lines := block.split("\n"))]
        folders = (Path(lines[0].removeprefix("worktree ")) for lines in holders)
        return [UserRepository(folder) for folder in folders if folder.is_dir()]

    def uncommitted(self, folder: str) -> list[str]:
        """Paths from the folder."""
        words = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules")
        return [line[3:].removeprefix(folder) for line in self.paths(*words, "--", f":(literal){folder or '.'}")]

    def ignored(self, paths: Iterable[str]) -> set[str]:
        asked = b"".join(os.fsencode(f"./{path}") + b"\0" for path in paths)
        found = self.run("check-ignore", "-z", "--stdin", stdin=asked).stdout
        return {os.fsdecode(path).removeprefix("./") for path in found.split(b"\0") if path}
