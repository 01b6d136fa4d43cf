"""All that a sandbox backend must do: start the guest, with pipes attached."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput
from evo2.core.harness import Harness
from evo2.core.images import Image, ImageRecipe, image_name
from evo2.sandboxes.runtime import guest_runtime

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
    """What one sandbox must hold, besides the folder `guest_runtime()` at /evo2/runtime and a writable /tmp."""

    workdir: str = "/workspace"
    """A writable folder. Empty for the image's own."""
    image: Image | None = None
    """None for the backend's default."""
    harness: Harness | None = None
    """Its `files` are mounted read-only at /evo2/harness."""
    dependencies: str | None = None
    """The name of a lasting store, mounted at /evo2/dependencies: read-only beside a harness, and else writable."""
    network: bool = False
    """Without it, the sandbox must reach nothing but its own loopback."""


class Guest(ABC):
    """The host's handle on a started sandbox, whose first process runs `COMMAND` with `ENVIRONMENT`."""

    COMMAND: ClassVar[Sequence[str]] = GUEST
    ENVIRONMENT: ClassVar[Mapping[str, str]] = ENVIRONMENT
    image: str = ""
    """A digest that names what it runs in, or "" for the host's own programs."""
    own_disks: Sequence[str] = ()
    """File systems that hold only this sandbox's files. The guest watches their size."""
    rlimits: Mapping[str, int] = {}
    """For the guest to set on each command, by names such as `RLIMIT_NPROC`."""

    @abstractmethod
    def read(self) -> bytes:
        """Wait for some of its standard output. Empty at the end."""

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Write all of this to its standard input. Raises OSError if it has ended."""

    @abstractmethod
    def outage(self) -> str:
        """After an unexpected end: what went wrong outside the sandbox, or "" if the code inside is to blame.

        An outage leaves the trial unscored, so this must ask nothing of the guest. It may also raise Outage itself.
        """

    @abstractmethod
    def close(self) -> None:
        """End it with all its descendants. This must be safe from any thread, and twice."""

    def passed_limit(self) -> str:
        """Which limit the host itself sees passed: "memory", "disk", or "" for none."""
        return ""

    def connect(self) -> None:
        """Give the running sandbox a network. Raises BadInput if that cannot be done."""
        raise BadInput("this backend cannot give a running sandbox a network; set sandbox.backend=docker")

    def stderr_tail(self) -> str:
        """The end of its standard error, for messages."""
        return ""


class SandboxBackend(ABC):
    """Starts sandboxes. Files, commands, time limits and model calls all go through the guest's pipes.

    `sandbox.backend` names a subclass or an instance. Its methods are called from many threads.
    """

    name: str
    """Stored with a run, which resumes only on a backend of the same name."""
    runs_images: bool = False
    """If it is false, tasks that need an image are refused."""

    def __init__(self, config: SandboxConfig | None = None, private: Sequence[Path] = ()) -> None:
        """No sandbox may see the `private` paths of the host. Raises BadInput if the backend cannot run here."""
        self.config, self.private = config or SandboxConfig(), private

    @abstractmethod
    def start(self, spec: SandboxSpec, limits: SandboxConfig) -> Guest:
        """Start one sandbox under the memory, process and disk `limits`. Raises Outage if that fails."""

    @cached_property
    def runtime(self) -> str:
        """A name for the interpreter that its sandboxes get. Installed dependencies are kept apart by it."""
        return guest_runtime().name

    def caps(self) -> dict[str, str]:
        """How each limit is enforced on this machine, for `evo2 doctor` and the report."""
        return {}

    def attach(self, log: Callable[[str], None], stop: threading.Event) -> None:
        """Where to report slow work, such as pulling an image, and the event that ends a wait for it."""

    def images(self) -> set[str]:
        """The names of the images that it holds. A cluster sends a task to a node that has its image."""
        return set()

    def expect(self, images: Sequence[Image]) -> None:
        """These images will be asked for, in this order. Raises BadInput if it cannot run one."""
        for image in () if self.runs_images else images:
            if not (isinstance(image, ImageRecipe) and image.only_tools):
                raise BadInput(f"the image {image_name(image)} is needed; set sandbox.backend=docker")

    def close(self) -> None:
        """Free what it holds, once its sandboxes are closed."""
