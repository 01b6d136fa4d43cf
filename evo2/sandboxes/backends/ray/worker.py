"""The Ray actor on each node. It wraps an ordinary backend, and offers the pipes of its guests by number."""

import dataclasses
import itertools
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import Evo2Error
from evo2.core.files import files_digest, read_file
from evo2.core.harness import Harness
from evo2.core.images import Image
from evo2.sandboxes.backends import open_local_backend
from evo2.sandboxes.base import Guest, SandboxSpec
from evo2.sandboxes.dependencies import install
from evo2.sandboxes.runtime import own_files

ABILITIES = ("runs_images", "switches_users", "limits_cpus")
GUEST_FACTS = ("image", "own_disks", "rlimits", "user", "entry_point", "affinity")
"""The attributes of a backend and of a guest that their stand-ins on the host copy."""


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    backend: str
    abilities: dict[str, bool]
    caps: dict[str, str]
    code: str


def code_version() -> str:
    """Return a digest of all the code that a node runs. With other code, its trials would not be comparable."""
    root = Path(__file__).parents[3]
    return files_digest(own_files() | {str(path.relative_to(root)): read_file(path) for path in root.rglob("*.py")})


class RayWorker:
    def __init__(self) -> None:
        self._guests: dict[int, Guest] = {}
        self._numbers = itertools.count()
        self._stop = threading.Event()
        self._messages: list[str] = []
        self._installing = threading.Lock()
        self._stores: dict[str, str | None] = {}

    def do(self, method: str, *arguments: object) -> tuple[Any, Evo2Error | None]:
        """Call a method, and return its result or its error. Ray would wrap a raised error in a traceback."""
        try:
            return getattr(self, method)(*arguments), None
        except Evo2Error as error:
            return None, error

    def open(self, config: SandboxConfig, private: Sequence[Path], needs_images: bool) -> WorkerInfo:
        self._config, self._backend = config, open_local_backend(config, private, needs_images)
        self._backend.attach(self._messages.append, self._stop)
        abilities = {name: getattr(self._backend, name) for name in ABILITIES}
        return WorkerInfo(self._backend.name, abilities, self._backend.caps(), code_version())

    def heartbeat(self) -> list[str]:
        """Return the log messages since the last heartbeat."""
        return [self._messages.pop(0) for _ in range(len(self._messages))]

    def images(self) -> set[str]:
        return self._backend.images()

    def prefetch(self, images: Sequence[Image]) -> None:
        self._backend.prefetch(images)

    def install(self, harness: Harness, image: Image | None) -> str | None:
        with self._installing:
            if harness.digest not in self._stores:
                log = self._messages.append
                self._stores[harness.digest] = install(harness, self._backend, self._config, image, self._stop, log)
            return self._stores[harness.digest]

    def start(self, spec: SandboxSpec, limits: SandboxConfig) -> tuple[int, dict[str, object]]:
        number = next(self._numbers)
        guest = self._guests[number] = self._backend.start(spec, limits)
        return number, {name: getattr(guest, name) for name in GUEST_FACTS}

    def guest(self, number: int, method: str, *arguments: object) -> object:
        """Call a method of one guest. The result is None if that guest is closed."""
        try:
            return getattr(self._guests[number], method)(*arguments)
        except (KeyError, OSError, ValueError):
            return None

    def end(self, number: int) -> None:
        if guest := self._guests.pop(number, None):
            guest.close()

    def close(self) -> None:
        self._stop.set()
        for number in list(self._guests):
            self.end(number)
        self._backend.close()
