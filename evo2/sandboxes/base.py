"""All that a sandbox backend must do: start the guest, with pipes attached."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput
from evo2.core.harness import Harness
from evo2.core.images import Image, ImageRecipe, image_name

RUNTIME = "/evo2/runtime"
PYTHON = f"{RUNTIME}/bin/python3"
HARNESS = "/evo2/harness"
DEPENDENCIES = "/evo2/dependencies"
SCRATCH = "/tmp/.evo2"
HOSTNAME = "sandbox"
GUEST = [PYTHON, "-I", "-S", "-c", f"import sys; sys.path.append('{RUNTIME}/own'); import guest.main as m; m.main()"]
ENVIRONMENT = {"PYTHONHASHSEED": "0", "TZ": "UTC", "LANG": "C.UTF-8", "EVO2_PYTHON": PYTHON}
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class SandboxSpec:
    workdir: str = "/workspace"
    image: Image | None = None
    harness: Harness | None = None
    """Mounted read-only."""
    dependencies: str | None = None
    """The name of a lasting store. It is mounted read-only beside a harness, and else to be filled."""
    network: bool = False


class Guest(Protocol):
    """A started guest process."""

    @property
    def image(self) -> str:
        """A digest that names what it runs in, or "" for the host's own programs."""

    @property
    def own_disks(self) -> list[str]:
        """File systems that hold only this sandbox's files, for the guest's disk watchdog."""

    @property
    def rlimits(self) -> Mapping[str, int]: ...

    def read(self) -> bytes:
        """Wait for some of its standard output. Empty at the end."""

    def write(self, data: bytes) -> None: ...

    def passed_limit(self) -> str:
        """Which cap the host itself sees passed: "memory", "disk", or "" for none."""

    def outage(self) -> str:
        """After an unexpected end: what the host, asking nothing of the guest, finds wrong outside it. Or "".

        It may also raise the Outage itself.
        """

    def connect(self) -> None:
        """Give it a network."""

    def stderr_tail(self) -> str:
        """The end of its standard error."""

    def close(self) -> None:
        """End it with all its descendants. Safe from any thread, and twice."""


class SandboxBackend(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def runtime(self) -> str:
        """A name for the interpreter that its sandboxes get."""

    def caps(self) -> dict[str, str]:
        """How each cap is held on this machine."""

    def attach(self, log: Callable[[str], None], stop: threading.Event) -> None:
        """Where news of slow work goes, and what ends a wait for it."""

    def images(self) -> set[str]:
        """The names of those that it holds."""

    def expect(self, images: Sequence[Image]) -> None:
        """These will be asked for, in this order."""

    def start(self, spec: SandboxSpec, limits: SandboxConfig) -> Guest:
        """Raises Outage."""

    def close(self) -> None: ...


def check_needs_no_image(images: Sequence[Image]) -> None:
    for image in images:
        if not (isinstance(image, ImageRecipe) and image.only_tools):
            raise BadInput(f"the image {image_name(image)} is needed; set sandbox.backend=docker")
