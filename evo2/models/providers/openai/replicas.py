"""Which of a model's servers gets a call, and how many calls each gets at once. docs/scaling.md gives the rules."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import httpx

from evo2.core.errors import RequestRejected, Stopped
from evo2.core.stopwatch import Stopwatch
from evo2.models.providers.openai.errors import RetryableError

REST_S = 10.0
GROWTH = 0.05
"""What an answer adds to a limit, so about one call in twenty goes on finding where it lies."""
UNEVEN = 1.25
"""How much busier than the idlest a server may be, and still get a conversation that its cache holds."""
SLOW = 0.5
"""A call that takes this share of its time-out shows a queue at the server, in which the next would time out."""


@dataclass(eq=False)
class Replica:
    url: str
    busy: int = 0
    limit: float = math.inf
    answers: int = 0
    rests_until: float = 0.0


@dataclass(eq=False)
class Route:
    """One call's way over the replicas, through all its tries."""

    stop: threading.Event
    held: Stopwatch = field(default_factory=Stopwatch)
    conversation: str = ""
    at: Replica | None = None
    """Where its last try went."""
    pinned: bool = False
    """The next must go there too: only the server that failed a request can say whether the request is at fault."""
    answers: int = 0
    failed_s: float = 0.0
    """The part of `held` that went on failed tries, and on pauses after those that the request may have caused."""
    failed: set[Replica] = field(default_factory=set)
    given: threading.Event = field(default_factory=threading.Event)

    @property
    def url(self) -> str:
        return self.at.url if self.at else ""


class LoadBalancer:
    def __init__(self, urls: Sequence[str], timeout_s: float) -> None:
        self._all = [Replica(url) for url in urls]
        self._slow_s = SLOW * timeout_s
        self._lock = threading.Lock()
        self._queue: list[Route] = []

    def answers_to_others(self, route: Route) -> int:
        return sum(replica.answers for replica in self._all) - route.answers

    @contextlib.contextmanager
    def turn(self, route: Route) -> Iterator[str]:
        """Wait for room, first come first served. Gives the address. How the block ends sets that server's limit."""
        replica = self._wait(route)
        began, answers, answered, crowded = time.monotonic(), replica.answers, False, False
        refused = False
        try:
            yield replica.url
            answered, crowded = True, time.monotonic() - began > self._slow_s
        except RetryableError as failure:
            crowded = failure.crowded
            raise
        except RequestRejected:
            refused = True
            raise
        except httpx.ReadTimeout:
            crowded = replica.answers > answers  # else it hangs, and fewer calls would not help
            raise
        finally:
            if not (answered or refused):
                route.held.add(lost_s := time.monotonic() - began)
                route.failed_s += lost_s
            with self._lock:
                replica.busy -= 1
                replica.answers += answered
                route.answers += answered
                if crowded:
                    replica.limit = max(1, min(replica.limit, replica.busy))
                elif answered:
                    replica.limit += max(GROWTH, 1 / replica.limit)
                self._hand_out()

    def has_another(self, route: Route) -> bool:
        """Whether a server is left that this call has not tried."""
        return any(replica is not route.at and replica not in route.failed for replica in self._all)

    def move_on(self, route: Route, failure: RetryableError) -> bool:
        """Note that the last try failed, and say whether another server is worth trying at once."""
        assert route.at
        if not failure.crowded:
            route.at.rests_until = time.monotonic() + REST_S
        route.failed.add(route.at)
        route.pinned = False
        return self.has_another(route)

    def _wait(self, route: Route) -> Replica:
        route.given.clear()
        with self._lock:
            self._queue.append(route)
            self._hand_out()
        with route.held:
            while not route.given.wait(0.2):
                with self._lock:
                    if route.stop.is_set() and not route.given.is_set():
                        self._queue.remove(route)
                        raise Stopped
                    if self._queue[:1] == [route]:
                        self._hand_out()  # a rest may have ended
        assert route.at
        return route.at

    def _hand_out(self) -> None:
        for route in list(self._queue):
            if all(replica.busy + 1 > replica.limit for replica in self._all):
                return
            if replica := self._choose(route):
                self._queue.remove(route)
                route.at = replica
                replica.busy += 1
                route.given.set()

    def _choose(self, route: Route) -> Replica | None:
        untried = [replica for replica in self._all if replica not in route.failed] or self._all
        fit = [replica for replica in untried if replica.rests_until <= time.monotonic()] or untried
        fit = [route.at] if route.pinned and route.at else fit
        if not (free := [replica for replica in fit if replica.busy + 1 <= replica.limit]):
            return None
        least = min(replica.busy for replica in free)
        even = (replica for replica in free if replica.busy <= UNEVEN * least + 1)
        return max(even, key=lambda replica: hash(replica.url + route.conversation))
