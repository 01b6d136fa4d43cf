"""Podman as the engine. It serves Docker's API from a process that lives only as long as the backend."""

import contextlib
import json
import os
import re
import resource
import shutil
import socket
import subprocess
import tempfile
import time
import tomllib
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import docker
import platformdirs
from docker.types import Ulimit

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.paths import cache_dir
from evo2.sandboxes.backends.docker.backend import Docker
from evo2.sandboxes.backends.docker.container import Container, exists
from evo2.sandboxes.base import HARNESS
from evo2.sandboxes.image_fetcher import registry_of

SERVE = """exec 3<&0
"$0" --default-mounts-file /dev/null system service --time 0 "unix://$1/socket" > "$1/log" 2>&1 &
service=$!
(read -r _ <&3; kill $service; rm -r "$1" "$2") &
wait $service"""
"""The service ends when its standard input does, so it goes even if we are killed.

The default mounts would put the host's subscription keys into each container, as on Red Hat's systems.
"""
START_TIMEOUT_S = 60


def _is_listening(path: Path) -> bool:
    """A socket's file is there a moment before it takes connections."""
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0


class PodmanService:
    """`podman system service`, on a socket in a folder that only this user can enter."""

    def __init__(self) -> None:
        """Start the service. Raises BadInput if Podman is missing or cannot run."""
        if not (program := shutil.which("podman")):
            raise BadInput("Podman is not installed (on Debian or Ubuntu: apt install podman)")
        # The cache is hidden from a model that is a command, and the link gives the short path that a socket needs.
        target = Path(tempfile.mkdtemp(prefix="podman-", dir=cache_dir()))
        (folder := Path(f"/tmp/evo2-{uuid.uuid4().hex}")).symlink_to(target)
        self.address, quiet = f"unix://{folder}/socket", subprocess.DEVNULL
        command = ["/bin/sh", "-c", SERVE, program, str(folder), str(target)]
        # When a container runs out of memory, Podman's monitor leaves a file named `oom` in its working folder.
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True, cwd=target
        )
        deadline = time.monotonic() + START_TIMEOUT_S
        while not _is_listening(folder / "socket"):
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


class PodmanClient(docker.APIClient):
    """Gives names and containers the meaning that they have in Docker, whatever Podman's own settings say."""

    def full_name(self, name: str) -> str:
        """Return an image's name with its registry. Podman would match a short one to any registry's image."""
        if re.fullmatch(r"(sha256:)?[0-9a-f]{12,64}", name) or name.startswith(f"{registry_of(name)}/"):
            return name
        if exists(super().inspect_image, built_here := f"localhost/{name}"):
            return built_here
        return f"docker.io/{name}" if "/" in name else f"docker.io/library/{name}"

    def inspect_image(self, image: str) -> Any:
        return super().inspect_image(self.full_name(image))  # type: ignore[no-untyped-call]

    def history(self, image: str) -> Any:
        return super().history(self.full_name(image))  # type: ignore[no-untyped-call]

    def remove_image(self, image: str, *arguments: Any, **options: Any) -> Any:
        return super().remove_image(self.full_name(image), *arguments, **options)

    def pull(self, repository: str, *arguments: Any, **options: Any) -> Any:
        return super().pull(self.full_name(repository), *arguments, **options)

    def create_container_from_config(self, config: Any, *arguments: Any, **options: Any) -> Any:
        """Create a container without the variables of containers.conf."""
        own = (self.inspect_image(config["Image"]).get("Config") or {}).get("Env") or []
        config |= {"UnsetEnvAll": True, "Env": [*own, *(config["Env"] or [])]}
        return super().create_container_from_config(config, *arguments, **options)  # type: ignore[no-untyped-call]


def _check_no_mounts() -> None:
    """Raise BadInput if containers.conf adds a mount to every container. The API can neither drop nor list it."""
    folders = ("/usr/share", "/etc", platformdirs.user_config_dir())
    files = [
        path
        for folder in (Path(each, "containers") for each in folders)
        for path in (folder / "containers.conf", *sorted(folder.glob("containers.conf.d/*.conf")))
    ]
    files = [Path(only)] if (only := os.environ.get("CONTAINERS_CONF")) else files
    set_in: dict[str, Path | None] = {}
    for path in (*files, Path(os.environ.get("CONTAINERS_CONF_OVERRIDE", os.devnull))):
        with contextlib.suppress(OSError, ValueError):  # Podman has started, so it has not read this file either
            settings = tomllib.loads(path.read_text()).get("containers", {})
            set_in |= {key: path if settings[key] else None for key in ("volumes", "mounts") if key in settings}
    for key, source in set_in.items():
        if source:
            raise BadInput(
                f"every sandbox would see the host's files, through `{key}` in {source}; "
                "set CONTAINERS_CONF to a copy without that key"
            )


class _PodmanContainer(Container):
    def _past_actions(self, filters: dict[str, Any]) -> Iterator[str]:
        # Given a time that has passed, as the SDK would, Podman hangs up before it has read its log.
        query = {"since": "1", "stream": "false", "filters": json.dumps(filters)}
        reply = self._api.get(f"{self._api.base_url}/events", params=query, timeout=self._api.timeout)
        reply.raise_for_status()
        return (json.loads(line).get("Action") for line in reply.text.splitlines() if line)

    def _has_restarted(self) -> bool:
        return False  # there is no daemon


class Podman(Docker):
    """Sandboxes as Podman containers, with or without root."""

    name = "podman"
    _container = _PodmanContainer
    _harness_root = HARNESS, "."  # unpacked from above, the files would miss the volume

    def __init__(self, config: SandboxConfig, private: Sequence[Path] = ()) -> None:
        self._service = PodmanService()
        # Podman may copy the host's proxies, passwords too, into a container that does not set them.
        self._variables = {name: "" for name in os.environ if name.lower().endswith("_proxy")}
        # Podman is our child, and fails if it sets a limit above ours, as in a batch job or a container.
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        processes = resource.getrlimit(resource.RLIMIT_NPROC)[1] % (1 << 64)
        processes = min(processes, int(Path("/proc/sys/kernel/pid_max").read_text()))  # Podman lowers its own to this
        self._ulimits = [Ulimit(name=name, soft=n, hard=n) for name, n in (("nofile", files), ("nproc", processes))]
        try:
            _check_no_mounts()
            super().__init__(config, private)
        except BaseException:
            self._service.close()
            raise

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._service.close()

    def images(self) -> set[str]:
        names = super().images()
        return names | {re.sub(r"^(docker\.io/(library/)?|localhost/)", "", name) for name in names}

    def _connect(self) -> docker.APIClient:
        return PodmanClient(self._service.address, max_pool_size=self.config.workers + 8)

    def _no_engine(self, error: Exception) -> Outage:
        return Outage(f"Podman does not answer ({one_line(error, 200)}); `podman info` should work", lasting=True)
