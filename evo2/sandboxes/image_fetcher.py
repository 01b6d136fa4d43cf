"""Getting the tasks' images for any backend: once each, ahead of need, and within a registry's pull limit."""

import contextlib
import re
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence, Set
from concurrent.futures import Future, wait

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BudgetReached, Evo2Error, Outage, Stopped, one_line
from evo2.core.images import Image, ImageRecipe, image_name

MIN_AHEAD = 3
WORKERS_FOR_EACH_PREFETCH = 8
MAX_PREFETCHES = 4
LOG_EVERY_S = 15
FIRST_PAUSE_S = 15.0
LONGEST_PAUSE_S = 600.0
PULL_LIMIT_WAIT_S = 7 * 3600.0
"""Docker Hub counts pulls over six hours."""
PULL_LIMIT = re.compile(r"too ?many ?requests|rate limit|rate exceeded|(status|code|registry|HTTP)\W{1,3}429\b", re.I)
NO_LOGIN = re.compile(r"unauthorized|authentication required|no basic auth|access.{,30}denied|username/password", re.I)


class PullLimitReached(Outage):
    """A registry refuses to serve more images for now."""


def registry_fault(doing: str, cause: str, login: str) -> Outage:
    """Return the error for a pull that failed. `login` is the command that logs in to a registry."""
    message = f"{doing}: {one_line(cause[-250:])}"
    if PULL_LIMIT.search(cause):
        return PullLimitReached(message)
    return Outage(
        f"{message}; check its name, and run `{login}` if it is private" if NO_LOGIN.search(cause) else message
    )


def registry_of(name: str) -> str:
    """Return the host, with its port, of the registry in an image's name."""
    first, slash, _ = name.partition("/")
    return first if slash and (first == "localhost" or "." in first or ":" in first) else "docker.io"


