"""A Harbor task's `task.toml`, as Harbor 0.26 reads it, and the features in it that Evo2 lacks."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, PositiveFloat

from evo2.core.errors import BadInput
from evo2.core.text import read_text
from evo2.suites.harbor.health_check import HealthCheck
from evo2.suites.rows import check_row

MANIFEST = "task.toml"
HOST_VARIABLE = re.compile(r"\$\{[^}:]+(?::-(.*))?\}")
NEEDS_BUILDKIT = re.compile(r"(?im)^\s*(?:(?:RUN|COPY|ADD)\s+(?:--\S+\s+)*--(?:mount|chmod|link)\b|(?:RUN|COPY)\s+<<)")

NetworkMode = Literal["public", "no-network", "allowlist"]


def _megabytes(size: object) -> object:
    found = re.fullmatch(r"([\d.]+) *([KMG])i?B?", size.upper().replace("I", "i")) if isinstance(size, str) else None
    return float(found[1]) * {"K": 1 / 1024, "M": 1, "G": 1024}[found[2]] if found else size


Megabytes = Annotated[PositiveFloat | None, BeforeValidator(_megabytes)]


class _Section(BaseModel):
    env: dict[str, str] = {}
    network_mode: NetworkMode | None = None

    @property
    def variables(self) -> dict[str, str]:
        """`env`, with the default of each `${NAME:-default}`. The host's own variables never enter a sandbox."""
        found = {name: HOST_VARIABLE.fullmatch(value) for name, value in self.env.items()}
        return self.env | {name: match[1] for name, match in found.items() if match}


class HarborPhase(_Section):
    """The table `agent`, `verifier` or `solution`."""

    timeout_sec: PositiveFloat | None = None
    user: str | int | None = None
    environment_mode: str | None = None
    environment: object = None

    @property
    def user_name(self) -> str:
        """The user, or "" for the image's."""
        return "" if self.user is None else str(self.user)


class HarborEnvironment(_Section):
    """The table `environment`."""

    docker_image: str | None = None
    build_timeout_sec: PositiveFloat = 600
    os: str = "linux"
    cpus: PositiveFloat | None = None
    gpus: int | None = 0
    tpu: object = None
    workdir: str | None = None
    mcp_servers: list[object] = []
    healthcheck: HealthCheck | None = None
    allow_internet: bool = True
    memory_mb: Megabytes = Field(default=None, validation_alias=AliasChoices("memory_mb", "memory"))
    storage_mb: Megabytes = Field(default=None, validation_alias=AliasChoices("storage_mb", "storage"))


class HarborManifest(BaseModel):
    """The whole file. Keys that cannot change a score are ignored."""

    metadata: dict[str, object] = {}
    agent: HarborPhase = HarborPhase()
    verifier: HarborPhase = HarborPhase()
    solution: HarborPhase = HarborPhase()
    environment: HarborEnvironment = HarborEnvironment()
    steps: list[object] = []

    def network(self, phase: HarborPhase) -> NetworkMode:
        """Return the network that a phase asks for. As in Harbor, the default is the public internet."""
        older: NetworkMode = "public" if self.environment.allow_internet else "no-network"
        return phase.network_mode or self.environment.network_mode or older

    def unsupported(self, folder: Path, dockerfile: str) -> str:
        """Name a feature of the task that Evo2 lacks, or return "". `dockerfile` is the one to build, if any."""
        environment, verifier = self.environment, self.verifier
        sections = (environment, self.agent, verifier, self.solution)
        needs = {
            "several steps": self.steps,
            "Docker Compose": list(folder.glob("environment/*compose.y*ml")),
            "a GPU": environment.gpus,
            "a TPU": environment.tpu,
            "MCP servers": environment.mcp_servers,
            "another system than Linux": environment.os.lower() != "linux",
            "a separate verifier": verifier.environment or verifier.environment_mode == "separate",
            "variables of the host": any(None in section.variables.values() for section in sections),
            "BuildKit for its Dockerfile": NEEDS_BUILDKIT.search(dockerfile),
        }
        return next((what for what, needed in needs.items() if needed), "")


def read_manifest(path: Path) -> HarborManifest:
    """Read and check a `task.toml`. Raises BadInput, which names the key at fault."""
    try:
        return check_row(str(path), tomllib.loads(read_text(path, "task")), HarborManifest)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from None
