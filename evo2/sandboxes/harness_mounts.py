"""The copies of harnesses that sandboxes mount. Only those in use and a few recent ones take up disk."""

import threading
from collections import Counter
from collections.abc import Callable

from evo2.core.harness import Harness

IDLE_COPIES = 32
IDLE_BYTES = 4 << 20
"""The copy that was used last stays whatever its size, since the next trial is likely to need it."""


class HarnessMounts:
    def __init__(self, remove: Callable[[str], None]) -> None:
        """`remove` deletes the copy with this digest, if there is one. It must not raise."""
        self._remove, self._lock = remove, threading.Lock()
        self._users: Counter[str] = Counter()
        self._idle: dict[str, int] = {}
        """The size of each unused copy by its digest, the least recently used first."""

    def hold(self, harness: Harness | None) -> Callable[[], None]:
        """Keep the harness's copy until the returned function is first called. Call this before making the copy."""
        if not harness:
            return lambda: None
        digest, size = harness.digest, sum(len(file.data) for file in harness.files.values())
        with self._lock:
            self._users[digest] += 1
            self._idle.pop(digest, None)
        once = threading.Lock()

        def release() -> None:
            if once.acquire(blocking=False):
                self._release(digest, size)

        return release

    def _release(self, digest: str, size: int) -> None:
        with self._lock:
            self._users[digest] -= 1
            if not self._users[digest]:
                del self._users[digest]
                self._idle[digest] = size
            while len(self._idle) > IDLE_COPIES or (len(self._idle) > 1 and sum(self._idle.values()) > IDLE_BYTES):
                oldest = next(iter(self._idle))
                del self._idle[oldest]
                self._remove(oldest)
