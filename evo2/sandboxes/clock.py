"""A command's time limits. They count its own time, and not what the model or the machine made it wait."""

import math
import time
from collections.abc import Callable

from pydantic import BaseModel, Field

PAUSE_S = 1.0
"""The clock is read several times a second, so a longer gap means that this process was not running."""
MAX_STRETCH = 20
"""Whatever the guest reports, a command ends after this many times its limit."""


class Delays(BaseModel):
    """What the guest measured while the command ran. sandbox/guest/meter.py has the method."""

    running_s: float = Field(default=math.inf, ge=0)
    """The time from the command's start to the last sample."""
    waited_s: float = Field(default=0, ge=0, allow_inf_nan=False)
    """The time with a request open. It exceeds what the host saw by the time that frames were in transit."""
    starved_s: float = Field(default=0, ge=0, allow_inf_nan=False)
    """The time lost because other programs had the processors."""
    paused_s: float = Field(default=0, ge=0, allow_inf_nan=False)
    overlap_s: float = Field(default=0, ge=0, allow_inf_nan=False)
    """The time in which the command computed while it awaited a reply."""


class AwakeClock:
    """Time that stands still while this process is suspended. Tick it at least twice a second."""

    def __init__(self) -> None:
        self._last = time.monotonic()
        self.seconds = 0.0

    def tick(self, *, after_work: bool = False) -> bool:
        """Add the time since the last tick unless it was a pause, and return whether. `after_work` always adds it."""
        now = time.monotonic()
        step, self._last = now - self._last, now
        if counts := after_work or step < PAUSE_S:
            self.seconds += step
        return counts


class CommandClock:
    def __init__(
        self, timeout_s: float, wall_s: float | None, waited_s: Callable[[], float], model_s: Callable[[], float]
    ) -> None:
        """`waited_s` returns the seconds so far with any request open, and `model_s` those with a model call open."""
        self._timeout_s, self._wall_s, self._waited_s, self._model_s = timeout_s, wall_s or math.inf, waited_s, model_s
        self._awake, self._before = AwakeClock(), self._read()
        self._own_s = self._with_tools_s = self._in_model_s = 0.0
        self._delays, self._transit_s = Delays(), 0.0

    @property
    def seconds(self) -> float:
        return self._awake.seconds

    def tick(self, *, after_work: bool = False) -> None:
        now = self._read()
        step, waited, model = (new - old for new, old in zip(now, self._before, strict=True))
        self._before = now
        if self._awake.tick(after_work=after_work):
            self._own_s += step - waited
            self._with_tools_s += step - model
            self._in_model_s += model

    def credit(self, delays: Delays) -> None:
        """Take the guest's latest report of delays, which also shows how long frames were in transit."""
        self._delays, self._transit_s = delays, max(0.0, self._own_s - (delays.running_s - delays.waited_s))

    def passed_limit(self) -> str:
        """Return a note on the limit that the command has passed, given the latest delays, or an empty string."""
        lost_s = self._transit_s + self._delays.starved_s + self._delays.paused_s
        if self._own_s - lost_s > self._timeout_s:
            return f"ran past its limit of {self._timeout_s:g} s"
        if self._with_tools_s - lost_s + min(self._delays.overlap_s, self._in_model_s + lost_s) > self._wall_s:
            return f"ran past the wall-clock limit of {self._wall_s:g} s"
        return ""

    @property
    def is_past_wall(self) -> bool:
        return self._with_tools_s - self._delays.starved_s > self._wall_s

    @property
    def may_overlap(self) -> bool:
        """Whether computing during model calls could have taken it past the wall-clock limit."""
        return self.seconds > self._wall_s

    @property
    def is_overstretched(self) -> bool:
        return self._own_s > MAX_STRETCH * self._timeout_s or self._with_tools_s > MAX_STRETCH * self._wall_s

    def _read(self) -> tuple[float, float, float]:
        return time.monotonic(), self._waited_s(), self._model_s()
