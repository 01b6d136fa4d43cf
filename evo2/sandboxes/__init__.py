"""The host's side of a sandbox. A backend (base.py) starts a guest, and a `Sandbox` (sandbox.py) drives it."""

from collections.abc import Sequence
from pathlib import Path

from evo2.config.sandbox import SandboxConfig
from evo2.sandboxes.backends import open_local_backend
from evo2.sandboxes.base import SandboxBackend


def open_backend(config: SandboxConfig, private: Sequence[Path] = (), *, needs_images: bool = False) -> SandboxBackend:
    if not config.ray:
        return open_local_backend(config, private, needs_images)
    from evo2.sandboxes.backends.ray.cluster import RayCluster

    return RayCluster(config, private, needs_images)
