"""Sandboxes as Docker containers. Files travel through the API, never by bind mount, so the engine may be remote."""

import contextlib
import functools
import platform
import posixpath
import shlex
import shutil
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import docker
from docker.errors import APIError, DockerException
from docker.types import Ulimit

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.harness import Harness
from evo2.core.images import Image, image_name, is_image_file
from evo2.core.locks import lock_file
from evo2.core.paths import cache_dir
from evo2.core.sandbox_needs import ROOT, is_root
from evo2.core.text import digest
from evo2.sandboxes.backends.docker.archive import archive, archive_folder
from evo2.sandboxes.backends.docker.container import ENGINE_ERRORS, Container, engine_faults, exists
from evo2.sandboxes.backends.docker.images import ImageProvider
from evo2.sandboxes.base import (
    DEFAULT_PATH,
    DEPENDENCIES,
    HARNESS,
    HOSTNAME,
    KEPT_CAPABILITIES,
    MIN_FREE_BYTES,
    RUNTIME,
    SandboxBackend,
    SandboxSpec,
)
from evo2.sandboxes.cpus import pick_cpus
from evo2.sandboxes.harness_mounts import HarnessMounts
from evo2.sandboxes.owners import ResourceOwner
from evo2.sandboxes.process_guest import process_rlimits
from evo2.sandboxes.runtime import PACKER, guest_runtime, note_use, own_files, runtime_name

OWNER_LABEL = "evo2.owner"
PYTHON_IMAGE = "python:3.12-slim"
NO_SUCH_COMMAND = 127
SERVICE_CAPABILITIES = [
    "AUDIT_WRITE",
    "FSETID",
    "MKNOD",
    "NET_BIND_SERVICE",
    "NET_RAW",
    "SETFCAP",
    "SETPCAP",
    "SYS_CHROOT",
]
"""The rest of Docker's defaults, which servers such as sshd need."""
GO_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
"""Podman names a machine as Go does."""
MIN_CPUS = 0.01
CLEANUP_TIMEOUT_S = 10


def clear_up(environment: Mapping[str, str]) -> bool:
    """Remove what dead campaigns left on the engine that these DOCKER_ variables name. Return False if any stays."""
    try:
        with contextlib.closing(docker.from_env(environment=dict(environment), timeout=CLEANUP_TIMEOUT_S).api) as api:
            return remove_leftovers(api)
    except ENGINE_ERRORS:
        return False


def remove_leftovers(api: docker.APIClient) -> bool:
    failed = []

    def remove(owner: str) -> bool:
        failed.append(not _remove_owned(api, owner))
        return not failed[-1]

    ResourceOwner(engine_name(api.info()), remove).close()
    return not any(failed)


def engine_name(info: Mapping[str, object]) -> str:
    """Return a name for the engine. Its id is not enough: before Docker 23, engines on one machine share it."""
    if "BuildahVersion" in info:  # Podman makes up an id for each call
        return f"podman-{digest(info.get('Name'), info.get('DockerRootDir'))[:12]}"
    return f"docker-{digest(info.get('ID'), info.get('DockerRootDir'))[:12]}"


def _remove_owned(api: docker.APIClient, owner: str) -> bool:
    def remove(container: Mapping[str, str]) -> None:
        with contextlib.suppress(APIError):
            api.remove_container(container["Id"], force=True, v=True)

    owned = {"label": f"{OWNER_LABEL}={owner}"}
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(remove, api.containers(all=True, filters=owned)))
        for volume in api.volumes(filters=owned).get("Volumes") or []:
            api.remove_volume(volume["Name"], force=True)
        return not api.containers(all=True, filters=owned)
    except ENGINE_ERRORS:
        return False


