"""Cleaning this machine's cache of interpreters, dependencies and images. Each is made again when it is needed."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import docker
from docker.errors import APIError

from evo2.core.errors import BadInput
from evo2.core.paths import cache_dir
from evo2.sandboxes.backends.apptainer.backend import STORE_SUFFIX, open_owner
from evo2.sandboxes.backends.apptainer.image_cache import UnpackedImages
from evo2.sandboxes.backends.docker.backend import CLEANUP_TIMEOUT_S, engine_name, remove_leftovers
from evo2.sandboxes.backends.docker.container import ENGINE_ERRORS
from evo2.sandboxes.backends.docker.image_cache import ImageCache
from evo2.sandboxes.backends.docker.podman import PodmanClient, PodmanService
from evo2.sandboxes.owners import ResourceOwner, is_any_live

ENGINE_TIMEOUT_S = 6 * CLEANUP_TIMEOUT_S

Freed = tuple[str, int]
"""The name of something that was removed, and its size in bytes."""


def free_machine(unused_since: float, *, dry: bool) -> tuple[list[Freed], list[str]]:
    """Remove what is unused since that time. Return what was removed, and a note on each part that was skipped."""
    freed, notes, stale = list[Freed](), list[str](), list[str]()
    if not dry:
        with contextlib.suppress(OSError):  # it removes leftovers first, and then fails only if the disk is still full
            ResourceOwner("bubblewrap").close()
            open_owner().close()
    if is_any_live():
        notes.append("a campaign is running here, so interpreters and dependencies stay")
    else:
        stale = _stale_stores(unused_since)
    for folder in filter(Path.is_dir, (cache_dir() / (name + end) for name in stale for end in ("", STORE_SUFFIX))):
        freed.append((str(folder), folder_size(folder)))
        if not dry:
            (folder / "ready").unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
    if (cache_dir() / "apptainer").is_dir():
        freed += UnpackedImages(0).remove_unused(unused_since, dry=dry)
    try:
        freed += _free_engine(docker.from_env(timeout=ENGINE_TIMEOUT_S).api, stale, unused_since, dry)
    except ENGINE_ERRORS:
        notes.append("no Docker engine answers, so its images stay")
    if any(cache_dir().glob("images/podman-*")):
        try:
            with contextlib.closing(PodmanService()) as service:
                api = PodmanClient(service.address, timeout=ENGINE_TIMEOUT_S)
                freed += _free_engine(api, stale, unused_since, dry)
        except (BadInput, *ENGINE_ERRORS):
            notes.append("Podman does not answer, so its images stay")
    return freed, notes


def _free_engine(api: docker.APIClient, stale: list[str], unused_since: float, dry: bool) -> list[Freed]:
    with contextlib.closing(api):
        if not dry:
            with contextlib.suppress(OSError):
                remove_leftovers(api)
        images = ImageCache(api, engine_name(api.info()), 0).remove_unused(unused_since, dry=dry)
        return [*images, *_free_volumes(api, stale, dry)]


def folder_size(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


def _stale_stores(unused_since: float) -> list[str]:
    used: dict[str, float] = {}
    for lock in cache_dir().glob("evo2-*.lock"):
        name = lock.name.partition(".")[0]
        used[name] = max(used.get(name, 0), lock.stat().st_mtime)
    return sorted(name for name in used if used[name] < unused_since)


def _free_volumes(api: docker.APIClient, names: list[str], dry: bool) -> Iterator[Freed]:
    for volume in (api.df().get("Volumes") or []) if names else []:
        if volume["Name"] in names:
            with contextlib.suppress(APIError):  # the engine refuses while a container uses it
                if not dry:
                    api.remove_volume(volume["Name"])
                yield f"the volume {volume['Name']}", max(0, volume["UsageData"]["Size"])
