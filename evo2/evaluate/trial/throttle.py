"""Letting trials start, and be graded, a few at a time.

Trials that all start together share the cores, so all reach the model late. They then end together, and do it again.
"""

import threading
import time
from collections import defaultdict, deque
from typing import Literal, Self

LONGEST_S = 0.5
"""A turn that takes longer may be waiting for something other than a core, such as an image."""

Stage = Literal["start", "grade"]


class Throttle:
    """Each stage has its own line, so that no trial's start waits behind all the grading."""

    def __init__(self, at_once: int, longest_s: float = LONGEST_S) -> None:
        self._at_once, self._longest_s = at_once, longest_s
        self._lines: dict[Stage, threading.Lock] = {"start": threading.Lock(), "grade": threading.Lock()}
        self._latest: dict[Stage, deque[tuple[threading.Event, float]]] = defaultdict(deque)

    def take(self, stage: Stage, ended: threading.Event) -> None:
        with self._lines[stage]:
            if len(latest := self._latest[stage]) == self._at_once:
                earlier, until = latest.popleft()
                earlier.wait(until - time.monotonic())
            latest.append((ended, time.monotonic() + self._longest_s))


class ThrottleSlot:
    """One trial's. It holds one turn at most, and none once its block ends."""

    def __init__(self, turns: Throttle) -> None:
        self._turns, self._ended = turns, threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def wait(self, stage: Stage) -> None:
        self.end()
        self._ended = threading.Event()
        self._turns.take(stage, self._ended)

    def end(self) -> None:
        self._ended.set()
