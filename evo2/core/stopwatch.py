"""Time during which at least one of several threads was waiting."""

import threading
import time


class Stopwatch:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.running = 0
        self._seconds = self._since = 0.0

    def start(self) -> None:
        with self._lock:
            if not self.running:
                self._since = time.monotonic()
            self.running += 1

    def stop(self, *_: object) -> None:
        with self._lock:
            self.running -= 1
            if not self.running:
                self._seconds += time.monotonic() - self._since

    __enter__, __exit__ = start, stop

    def add(self, seconds: float) -> None:
        """Add time that proved only afterwards to be a wait. A negative amount takes time off."""
        with self._lock:
            self._seconds += seconds

    def seconds(self) -> float:
        with self._lock:
            return self._seconds + (time.monotonic() - self._since if self.running else 0)
