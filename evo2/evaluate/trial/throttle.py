"""Letting trials start, and be graded, a few at a time.

Trials that all start together share the cores, so all reach the model late. They then end together, and do it again.
"""

import contextlib
import threading
import time
from collections import defaultdict, deque
from typing import Literal

LONGEST_S = 0.5
"""A slot is given up after this long, since its trial may be waiting for an image and not for a core."""

Stage = Literal["start", "grade"]


class Throttle:
    """Admits `at_once` trials to each stage. Each has its own queue, so that no start waits behind the grading."""

    def __init__(self, at_once: int, longest_s: float = LONGEST_S) -> None:
        self._at_once, self._longest_s = at_once, longest_s
        self._queues: dict[Stage, threading.Lock] = {"start": threading.Lock(), "grade": threading.Lock()}
        self._latest: dict[Stage, deque[tuple[threading.Event, float]]] = defaultdict(deque)

    def take(self, stage: Stage, ended: threading.Event) -> None:
        with self._queues[stage]:
            if len(latest := self._latest[stage]) == self._at_once:
                earlier, until = latest.popleft()
                earlier.wait(until - time.monotonic())
            latest.append((ended, time.monotonic() + self._longest_s))


class ThrottleSlot(contextlib.AbstractContextManager["ThrottleSlot"]):
    """One trial's place in the throttle. It holds at most one stage at a time, and none once its block ends."""

    def __init__(self, throttle: Throttle) -> None:
        self._throttle, self._ended = throttle, threading.Event()

    def __exit__(self, *_: object) -> None:
        self.end()

    def wait(self, stage: Stage) -> None:
        self.end()
        self._ended = threading.Event()
        self._throttle.take(stage, self._ended)

    def end(self) -> None:
        self._ended.set()
