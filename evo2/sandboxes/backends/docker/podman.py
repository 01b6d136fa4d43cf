"""Podman as the engine. It serves Docker's API from a process that lives only as long as the backend."""

import resource
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import docker
from docker.types import Ulimit

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Outage, one_line
from evo2.sandboxes.backends.docker.backend import Docker
from evo2.sandboxes.base import HARNESS

SERVE = """exec 3<&0
"$0" system service --time 0 "unix://$1/socket" > "$1/log" 2>&1 &
service=$!
(read -r _ <&3; kill $service; rm -r "$1") &
wait $service"""
"""The service ends when its standard input does, so it goes even if we are killed."""
START_TIMEOUT_S = 60


class PodmanService:
    """`podman system service`, on a socket in a folder that only this user can enter."""

    def __init__(self) -> None:
        """Start the service. Raises BadInput if Podman is missing or cannot run."""
        if not (program := shutil.which("podman")):
            raise BadInput("Podman is not installed (on Debian or Ubuntu: apt install podman)")
        folder = Path(tempfile.mkdtemp(prefix="evo2-podman-", dir="/tmp"))  # a socket's path must be short
        self.address, quiet = f"unix://{folder}/socket", subprocess.DEVNULL
        command = ["/bin/sh", "-c", SERVE, program, str(folder)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
        )
        deadline = time.monotonic() + START_TIMEOUT_S
        while not (folder / "socket").exists():
            if self._process.poll() is not None or time.monotonic() > deadline:
                why = one_line((folder / "log").read_text(errors="replace")[-250:])
                self.close()
                raise BadInput(f"Podman cannot start here ({why}); `podman info` should work")
            time.sleep(0.02)

    def close(self) -> None:
        """End the service."""
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()


class Podman(Docker):
    """Sandboxes as Podman containers, with or without root."""

    name = "podman"
    _harness_root = HARNESS, "."  # unpacked from above, the files would miss the volume

    def __init__(self, config: SandboxConfig, private: Sequence[Path] = ()) -> None:
        self._service = PodmanService()
        # Podman is our child, and fails if it sets a limit above ours, as in a batch job or a container.
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        processes = resource.getrlimit(resource.RLIMIT_NPROC)[1] % (1 << 64)
        processes = min(processes, int(Path("/proc/sys/kernel/pid_max").read_text()))  # Podman lowers its own to this
        self._ulimits = [Ulimit(name=name, soft=n, hard=n) for name, n in (("nofile", files), ("nproc", processes))]
        try:
            super().__init__(config, private)
        except BaseException:
            self._service.close()
            raise

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._service.close()

    def _connect(self) -> docker.APIClient:
        return docker.APIClient(self._service.address, max_pool_size=self.config.workers + 8)

    def _no_engine(self, error: Exception) -> Outage:
        return Outage(f"Podman does not answer ({one_line(error, 200)}); `podman info` should work", lasting=True)
