"""The interface of a sandbox backend. All it must do is start the guest (sandbox/guest), with pipes attached."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput
from evo2.core.harness import Harness
from evo2.core.images import Image, ImageRecipe, image_name
from evo2.core.sandbox_needs import ROOT, SandboxNeeds, is_root
from evo2.sandboxes.runtime import guest_runtime

RUNTIME = "/evo2/runtime"
PYTHON = f"{RUNTIME}/bin/python3"
HARNESS = "/evo2/harness"
DEPENDENCIES = "/evo2/dependencies"
SCRATCH = "/tmp/.evo2"
HOSTNAME = "sandbox"
FIND_GUEST = f"import sys; sys.path.append('{RUNTIME}/own')"
_START_GUEST = f"{FIND_GUEST}; import guest.main as m; m.main()"
ENVIRONMENT = {"PYTHONHASHSEED": "0", "TZ": "UTC", "LANG": "C.UTF-8", "EVO2_PYTHON": PYTHON}
KEPT_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"]
NEEDS_USER_NAMESPACES = "it needs user namespaces, which on Ubuntu 24.04 and later AppArmor must allow"
MIN_FREE_BYTES = 200 << 20
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class SandboxSpec:
    """What one sandbox must hold, besides the folder `guest_runtime()` at /evo2/runtime and a writable /tmp."""

    workdir: str = "/workspace"
    """The writable folder in which commands run. An empty string means the image's own working folder."""
    image: Image | None = None
    """The image to run in, or None for the backend's default."""
    harness: Harness | None = None
    """The harness whose `files` are mounted read-only at /evo2/harness. A grader's sandbox has none."""
    dependencies: str | None = None
    """The name of a persistent store to mount at /evo2/dependencies. It is read-only if there is a `harness`."""
    network: bool = False
    """Whether the sandbox gets a network. Without one, it must reach nothing but its own loopback."""
    needs: SandboxNeeds = field(default_factory=SandboxNeeds)
    """The task's needs. A backend may leave them all to the guest, and report what it knows on its `Guest`."""


class NoNetworkToJoin(BadInput):
    """A backend cannot add a network to a sandbox that is already running."""


class Guest(ABC):
    """The host's handle on a started sandbox, whose first process runs `COMMAND` with `ENVIRONMENT`."""

    COMMAND: ClassVar[Sequence[str]] = (PYTHON, "-I", "-S", "-c", _START_GUEST)
    ENVIRONMENT: ClassVar[Mapping[str, str]] = ENVIRONMENT
    image: str = ""
    """The digest of the image that it runs in, or "" if it uses the host's own programs."""
    own_disks: Sequence[str] = ()
    """File systems that hold only this sandbox's files. The guest watches their size."""
    rlimits: Mapping[str, int] = {}
    """The resource limits that the guest sets on each command, by names such as `RLIMIT_NPROC`."""
    user: str = ROOT
    """The image's `USER`. The guest itself always runs as root."""
    entry_point: Sequence[str] = ()
    """The image's `ENTRYPOINT`. The backend does not run it."""
    affinity: Sequence[int] = ()
    """The processors to which the guest ties each command, where nothing else enforces `SandboxNeeds.cpus`."""

    @abstractmethod
    def read(self) -> bytes:
        """Wait for some of the guest's standard output and return it. Return no bytes once the output has ended."""

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Write all of `data` to the guest's standard input. Raises OSError if the guest has ended."""

    @abstractmethod
    def outage(self) -> str:
        """Return what went wrong outside the sandbox when it ended early, or "" if the code inside is to blame.

        An outage leaves the trial unscored, so this must ask nothing of the guest. It may also raise Outage itself.
        """

    @abstractmethod
    def close(self) -> None:
        """End the guest and all its descendants. It must be safe to call this from any thread, and more than once."""

    def passed_limit(self) -> str:
        """Return the limit that the host sees the sandbox has passed: "memory", "disk", or "" for none."""
        return ""

    def host_fault(self) -> str:
        """Return what the host has done to the sandbox's processes since the last call, or "". It is an outage."""
        return ""

    def connect(self) -> None:
        """Give the running sandbox a network. Without this method, it gets the proxy of `sandbox.internet`."""
        raise NoNetworkToJoin

    def stderr_tail(self) -> str:
        """Return the end of the guest's standard error, for error messages."""
        return ""


class SandboxBackend(ABC):
    """Starts sandboxes. Files, commands, time limits and model calls all go through the guest's pipes.

    `sandbox.backend` names a subclass or an instance. Its methods are called from many threads.
    """

    name: str
    """It is stored with a run, which resumes only on a backend of the same name."""
    runs_images: bool = False
    """Whether it can start a sandbox from an image. If not, tasks that need one are refused."""
    switches_users: bool = False
    """Whether root in a sandbox can become another user. If not, tasks that need one are refused."""
    limits_cpus: bool = False
    """Whether it honours `SandboxNeeds.cpus`. If not, tasks that set it are refused."""

    def __init__(self, config: SandboxConfig | None = None, private: Sequence[Path] = ()) -> None:
        """No sandbox may see the `private` paths of the host. Raises BadInput if the backend cannot run here."""
        self.config, self.private = config or SandboxConfig(), private

    @abstractmethod
    def start(self, spec: SandboxSpec, limits: SandboxConfig) -> Guest:
        """Start one sandbox under the memory, process and disk `limits`. Raises Outage if that fails."""

    @cached_property
    def runtime(self) -> str:
        """A name for the interpreter that the sandboxes get. Dependencies are installed once for each such name."""
        return guest_runtime().name

    def caps(self) -> dict[str, str]:
        """Return how "memory", "processes" and "disk" are limited here, for `evo2 doctor` and the report."""
        return {}

    def attach(self, log: Callable[[str], None], stop: threading.Event) -> None:
        """Receive a function that reports slow work, such as a pull, and the event that is set when the run stops."""

    def limit_waiting(self, check_time: Callable[[], None]) -> None:
        """Receive a function to call during a wait for a registry's pull limit. It raises once the time is up."""

    def images(self) -> set[str]:
        """Return the names of the images that are here. A cluster sends a task to a node that has its image."""
        return set()

    def expect(self, images: Sequence[Image]) -> None:
        """Note that these images will be needed, in this order. Raises BadInput if the backend cannot run one."""
        for image in () if self.runs_images else images:
            if not (isinstance(image, ImageRecipe) and image.only_tools):
                raise BadInput(
                    f"the image {image_name(image)} is needed; set sandbox.backend to docker, podman or apptainer"
                )

    def prefetch(self, images: Sequence[Image]) -> None:
        """Start to fetch just these images. A cluster tells each node the few that it will send there next."""

    def check_image(self, image: Image) -> None:
        """Raise BadInput if this is a kind of image that the backend cannot get. It is asked before any spending."""

    def check_needs(self, needs: SandboxNeeds) -> None:
        """Raise BadInput, naming the need, if this backend cannot meet it."""
        if needs.user and not is_root(needs.user) and not self.switches_users:
            raise BadInput(
                f"a task runs as the user {needs.user[:80]}, and {self.name} has only root; set sandbox.backend=docker"
            )
        if needs.cpus and not self.limits_cpus:
            raise BadInput(f"a task limits its CPUs, which {self.name} cannot; set sandbox.backend=docker")

    def close(self) -> None:
        """Free what the backend holds. It is called after all its sandboxes are closed."""