class Docker(SandboxBackend):
    name = "docker"
    runs_images = switches_users = limits_cpus = True
    _ulimits: list[Ulimit] | None = None
    _variables: Mapping[str, str] = {}
    _container = Container
    _harness_root = posixpath.split(HARNESS)
    """Where a harness's archive is unpacked, and its top folder. Docker sets no time on the former."""

    def __init__(self, config: SandboxConfig, private: Sequence[Path] = ()) -> None:
        super().__init__(config, private)
        try:
            self._api = self._connect()
            self._info = self._api.info()
        except (DockerException, OSError) as error:
            raise self._no_engine(error) from error
        if (
            self._info.get("Rootless") and self._info.get("CgroupVersion") == "1"
        ):  # Podman claims limits that it ignores
            self._info |= dict.fromkeys(("MemoryLimit", "PidsLimit", "CpuCfsQuota"), False)
        self._volume_locks: dict[str, threading.Lock] = {}
        engine = engine_name(self._info)
        self._images = ImageProvider(self._api, engine, config)
        self._filled: set[str] = set()
        self._harness_mounts = HarnessMounts(self._remove_harness_volume)
        self._owner = ResourceOwner(engine, functools.partial(_remove_owned, self._api))
        self._labels = {OWNER_LABEL: self._owner.id}
        machine = self._info.get("Architecture", "")
        can_use_host_python = sys.platform == "linux" and GO_MACHINES.get(machine, machine) == platform.machine()
        self._python_image = config.python_image or (None if can_use_host_python else PYTHON_IMAGE)
        try:
            with engine_faults("prepare the sandbox's Python"):
                if self._python_image:
                    self.runtime = runtime_name(self._images.get(self._python_image)["Id"])
                    self._runtime_volume(self._python_image)
                else:
                    self.runtime = guest_runtime().name
        except BaseException:
            self.close()
            raise

    def _connect(self) -> docker.APIClient:
        return docker.from_env(max_pool_size=self.config.workers + 8).api

    def _no_engine(self, error: Exception) -> Outage:
        return Outage("no Docker engine answers (start one, or set DOCKER_HOST)", lasting=True)

    def caps(self) -> dict[str, str]:
        return {
            "memory": "cgroup" if self._info.get("MemoryLimit") else "rlimit for each process, watchdog on the sum",
            "processes": "cgroup and watchdog" if self._info.get("PidsLimit") else "watchdog only",
            "disk": "watchdog and a file size rlimit",
        }

    def attach(self, log: Callable[[str], None], stop: threading.Event) -> None:
        self._images.log, self._images.stop = log, stop

    def limit_waiting(self, check_time: Callable[[], None]) -> None:
        self._images.check_time = check_time

    def images(self) -> set[str]:
        with engine_faults("list its images"):
            listed = self._api.images()
        names = {name for image in listed for key in ("RepoTags", "RepoDigests") for name in image.get(key) or []}
        return names | {name.removesuffix(":latest") for name in names}

    def expect(self, images: Sequence[Image]) -> None:
        self._images.expect(images)

    def check_image(self, image: Image) -> None:
        if is_image_file(image):
            raise BadInput(f"{image} is an image file; load it into the engine, or set sandbox.backend=apptainer")

    def prefetch(self, images: Sequence[Image]) -> None:
        self._images.prefetch(images)

    def start(self, spec: SandboxSpec, limits: SandboxConfig) -> Container:
        release = self._harness_mounts.hold(spec.harness)
        try:
            return self._start(spec, limits, release)
        except BaseException:
            release()
            raise

    def _start(self, spec: SandboxSpec, limits: SandboxConfig, release: Callable[[], None]) -> Container:
        if self._disk_is_full():
            raise Outage(f"the disk of the container engine is full; free some of {self._info['DockerRootDir']}")
        note_use(self.runtime, spec.dependencies)
        with engine_faults("start a container"):
            self.check_image(name := spec.image or self.config.image)
            image = self._images.get(name)
            binds = [f"{self._runtime_volume(name)}:{RUNTIME}:ro"]
            if spec.dependencies and spec.harness and not self._has_volume(spec.dependencies):
                raise Outage("the volume with the harness's dependencies was removed", lasting=True)
            if spec.dependencies:
                binds.append(f"{spec.dependencies}:{DEPENDENCIES}:{'ro' if spec.harness else 'rw'}")
            if spec.harness:
                binds.append(f"{self._harness_volume(spec.harness, name)}:{HARNESS}:ro")
            settings, needs = image.get("Config") or {}, spec.needs
            has_path = any(entry.startswith("PATH=") for entry in settings.get("Env") or [])
            cpus = min(needs.cpus or 0, self._info["NCPU"])
            has_quota = self._info.get("CpuCfsQuota")
            host = self._api.create_host_config(
                binds=binds,
                network_mode=self.config.network if spec.network else "none",
                mem_limit=limits.memory_mb << 20,
                memswap_limit=limits.memory_mb << 20,
                pids_limit=2 * limits.processes,
                cap_drop=["ALL"],
                cap_add=KEPT_CAPABILITIES + SERVICE_CAPABILITIES * needs.services,
                # Another user may need sudo, which gains no more than the root of any other task has.
                security_opt=["no-new-privileges"] * (is_root(needs.user) and not needs.services),
                nano_cpus=int(max(cpus, MIN_CPUS) * 1e9) if cpus and has_quota else None,
                extra_hosts={HOSTNAME: "127.0.0.1"} if needs.services else None,
                log_config=docker.types.LogConfig(type="none"),
                init=False,
                ulimits=self._ulimits,
            )
            created = self._api.create_container(
                image["Id"],
                entrypoint=list(Container.COMMAND),
                user="0",
                hostname=HOSTNAME,
                stdin_open=True,
                environment={
                    **self._variables,
                    **Container.ENVIRONMENT,
                    **({} if has_path else {"PATH": DEFAULT_PATH}),
                },
                healthcheck={"test": ["NONE"]},
                # Else the SDK copies the proxies of ~/.docker/config.json, passwords too, into the environment.
                use_config_proxy=False,
                labels=self._labels,
                host_config=host,
            )
            # A registry's digest can be pulled; an image that was built here has only its id.
            pinned = (image.get("RepoDigests") or [f"{image_name(name)}@{image['Id']}"])[0]
            network, disk = self.config.network, limits.disk_mb << 20
            container = self._container(self._api, created["Id"], pinned, network, disk, self._disk_is_full, release)
            container.user, container.entry_point = settings.get("User") or ROOT, settings.get("Entrypoint") or ()
            container.affinity = () if has_quota else pick_cpus(needs.cpus)
            if not self._info.get("MemoryLimit"):
                container.rlimits = {**container.rlimits, "RLIMIT_DATA": process_rlimits(limits)["RLIMIT_DATA"]}
            return container

    def close(self) -> None:
        self._images.close()
        self._owner.close()
        self._api.close()

    def _disk_is_full(self) -> bool:
        """Whether the engine is out of disk space. This can be known only for an engine on this machine."""
        try:
            free = shutil.disk_usage(self._info["DockerRootDir"]).free
        except (OSError, KeyError):
            return False
        return self._api.base_url.startswith("http+docker://local") and free < MIN_FREE_BYTES

    @contextlib.contextmanager
    def _writer_container(self, image: Image, volume: str, at: str, script: str = "") -> Iterator[str]:
        """Create a container through which the volume can be written. It runs only our own code."""
        host = self._api.create_host_config(binds=[f"{volume}:{at}"], network_mode="none", ulimits=self._ulimits)
        container = self._api.create_container(
            self._images.get(image)["Id"],
            entrypoint=["/bin/sh", "-c", script],
            user="0",
            use_config_proxy=False,
            labels=self._labels,
            host_config=host,
        )["Id"]
        try:
            yield container
        finally:
            self._api.remove_container(container, force=True, v=True)

    def _volume_name(self, harness_digest: str) -> str:
        return f"evo2-{self._owner.id[:12]}-{harness_digest}"

    def _remove_harness_volume(self, harness_digest: str) -> None:
        self._filled.discard(volume := self._volume_name(harness_digest))
        with contextlib.suppress(*ENGINE_ERRORS):  # what stays is removed when the campaign ends
            self._api.remove_volume(volume)

    def _harness_volume(self, harness: Harness, image: Image) -> str:
        volume = self._volume_name(harness.digest)
        with self._volume_locks.setdefault(volume, threading.Lock()):
            if volume not in self._filled or not self._has_volume(volume):
                self._api.create_volume(volume, labels=self._labels)
                parent, folder = self._harness_root
                files = {f"{folder}/{path}": file for path, file in harness.files.items()}
                with self._writer_container(image, volume, HARNESS) as container:
                    self._api.put_archive(container, parent, archive(files))
                self._filled.add(volume)
        return volume

    def _runtime_volume(self, image: Image) -> str:
        """Return the volume with the guest's interpreter, which all campaigns share. `image` serves to fill it."""
        with self._volume_locks.setdefault(self.runtime, threading.Lock()):
            if self.runtime not in self._filled or not self._has_volume(self.runtime):
                with lock_file(cache_dir() / f"{self.runtime}.volume.lock"):
                    self._api.create_volume(self.runtime, labels={"evo2.runtime": self._python_image or "host"})
                    self._fill_runtime(image)
                self._filled.add(self.runtime)
        return self.runtime

    def _fill_runtime(self, image: Image) -> None:
        script = (
            f"command -v python3 || exit {NO_SUCH_COMMAND}; "
            f"cd {RUNTIME} && rm -rf bin lib lib64 shared && exec {shlex.join(['python3', '-IS', PACKER, RUNTIME])}"
        )
        with self._writer_container(self._python_image or image, self.runtime, RUNTIME, script) as container:
            if self._is_runtime_ready(container):
                return
            if not self._python_image:
                self._api.put_archive(container, RUNTIME, archive_folder(guest_runtime(), last="ready"))
                return
            self._api.put_archive(container, RUNTIME, archive(own_files()))
            self._api.start(container)
            status = self._api.wait(container, timeout=600)["StatusCode"]
            if self._is_runtime_ready(container):
                return
            log = self._api.logs(container).decode(errors="replace")
        self._api.remove_volume(self.runtime, force=True)
        cause = "it has no python3" if status == NO_SUCH_COMMAND else one_line(log[-200:])
        raise BadInput(
            f"cannot take a Python from {self._python_image}: {cause}; set sandbox.python_image={PYTHON_IMAGE}"
        )

    def _has_volume(self, name: str) -> bool:
        """Whether it exists. For a pruned volume the engine would mount an empty one, and the harness be blamed."""
        return exists(self._api.inspect_volume, name)

    def _is_runtime_ready(self, container: str) -> bool:
        return exists(lambda: b"".join(self._api.get_archive(container, f"{RUNTIME}/ready")[0]))
