"""The built-in sandbox backends, and the choice of one on this machine."""

from collections.abc import Sequence
from pathlib import Path

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Outage
from evo2.core.registry import Registry
from evo2.sandboxes.base import SandboxBackend

BACKENDS = Registry[SandboxBackend](
    SandboxBackend,
    "evo2.backends",
    {
        "bubblewrap": "evo2.sandboxes.backends.bubblewrap:Bubblewrap",
        "docker": "evo2.sandboxes.backends.docker.backend:Docker",
    },
)


def open_local_backend(config: SandboxConfig, private: Sequence[Path], needs_images: bool) -> SandboxBackend:
    """Open the configured backend. `auto` is the faster bubblewrap, unless an image is needed or it cannot run."""

    def create(name: str) -> SandboxBackend:
        return BACKENDS.create(name, "sandbox.backend", config, private)

    if config.backend != "auto":
        return create(config.backend)
    if needs_images or config.image != SandboxConfig().image:
        return create("docker")
    try:
        return create("bubblewrap")
    except BadInput as no_bubblewrap:
        try:
            return create("docker")
        except Outage as no_docker:
            if not no_docker.lasting:
                raise
            raise BadInput(f"harness code runs only in a sandbox, but {no_bubblewrap}, and {no_docker}") from None
