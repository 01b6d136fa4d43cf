"""Pulling and building images on a Docker engine, with the user's logins and the engine's mirrors."""

import contextlib
import io
import time
from collections.abc import Set
from typing import Any

from docker import APIClient
from docker.errors import APIError

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import Outage, one_line
from evo2.core.images import Image, ImageRecipe, image_name
from evo2.core.text import Json
from evo2.sandboxes.backends.docker.archive import archive
from evo2.sandboxes.backends.docker.container import ENGINE_ERRORS, engine_faults, exists
from evo2.sandboxes.backends.docker.image_cache import ImageCache
from evo2.sandboxes.image_fetcher import LOG_EVERY_S, PULL_LIMIT, ImageFetcher, PullLimitReached, registry_fault


class ImageProvider(ImageFetcher):
    """The images of one engine."""

    def __init__(self, api: APIClient, engine: str, config: SandboxConfig) -> None:
        super().__init__(config)
        self._api, self._network = api, config.network
        self._cache = ImageCache(api, engine, config.image_disk_gb)

    def get(self, image: Image) -> Json:
        """Pull or build the image if need be, and return the engine's description of it. Raises Outage."""
        self.provide(image)
        self._cache.touch(image_name(image))
        return dict(self._api.inspect_image(image_name(image)))

    def has(self, name: str) -> bool:
        with engine_faults(f"find the image {name}"):
            return exists(self._api.inspect_image, name)

    def make_room(self, needed: Set[str], *, for_one_more: bool = False) -> bool:
        return self._cache.make_room(needed, for_one_more=for_one_more)

    def download(self, image: Image) -> None:
        if isinstance(image, ImageRecipe):
            self._build(image)
        elif failure := self._pull(image):
            raise registry_fault(f"the container engine failed to pull {image}", failure, "docker login")
        with engine_faults(f"find the image {image_name(image)}"):
            self._cache.add(image_name(image))

    def _pull(self, name: str) -> str:
        """Return why the pull failed, or "" if it did not."""
        self.log(f"Pulling {name}")
        layers: dict[str, Json] = {}
        logged_at = time.monotonic()
        with engine_faults(f"pull {name}"):
            self._api.reload_config()  # a user who is told of the pull limit may log in while we wait
            try:
                events = self._api.pull(name, stream=True, decode=True)
            except APIError as error:
                return str(error.explanation or error)
            for event in events:
                if "error" in event:
                    return str(event["error"])
                if event.get("status") == "Downloading":
                    layers[event["id"]] = event["progressDetail"]
                if time.monotonic() - logged_at > LOG_EVERY_S:
                    done, total = (sum(each.get(key, 0) for each in layers.values()) for key in ("current", "total"))
                    self.log(f"Pulling {name}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB")
                    logged_at = time.monotonic()
        return ""

    def _build(self, recipe: ImageRecipe) -> None:
        """Build an image. The engine ends a build when we hang up, which we do once it has passed its time limit."""
        self.log(f"Building {recipe.tag}")
        log, deadline = "", time.monotonic() + (recipe.timeout_s or float("inf"))
        options: dict[str, Any] = {"rm": True, "forcerm": True, "decode": True, "timeout": recipe.timeout_s}
        with engine_faults(f"build {recipe.tag}"):
            try:
                events = self._api.build(
                    fileobj=io.BytesIO(archive(recipe.context)),
                    custom_context=True,
                    tag=recipe.tag,
                    buildargs=dict(recipe.arguments),
                    network_mode=None if self._network == "bridge" else self._network,
                    **options,
                )
                with contextlib.closing(events):
                    for event in events:
                        log = (log + event.get("stream", ""))[-300:]
                        if time.monotonic() > deadline:
                            break
                        if "error" in event:
                            raise _build_fault(recipe, event["error"], log)
                    else:
                        return
            except ENGINE_ERRORS:
                if time.monotonic() < deadline:
                    raise
        raise _build_fault(recipe, f"it ran past its limit of {recipe.timeout_s:g} s", log)


def _build_fault(recipe: ImageRecipe, error: str, log: str) -> Outage:
    # The error of a step that failed quotes its command, which may hold any words.
    is_limit = PULL_LIMIT.search(error) and "non-zero code" not in error and "exit status" not in error
    why = f"{one_line(error[-150:])}; it last printed: {one_line(log)}"
    return (PullLimitReached if is_limit else Outage)(f"the container engine failed to build {recipe.tag}: {why}")