class ImageFetcher(ABC):
    """Decides when to fetch which image. A backend's subclass says how to fetch, find and remove one."""

    def __init__(self, config: SandboxConfig) -> None:
        self.log: Callable[[str], None] = lambda message: None
        self.stop = threading.Event()
        self.check_time: Callable[[], None] = lambda: None
        self._lock = threading.Lock()
        self._fetches: dict[str, Future[None]] = {}
        self._upcoming: dict[str, Image] = {}
        self._tried: set[str] = set()
        self._recent: deque[str] = deque(maxlen=config.workers)
        self._ahead = max(MIN_AHEAD, config.workers)
        self._prefetchers = threading.Semaphore(min(MAX_PREFETCHES, 1 + config.workers // WORKERS_FOR_EACH_PREFETCH))
        self._limited: dict[str, threading.Event] = {}
        """For each registry at its pull limit, an event that is set when the one fetch that keeps asking ends."""
        self._closed = False

    @abstractmethod
    def has(self, name: str) -> bool:
        """Return whether the image is here."""

    @abstractmethod
    def download(self, image: Image) -> None:
        """Pull or build the image. Raises PullLimitReached if waiting may help, and otherwise Outage."""

    @abstractmethod
    def make_room(self, needed: Set[str], *, for_one_more: bool = False) -> bool:
        """Remove images that are not `needed` until ours are under the cap, and return whether they are."""

    def expect(self, images: Sequence[Image]) -> None:
        """Note that these images will be needed, in this order. Fetching starts once the first trial has its own."""
        with self._lock:
            self._upcoming |= {image_name(image): image for image in images}
            self._tried -= set(map(image_name, images))

    def prefetch(self, images: Sequence[Image]) -> None:
        """Start to fetch these images, in place of those that were expected."""
        with self._lock:
            self._upcoming = {image_name(image): image for image in images}
            self._tried &= self._upcoming.keys()
        self._start_prefetching()

    def provide(self, image: Image) -> None:
        """Pull or build the image if need be. Raises Outage."""
        name = image_name(image)
        with self._lock:
            self._upcoming.pop(name, None)
            with contextlib.suppress(ValueError):
                self._recent.remove(name)
            self._recent.append(name)
        if not self.has(name):
            self._await(self._fetch(image))
        self._start_prefetching()

    def close(self) -> None:
        """Stop fetching."""
        self._closed = True

    def raise_if_stopped(self) -> None:
        """Raise Stopped if the run is ending."""
        if self.stop.is_set() or self._closed:
            raise Stopped

    def _await(self, fetch: Future[None]) -> None:
        while not wait([fetch], 0.2).done:
            self.raise_if_stopped()
            try:
                if self._limited:
                    self.check_time()
            except BudgetReached as cap:  # a verdict needs images too, so the run pauses
                raise Outage(f"{cap} was reached in the wait for a pull limit; raise it", lasting=True) from None
        fetch.result()

    def _start_prefetching(self) -> None:
        while self._prefetchers.acquire(blocking=False):
            if not (image := self._take_next()):
                self._prefetchers.release()
                return
            threading.Thread(target=self._prefetch, args=(image,), daemon=True).start()

    def _prefetch(self, image: Image | None) -> None:
        """Fetch the next images, one at a time. A failure is left for the trial that needs the image."""
        try:
            while image and not self._closed:
                with contextlib.suppress(Evo2Error):
                    if not self.has(image_name(image)) and self.make_room(self._needed(), for_one_more=True):
                        self._await(self._fetch(image))
                image = self._take_next()
        finally:
            self._prefetchers.release()

    def _take_next(self) -> Image | None:
        with self._lock:
            for name in self._soon():
                if name not in self._tried:
                    self._tried.add(name)
                    return self._upcoming[name]
        return None

    def _soon(self) -> list[str]:
        return list(self._upcoming)[: self._ahead]

    def _needed(self) -> set[str]:
        with self._lock:
            return {*self._soon(), *self._recent, *(name for name, fetch in self._fetches.items() if not fetch.done())}

    def _fetch(self, image: Image) -> Future[None]:
        """Start a pull or build in a thread, as it cannot be interrupted. A failed build is slow, so it is final."""
        name = image_name(image)
        with self._lock:
            fetch = self._fetches.get(name)
            if not fetch or (fetch.done() and not (isinstance(image, ImageRecipe) and fetch.exception())):
                fetch = self._fetches[name] = Future()
                threading.Thread(target=self._fetch_under_cap, args=(image, fetch), daemon=True).start()
            return fetch

    def _fetch_under_cap(self, image: Image, fetch: Future[None]) -> None:
        try:
            self.make_room(self._needed(), for_one_more=True)
            self._download_within_limit(image)
            if not self.make_room(self._needed()):
                self.log("The images in use pass sandbox.image_disk_gb; raise it, or lower sandbox.workers")
        except Exception as error:  # noqa: BLE001 - whoever waits raises it
            fetch.set_exception(error)
        else:
            fetch.set_result(None)

    def _download_within_limit(self, image: Image) -> None:
        """Download the image. While its registry is at the limit, one fetch keeps asking and the others wait for it."""
        registry = registry_of(image) if isinstance(image, str) else "the registry of a base image"
        give_up_at = time.monotonic() + PULL_LIMIT_WAIT_S
        while True:
            while (lifted := self._limited.get(registry)) and not lifted.wait(0.2):
                self.raise_if_stopped()
            try:
                return self.download(image)
            except PullLimitReached as refusal:
                if self._limited.setdefault(registry, mine := threading.Event()) is mine:
                    try:
                        return self._retry(image, registry, refusal, give_up_at)
                    finally:
                        del self._limited[registry]
                        mine.set()

    def _retry(self, image: Image, registry: str, refusal: Outage, give_up_at: float) -> None:
        pause_s, advice = FIRST_PAUSE_S, "a login or a mirror raises it"
        while (again_at := time.monotonic() + pause_s) < give_up_at:
            self.log(f"Waiting {pause_s:g} s for the pull limit of {registry}; {advice}")
            while (left_s := again_at - time.monotonic()) > 0:
                self.stop.wait(min(0.2, left_s))
                self.raise_if_stopped()
            try:
                return self.download(image)
            except PullLimitReached as again:
                refusal, pause_s = again, min(2 * pause_s, LONGEST_PAUSE_S)
        raise Outage(f"{refusal}; the pull limit has not lifted, and {advice}", lasting=True)
