"""harnesses.git: a commit and a branch for each variant."""

import re
import threading
import weakref
from pathlib import Path

from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.files import File
from evo2.core.git import Blob, Git, tree_script
from evo2.core.harness import Harness
from evo2.core.records import SEED


class HarnessRepo:
    def __init__(self, path: Path, *, writable: bool) -> None:
        self._git = Git.bare(path)
        if writable:
            # We are the only writer, so a lock file can only be left from a kill.
            for stale in [*path.glob("*.lock"), *path.glob("refs/**/*.lock")]:
                stale.unlink()
            path.mkdir(exist_ok=True)
            self._write("init", "--bare", "--quiet", "--template=", f"--initial-branch={SEED}")
        if not (path / "HEAD").is_file():
            raise BadInput(f"{path} is missing or damaged; copy a run folder whole")
        self._lock = threading.Lock()
        self._loaded: weakref.WeakValueDictionary[Blob, File] = weakref.WeakValueDictionary()
        """This lets loaded variants share the files that they have in common."""

    def commit(self, harness: Harness, branch: str, parent: str | None, message: str) -> str:
        with self._lock:
            self._write("fast-import", "--quiet", "--force", stdin=tree_script(branch, harness.files, parent, message))
            return self._write("rev-parse", f"refs/heads/{branch}").decode().strip()

    def load(self, commit: str) -> Harness:
        blobs = self._git.blobs(self._checked(commit))
        with self._lock:
            files = {blob: file for blob in blobs.values() if (file := self._loaded.get(blob))}
            missing = set(blobs.values()) - files.keys()
            files.update(zip(missing, self._git.read(missing), strict=True))
            self._loaded.update(files)
        return Harness.from_files({path: files[blob] for path, blob in blobs.items()})

    def patch(self, before: str, after: str) -> bytes:
        return self._git.output("diff-tree", "-p", "--binary", "--no-renames", *map(self._checked, (before, after)))

    def _checked(self, commit: str) -> str:
        """Refuse anything but a hash. A run folder may come from anyone, and git could take text for an option."""
        if not re.fullmatch(r"[0-9a-f]{40,64}", commit):
            raise BadInput(f"the run of {self._git.root} is damaged: '{one_line(commit, 60)}' is not a commit")
        return commit

    def _write(self, *arguments: str, stdin: bytes = b"") -> bytes:
        try:
            return self._git.output(*arguments, stdin=stdin)
        except BadInput as error:
            raise Outage(f"cannot store a variant: {error}") from None
