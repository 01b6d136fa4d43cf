"""Which containers and scratch folders belong to a live campaign.

Each campaign holds a lock in a folder of its own while it lives. The kernel frees the lock however the process ends,
so a free lock marks leftovers that are safe to remove, and a held one protects a neighbour.
"""

import contextlib
import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

from evo2.core.locks import is_locked, lock_file
from evo2.core.paths import cache_dir


def is_any_live() -> bool:
    return any(map(is_locked, cache_dir().glob("owners/*/*/lock")))


class ResourceOwner:
    def __init__(self, engine: str, remove: Callable[[str], bool] = lambda owner: True) -> None:
        """Remove what dead campaigns left on this engine, and register as a live one.

        `remove` frees what the engine holds for an owner's id. If it returns False, a later start tries again.
        """
        self.id = uuid.uuid4().hex
        self._remove = remove
        owners = cache_dir() / "owners" / engine
        owners.mkdir(parents=True, exist_ok=True)
        self.folder = owners / self.id
        with lock_file(owners / "lock"):
            for folder in owners.iterdir():
                if folder.is_dir():
                    self._remove_if_dead(folder)
            self.folder.mkdir(mode=0o700)
            self._lock = lock_file(self.folder / "lock")
        for folder in (owners, owners.parent):
            folder.chmod(0o711)

    def admit(self, group: int) -> None:
        """Let a sandbox's user pass through the folder, which holds harnesses and is closed to other users."""
        os.chown(self.folder, -1, group)
        self.folder.chmod(0o710)

    def close(self) -> None:
        try:
            if self._remove(self.id):
                shutil.rmtree(self.folder, ignore_errors=True)
        finally:
            self._lock.close()

    def _remove_if_dead(self, folder: Path) -> None:
        with contextlib.suppress(BlockingIOError, FileNotFoundError), lock_file(folder / "lock", wait=False):
            if self._remove(folder.name):
                shutil.rmtree(folder, ignore_errors=True)
