"""One budget for all models, over all the starts of a campaign."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from evo2.config.budget import BudgetConfig
from evo2.core.errors import BudgetReached, Stopped
from evo2.core.records import Cost, Usage


class Budget:
    """Each running call reserves the highest cost seen so far. Another starts only if budget remains.

    So the bill passes a cap by at most one call, plus what the running calls cost beyond their reservations.
    """

    def __init__(self, caps: BudgetConfig, stored: Callable[[], Usage], stop: threading.Event) -> None:
        self._caps, self._stored, self.stop = caps, stored, stop
        self._began = time.monotonic() - stored().seconds
        self._changed = threading.Condition()
        self._in_flight: list[str] = []
        self._highest: dict[str, Cost] = {}
        self.held_back = Usage()
        """The part of the budget that the search must leave for the verdict."""

    def seconds(self) -> float:
        return time.monotonic() - self._began

    def spent(self) -> Usage:
        return self._stored().model_copy(update={"seconds": self.seconds()})

    def cap_reached(self, more: Usage) -> str:
        """The config key of a cap that would be used up after spending `more`, or "" if there is none."""
        caps, spent = self._caps, self._stored()
        if caps.usd and spent.usd + more.usd >= caps.usd:
            return "budget.usd"
        if caps.tokens and spent.tokens + more.tokens >= caps.tokens:
            return "budget.tokens"
        if caps.hours and self.seconds() + more.seconds >= caps.hours * 3600:
            return "budget.hours"
        return ""

    def check_time(self) -> None:
        """Raise BudgetReached if the time is up. Replayed work costs no money, but it does take time."""
        if self._caps.hours and self.seconds() + self.held_back.seconds >= self._caps.hours * 3600:
            raise BudgetReached("budget.hours")

    @contextlib.contextmanager
    def admit(self, payer: str) -> Iterator[None]:
        """Admit one paid call. Inside, store its cost, and pass that to `observe`."""
        with self._changed:
            self._wait_for_room()
            self._in_flight.append(payer)
        try:
            yield
        finally:
            with self._changed:
                self._in_flight.remove(payer)
                self._changed.notify_all()

    def readmit(self, payer: str) -> None:
        """Inside `admit`, wait for room again. A retry after a billed response is another paid call."""
        with self._changed:
            self._in_flight.remove(payer)
            try:
                self._wait_for_room()
            finally:
                self._in_flight.append(payer)

    def settle(self, timeout_s: float) -> None:
        """Wait for the calls in flight, so that what is billed is also stored."""
        with self._changed:
            self._changed.wait_for(lambda: not self._in_flight, timeout_s)

    def _wait_for_room(self) -> None:
        while True:
            if self.stop.is_set():
                raise Stopped
            if cap := self.cap_reached(self.held_back):
                raise BudgetReached(cap)
            if self._has_room():
                return
            self._changed.wait(0.2)

    def _has_room(self) -> bool:
        if not (self._caps.usd or self._caps.tokens):
            return True
        if not self._highest.keys() >= set(self._in_flight):
            return False
        reserved = [self._highest[payer] for payer in self._in_flight]
        tokens, usd = sum(cost.tokens for cost in reserved), sum(cost.usd for cost in reserved)
        return not self.cap_reached(Usage(executor_tokens=self.held_back.tokens + tokens, usd=self.held_back.usd + usd))

    def observe(self, payer: str, cost: Cost) -> None:
        with self._changed:
            old = self._highest.get(payer, Cost())
            self._highest[payer] = Cost(input_tokens=max(old.tokens, cost.tokens), usd=max(old.usd, cost.usd))
