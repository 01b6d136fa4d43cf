"""Getting the tasks' images: pulled or built once, ahead of need, and under a disk cap."""

import contextlib
import io
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait

from docker import APIClient

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import Outage, Stopped, one_line
from evo2.core.images import Image, ImageRecipe, image_name
from evo2.core.text import Json
from evo2.sandboxes.backends.docker.archive import archive
from evo2.sandboxes.backends.docker.container import engine_faults, exists
from evo2.sandboxes.backends.docker.image_cache import ImageCache

PREFETCH_COUNT = 3
LOG_EVERY_S = 15


class ImageProvider:
    def __init__(self, api: APIClient, engine: str, config: SandboxConfig) -> None:
        self.log: Callable[[str], None] = lambda message: None
        self.stop = threading.Event()
        self._api, self._network = api, config.network
        self._cache = ImageCache(api, engine, config.image_disk_gb)
        self._lock = threading.Lock()
        self._fetches: dict[str, Future[None]] = {}
        self._upcoming: dict[str, Image] = {}
        self._recent: deque[str] = deque(maxlen=config.workers)
        self._is_prefetching = self._closed = False

    def expect(self, images: Sequence[Image]) -> None:
        with self._lock:
            self._upcoming |= {image_name(image): image for image in images}

    def get(self, image: Image) -> Json:
        """Pull or build the image if need be, and return the engine's description of it. Raises Outage."""
        name = image_name(image)
        with self._lock:
            self._upcoming.pop(name, None)
            with contextlib.suppress(ValueError):
                self._recent.remove(name)
            self._recent.append(name)
        if not self._exists(name):
            self._await(self._fetch(image))
        self._cache.touch(name)
        with self._lock:
            if self._upcoming and not self._is_prefetching:
                self._is_prefetching = True
                threading.Thread(target=self._prefetch, daemon=True).start()
        return dict(self._api.inspect_image(name))

    def close(self) -> None:
        self._closed = True

    def _exists(self, name: str) -> bool:
        with engine_faults(f"find the image {name}"):
            return exists(self._api.inspect_image, name)

    def _await(self, fetch: Future[None]) -> None:
        while not wait([fetch], 0.2).done:
            if self.stop.is_set() or self._closed:
                raise Stopped
        fetch.result()

    def _prefetch(self) -> None:
        """Fetch the next few images, one at a time. A failure is left for the trial that needs the image."""
        tried: set[str] = set()
        try:
            while not self._closed and (waiting := [pair for pair in self._next() if pair[0] not in tried]):
                name, image = waiting[0]
                tried.add(name)
                with contextlib.suppress(Outage, Stopped):
                    if not self._exists(name) and self._cache.make_room(self._needed(), for_one_more=True):
                        self._await(self._fetch(image))
        finally:
            self._is_prefetching = False

    def _next(self) -> list[tuple[str, Image]]:
        with self._lock:
            return list(self._upcoming.items())[:PREFETCH_COUNT]

    def _needed(self) -> set[str]:
        soon = {name for name, _ in self._next()}
        with self._lock:
            return {*soon, *self._recent, *(name for name, fetch in self._fetches.items() if not fetch.done())}

    def _fetch(self, image: Image) -> Future[None]:
        """Start a pull or build in a thread, as it cannot be interrupted. A failed build is slow, so it is final."""
        name = image_name(image)
        with self._lock:
            fetch = self._fetches.get(name)
            if not fetch or (fetch.done() and not (isinstance(image, ImageRecipe) and fetch.exception())):
                fetch = self._fetches[name] = Future()
                threading.Thread(target=self._pull_or_build, args=(image, fetch), daemon=True).start()
            return fetch

    def _pull_or_build(self, image: Image, fetch: Future[None]) -> None:
        name = image_name(image)
        try:
            self._cache.make_room(self._needed(), for_one_more=True)
            if isinstance(image, ImageRecipe):
                self._build(image)
            else:
                self._pull(image)
            self._cache.add(name)
            if not self._cache.make_room(self._needed()):
                self.log("The images in use pass sandbox.image_disk_gb; raise it, or lower sandbox.workers")
        except Exception as error:  # noqa: BLE001 - whoever waits raises it
            fetch.set_exception(error)
        else:
            fetch.set_result(None)

    def _pull(self, name: str) -> None:
        self.log(f"Pulling {name}")
        layers: dict[str, Json] = {}
        logged_at = time.monotonic()
        with engine_faults(f"pull {name}"):
            for event in self._api.pull(name, stream=True, decode=True):
                if "error" in event:
                    raise Outage(f"Docker failed to pull {name}: {one_line(event['error'], 200)}")
                if event.get("status") == "Downloading":
                    layers[event["id"]] = event["progressDetail"]
                if time.monotonic() - logged_at > LOG_EVERY_S:
                    done, total = (sum(each.get(key, 0) for each in layers.values()) for key in ("current", "total"))
                    self.log(f"Pulling {name}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB")
                    logged_at = time.monotonic()

    def _build(self, recipe: ImageRecipe) -> None:
        self.log(f"Building {recipe.tag}")
        log = ""
        with engine_faults(f"build {recipe.tag}"):
            events = self._api.build(
                fileobj=io.BytesIO(archive(recipe.context)),
                custom_context=True,
                tag=recipe.tag,
                buildargs=dict(recipe.arguments),
                network_mode=None if self._network == "bridge" else self._network,
                rm=True,
                forcerm=True,
                decode=True,
            )
            for event in events:
                log = (log + event.get("stream", ""))[-300:]
                if "error" in event:
                    why = f"{one_line(event['error'][-150:])}; it last printed: {one_line(log)}"
                    raise Outage(f"Docker failed to build {recipe.tag}: {why}")
