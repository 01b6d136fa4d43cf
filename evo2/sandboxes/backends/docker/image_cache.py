"""The images that we pulled or built. Only these are ever removed, the least recently used first."""

import contextlib
import os
import threading
from collections.abc import Set
from pathlib import Path

from docker import APIClient
from docker.errors import APIError, ImageNotFound

from evo2.core.paths import cache_dir, write_atomically
from evo2.core.text import digest
from evo2.sandboxes.backends.docker.container import engine_faults

Layer = tuple[str, int, int]
"""A layer's command, time and size. Together they identify a layer that several images share."""


class ImageCache:
    """Keeps a file for each image, shared by the campaigns of this machine. Its time is the image's last use."""

    def __init__(self, api: APIClient, engine: str, cap_gb: float) -> None:
        self._api, self._cap = api, cap_gb * 1e9
        self._folder = cache_dir() / "images" / engine
        self._folder.mkdir(parents=True, exist_ok=True)
        self._lock = threading.Lock()

    def add(self, name: str) -> None:
        write_atomically(self._entry(name), f"{name} {self._api.inspect_image(name)['Id']}".encode())

    def touch(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.utime(self._entry(name))

    def make_room(self, needed: Set[str], *, for_one_more: bool = False) -> bool:
        """Remove images that are not `needed` until ours are under the cap, and return whether they are."""
        with self._lock, engine_faults("make room for images"):
            held = self._held()
            spare = _size(held) / len(held) if held and for_one_more else 0
            for name in [name for name in held if name not in needed]:
                if _size(held) + spare <= self._cap:
                    break
                # The engine refuses while any container uses it.
                with contextlib.suppress(APIError):
                    self._api.remove_image(name)
                    self._entry(name).unlink(missing_ok=True)
                    del held[name]
            return _size(held) + spare <= self._cap

    def remove_unused(self, since: float, *, dry: bool) -> list[tuple[str, int]]:
        """Remove the images not used `since` that time. Return the name of each, and the bytes that it frees."""
        held, freed = self._held(), []
        for name in list(held):
            with contextlib.suppress(APIError, FileNotFoundError):
                if self._entry(name).stat().st_mtime < since:
                    if not dry:
                        self._api.remove_image(name)
                        self._entry(name).unlink()
                    before = _size(held)
                    del held[name]
                    freed.append((f"the image {name}", before - _size(held)))
        return freed

    def _held(self) -> dict[str, set[Layer]]:
        found = []
        for entry in self._folder.glob("*.image"):
            try:
                name, _, image_id = entry.read_text().partition(" ")
                if self._api.inspect_image(name)["Id"] == image_id:
                    layers = {(each["CreatedBy"], each["Created"], each["Size"]) for each in self._api.history(name)}
                    found.append((entry.stat().st_mtime_ns, name, layers))
            except (ImageNotFound, FileNotFoundError):
                entry.unlink(missing_ok=True)
        return {name: layers for _, name, layers in sorted(found)}

    def _entry(self, name: str) -> Path:
        return self._folder / f"{digest(name)[:20]}.image"


def _size(held: dict[str, set[Layer]]) -> int:
    return sum(size for _, _, size in set[Layer]().union(*held.values()))
