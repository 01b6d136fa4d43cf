"""The `sandbox` section of a campaign file."""

from typing import Annotated

from pydantic import Field

from evo2.config.base import NonNegativeInt, PositiveFloat, PositiveInt, Section
from evo2.core.registry import PluginName


class SandboxConfig(Section):
    """Where trials run, how many run at once, and the limits of each. docs/config.md explains each key."""

    backend: PluginName = "auto"
    workers: Annotated[PositiveInt, Field(le=1024)] = 4
    ray: Annotated[str, Field(pattern=r"^(auto|(ray://)?[\w.:\[\]-]+:\d{1,5})$")] | None = None
    """The address of a Ray cluster, on whose nodes the sandboxes run."""
    image: str = "python:3.12-slim"
    python_image: str | None = None
    network: str = "bridge"
    internet: bool = False
    """Whether a task that asks for the internet gets it."""
    image_disk_gb: PositiveFloat = 100
    timeout_s: PositiveFloat = 1800
    wall_s: PositiveFloat | None = None
    max_calls: PositiveInt = 500
    max_tokens: PositiveInt = 20_000_000
    memory_mb: Annotated[NonNegativeInt, Field(ge=128)] = 2048
    processes: Annotated[NonNegativeInt, Field(ge=32)] = 256
    disk_mb: Annotated[NonNegativeInt, Field(ge=8)] = 1024
    coverage: bool = True

    @property
    def wall_limit_s(self) -> float:
        return self.wall_s or max(3600, 3 * self.timeout_s)

    def times(self, tries: int) -> "SandboxConfig":
        """Return the limits for a trial that makes this many tries."""
        limits = {key: tries * getattr(self, key) for key in ("timeout_s", "max_calls", "max_tokens")}
        return self.model_copy(update={**limits, "wall_s": tries * self.wall_limit_s})
