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

PAUSE_S = 10.0
LIMIT_GROWTH = 0.05
"""What an answer adds to a limit, so about one call in twenty goes on finding where it lies."""
MAX_IMBALANCE = 1.25
"""How much busier than the idlest a server may be, and still get a conversation that its cache holds."""
SLOW_SHARE = 0.5
"""A call that takes this share of its time-out shows a queue at the server, in which the next would time out."""


@dataclass(eq=False)
class Replica:
    url: str
    busy: int = 0
    limit: float = math.inf
    answers: int = 0
    paused_until: float = 0.0


@dataclass(eq=False)
class Route:
    """The routing state of one call, through all its tries."""

    stop: threading.Event
    server_wait: Stopwatch = field(default_factory=Stopwatch)
    conversation: str = ""
    replica: Replica | None = None
    """The replica that got its last try."""
    pinned: bool = False
    """The next try must go there too, as only the server that failed a request can show whose fault that was."""
    answers: int = 0
    failed_s: float = 0.0
    """The part of `server_wait` spent on failed tries, and on pauses after those that the request may have caused."""
    failed: set[Replica] = field(default_factory=set)
    assigned: threading.Event = field(default_factory=threading.Event)

    @property
    def url(self) -> str:
        return self.replica.url if self.replica else ""


class LoadBalancer:
    def __init__(self, urls: Sequence[str], timeout_s: float) -> None:
        self._all = [Replica(url) for url in urls]
        self._slow_s = SLOW_SHARE * timeout_s
        self._lock = threading.Lock()
        self._queue: list[Route] = []

    def answers_to_others(self, route: Route) -> int:
        return sum(replica.answers for replica in self._all) - route.answers

    @contextlib.contextmanager
    def slot(self, route: Route) -> Iterator[str]:
        """Wait for room, first come first served. Yield an address. How the block ends sets that server's limit."""
        replica = self._wait(route)
        began, answers, answered, overloaded = time.monotonic(), replica.answers, False, False
        refused = False
        try:
            yield replica.url
            answered, overloaded = True, time.monotonic() - began > self._slow_s
        except RetryableError as failure:
            overloaded = failure.overloaded
            raise
        except RequestRejected:
            refused = True
            raise
        except httpx.ReadTimeout:
            overloaded = replica.answers > answers  # else it hangs, and fewer calls would not help
            raise
        finally:
            if not (answered or refused):
                route.server_wait.add(lost_s := time.monotonic() - began)
                route.failed_s += lost_s
            with self._lock:
                replica.busy -= 1
                replica.answers += answered
                route.answers += answered
                if overloaded:
                    replica.limit = max(1, min(replica.limit, replica.busy))
                elif answered:
                    replica.limit += max(LIMIT_GROWTH, 1 / replica.limit)
                self._assign()

    def has_another(self, route: Route) -> bool:
        """Whether a server is left that this call has not tried."""
        return any(replica is not route.replica and replica not in route.failed for replica in self._all)

    def fail_over(self, route: Route, failure: RetryableError) -> bool:
        """Note that the last try failed, and say whether another server is worth trying at once."""
        assert route.replica
        if not failure.overloaded:
            route.replica.paused_until = time.monotonic() + PAUSE_S
        route.failed.add(route.replica)
        route.pinned = False
        return self.has_another(route)

    def _wait(self, route: Route) -> Replica:
        route.assigned.clear()
        with self._lock:
            self._queue.append(route)
            self._assign()
        with route.server_wait:
            while not route.assigned.wait(0.2):
                with self._lock:
                    if route.stop.is_set() and not route.assigned.is_set():
                        self._queue.remove(route)
                        raise Stopped
                    if self._queue[:1] == [route]:
                        self._assign()  # a pause may have ended
        assert route.replica
        return route.replica

    def _assign(self) -> None:
        for route in list(self._queue):
            if all(replica.busy + 1 > replica.limit for replica in self._all):
                return
            if replica := self._choose(route):
                self._queue.remove(route)
                route.replica = replica
                replica.busy += 1
                route.assigned.set()

    def _choose(self, route: Route) -> Replica | None:
        untried = [replica for replica in self._all if replica not in route.failed] or self._all
        candidates = [replica for replica in untried if replica.paused_until <= time.monotonic()] or untried
        candidates = [route.replica] if route.pinned and route.replica else candidates
        if not (free := [replica for replica in candidates if replica.busy + 1 <= replica.limit]):
            return None
        least = min(replica.busy for replica in free)
        even = (replica for replica in free if replica.busy <= MAX_IMBALANCE * least + 1)
        return max(even, key=lambda replica: hash(replica.url + route.conversation))
