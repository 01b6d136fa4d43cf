"""Sandbox backends behind one small interface."""

from collections.abc import Iterable
from pathlib import Path

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Outage
from evo2.sandboxes.base import SandboxBackend


def open_backend(config: SandboxConfig, private: Iterable[Path] = (), *, needs_images: bool = False) -> SandboxBackend:
    """`auto` takes the faster bubblewrap unless an image is asked for, and falls back on Docker."""
    from evo2.sandboxes.backends.bubblewrap import Bubblewrap

    if config.ray:
        from evo2.sandboxes.backends.ray.cluster import RayCluster

        return RayCluster(config, list(private), needs_images)
    if config.backend == "bubblewrap":
        return Bubblewrap(config, private)
    if config.backend == "docker" or needs_images or config.image != SandboxConfig().image:
        return _docker(config)
    try:
        return Bubblewrap(config, private)
    except BadInput as no_bubblewrap:
        try:
            return _docker(config)
        except Outage as no_docker:
            if not no_docker.lasting:
                raise
            raise BadInput(f"harness code runs only in a sandbox, but {no_bubblewrap}, and {no_docker}") from None


def _docker(config: SandboxConfig) -> SandboxBackend:
    from evo2.sandboxes.backends.docker.backend import Docker

    return Docker(config)
