"""The host's folders that a daemonless backend mounts: copies of harnesses, and stores of dependencies."""

import os
import shutil
import tempfile
import threading
from pathlib import Path

from evo2.core.files import FIXED_TIME, write_files
from evo2.core.harness import Harness
from evo2.core.paths import cache_dir
from evo2.sandboxes.harness_mounts import HarnessMounts

NOBODY = 65534
AS_NOBODY = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
"""The options of `setpriv` with which root runs its sandboxes as `nobody`."""


class HarnessFolders(HarnessMounts):
    """Copies of harnesses in a scratch folder. Call `hold` before `folder`."""

    def __init__(self, scratch: Path) -> None:
        super().__init__(self._delete)
        self._scratch, self._writing = scratch, threading.Lock()
        self._folders: dict[str, Path] = {}

    def folder(self, harness: Harness) -> Path:
        """Return the harness's copy, whose modes and times are always the same."""
        with self._writing:
            if harness.digest not in self._folders:
                root = Path(tempfile.mkdtemp(dir=self._scratch))
                write_files(harness.files, root)
                fix_folder(root)
                self._folders[harness.digest] = root
            return self._folders[harness.digest]

    def _delete(self, digest: str) -> None:
        if root := self._folders.pop(digest, None):
            shutil.rmtree(root, ignore_errors=True)


def fix_folder(root: Path) -> None:
    """Give a tree the same folder modes and file times, whatever the umask and the clock are."""
    for path in [root, *root.rglob("*")]:
        if path.is_dir() and not path.is_symlink():
            path.chmod(0o755)
        os.utime(path, (FIXED_TIME, FIXED_TIME), follow_symlinks=False)


def dependency_folder(name: str, *, for_nobody: bool) -> Path:
    """Create and return the store of that name in the cache."""
    folder = cache_dir() / name
    folder.mkdir(exist_ok=True)
    if for_nobody:
        os.chown(folder, NOBODY, NOBODY)
    return folder
