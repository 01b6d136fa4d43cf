"""A git repository of the user's. Only objects and one branch are written: never the index or a working tree."""

import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from evo2.core.errors import BadInput, one_line
from evo2.core.files import Changes, File
from evo2.core.git import MODES, Git
from evo2.core.text import Json


class UserRepository(Git):
    @classmethod
    def containing(cls, folder: Path) -> "UserRepository":
        if not folder.is_dir():
            raise BadInput(f"the folder {folder} does not exist; check the path")
        found = cls(folder).run("rev-parse", "--show-toplevel")
        if found.returncode:
            error = one_line(found.stderr.decode(errors="replace"), 200)
            raise BadInput(f"{folder} is not in a git repository ({error}); make one with `git init`, and commit")
        return cls(Path(os.fsdecode(found.stdout.removesuffix(b"\n"))).resolve())

    def files(self, commit: str, folder: str, wanted: Callable[[str], bool], max_bytes: int) -> dict[str, File]:
        blobs = {path: blob for path, blob in self.blobs(commit, folder).items() if wanted(path)}
        if self.size(blobs.values()) > max_bytes:
            raise BadInput(f"{self.root / folder} is over the limit of {max_bytes >> 20} MB; keep only the agent there")
        return dict(zip(blobs, self.read(blobs.values()), strict=True))

    def commit(self, parent: str, folder: str, changes: Changes, message: str) -> str:
        """Make a commit that no branch holds yet, and return its hash."""
        lines = []
        for path, file in sorted(changes.items(), key=lambda item: item[1] is not None):
            blob = file and self.output("hash-object", "-w", "--stdin", "--no-filters", stdin=file.data).strip()
            mode = MODES[file.kind] if file else 0
            lines.append(b"%o %s\t%s\0" % (mode, blob or b"0" * len(parent), os.fsencode(folder + path)))
        with tempfile.TemporaryDirectory() as scratch:
            env: Json = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_AUTHOR_NAME": "Evo2", "GIT_AUTHOR_EMAIL": ""}
            if self.run("var", "GIT_COMMITTER_IDENT").returncode:
                env |= {"GIT_COMMITTER_NAME": "Evo2", "GIT_COMMITTER_EMAIL": ""}
            self.output("read-tree", parent, **env)
            self.output("update-index", "-z", "--index-info", stdin=b"".join(lines), **env)
            tree = self.output("write-tree", **env).decode().strip()
            text = message.replace("\0", "").encode(errors="replace")
            return self.output("commit-tree", tree, "-p", parent, stdin=text, **env).decode().strip()

    def move(self, branch: str, commit: str, expected: str, why: str) -> None:
        """Move a branch atomically, and only if it is at the `expected` commit, which is "" for a new branch."""
        self.output("update-ref", "-m", f"evo2: {why}", f"refs/heads/{branch}", commit, expected)

    def checkouts(self, branch: str) -> list["UserRepository"]:
        """Return the working trees that have the branch checked out."""
        blocks = os.fsdecode(self.output("worktree", "list", "--porcelain")).split("\n\n")
        holders = [lines for block in blocks if f"branch refs/heads/{branch}" in (lines := block.split("\n"))]
        folders = (Path(lines[0].removeprefix("worktree ")) for lines in holders)
        return [UserRepository(folder) for folder in folders if folder.is_dir()]

    def uncommitted(self, folder: str) -> list[str]:
        """Return the changed and untracked paths in a folder, relative to it."""
        words = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules")
        return [line[3:].removeprefix(folder) for line in self.fields(*words, "--", f":(literal){folder or '.'}")]

    def ignored(self, paths: Iterable[str]) -> set[str]:
        asked = b"".join(os.fsencode(f"./{path}") + b"\0" for path in paths)
        found = self.run("check-ignore", "-z", "--stdin", stdin=asked).stdout
        return {os.fsdecode(path).removeprefix("./") for path in found.split(b"\0") if path}
