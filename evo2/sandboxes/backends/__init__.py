"""The built-in sandbox backends, and the choice of one on this machine."""

import os
from collections.abc import Sequence
from pathlib import Path

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Outage
from evo2.core.images import is_image_file
from evo2.core.registry import Registry
from evo2.sandboxes.base import SandboxBackend

BACKENDS = Registry[SandboxBackend](
    SandboxBackend,
    "evo2.backends",
    {
        "apptainer": "evo2.sandboxes.backends.apptainer.backend:Apptainer",
        "bubblewrap": "evo2.sandboxes.backends.bubblewrap:Bubblewrap",
        "docker": "evo2.sandboxes.backends.docker.backend:Docker",
        "podman": "evo2.sandboxes.backends.docker.podman:Podman",
    },
)
FOR_IMAGES = ("docker", "apptainer", "podman")
"""Apptainer comes before Podman, which clusters often have without the user ids that it needs."""


def open_local_backend(config: SandboxConfig, private: Sequence[Path], needs_images: bool) -> SandboxBackend:
    """Open the configured backend. `auto` is the first that runs here, from bubblewrap if no image is needed."""
    if config.backend != "auto":
        return BACKENDS.create(config.backend, "sandbox.backend", config, private)
    needs_images |= config.image != SandboxConfig().image
    if is_image_file(config.image):
        return BACKENDS.create("apptainer", "sandbox.backend", config, private)
    causes = []
    for name in FOR_IMAGES if needs_images else ("bubblewrap", *FOR_IMAGES):
        try:
            return BACKENDS.create(name, "sandbox.backend", config, private)
        except (BadInput, Outage) as error:
            # An engine that was named, or that answers, is the one meant, even while it fails.
            is_absent = isinstance(error, Outage) and error.lasting and not (needs_images and os.getenv("DOCKER_HOST"))
            if name == "docker" and not is_absent:
                raise
            causes.append(str(error))
    if needs_images:
        raise Outage(f"an image is needed, but {'; '.join(causes)}", lasting=True)
    raise BadInput(f"harness code runs only in a sandbox, but {'; '.join(causes)}")
