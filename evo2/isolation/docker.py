"""Sandboxes as Docker containers. Files travel through the API, never by bind mount, so the engine may be remote."""

import contextlib
import fcntl
import io
import posixpath
import shlex
import shutil
import tarfile
import threading
from collections import defaultdict
from collections.abc import Iterator

import docker
from docker.errors import APIError, DockerException, ImageNotFound, NotFound

from evo2.core.config import SandboxConfig
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.files import FIXED_TIME, Files
from evo2.core.harness import Harness
from evo2.core.paths import cache_dir
from evo2.core.text import Json, digest
from evo2.isolation.backend import DEFAULT_PATH, ENVIRONMENT, GUEST, HARNESS, HOSTNAME, RUNTIME, Spec
from evo2.isolation.container import ENGINE_ERRORS, Container
from evo2.isolation.owners import Owner
from evo2.isolation.runtime import PACKER, own_files, runtime_name

OWNER_LABEL = "evo2.owner"
PYTHON_IMAGE = "python:3.12-slim"
NO_SUCH_COMMAND = 127
KEPT_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"]
MIN_FREE_BYTES = 200 << 20


@contextlib.contextmanager
def _engine_faults(doing: str) -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        cause = error.explanation if isinstance(error, APIError) else error
        raise Outage(f"Docker failed to {doing}: {one_line(cause, 200)}") from error


class Docker:
    name = "docker"

    def __init__(self, config: SandboxConfig) -> None:
        self._config = config
        try:
            self._api = docker.from_env(max_pool_size=config.workers + 8).api
            self._info = self._api.info()
        except (DockerException, OSError) as error:
            raise Outage("no Docker engine answers (start one, or set DOCKER_HOST)", lasting=True) from error
        self._lock = threading.Lock()
        self._turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._images: dict[str, Json] = {}
        self._filled: set[str] = set()
        self._owner = Owner(f"docker-{digest(self._info.get('ID'))[:12]}", self._remove_owned)
        self._labels = {OWNER_LABEL: self._owner.id}
        try:
            with _engine_faults("prepare the sandbox's Python"):
                self._runtime = self._find_runtime()
        except BaseException:
            self.close()
            raise

    def caps(self) -> dict[str, str]:
        return {
            "memory": "cgroup" if self._info.get("MemoryLimit") else "watchdog only",
            "processes": "cgroup and watchdog" if self._info.get("PidsLimit") else "watchdog only",
            "disk": "watchdog and a file size rlimit",
        }

    def start(self, spec: Spec) -> Container:
        config = self._config
        if self._disk_is_full():
            raise Outage(f"the disk of the Docker engine is full; free some of {self._info['DockerRootDir']}")
        with _engine_faults("start a container"):
            name = spec.image or config.image
            image = self._image(name)
            binds = [f"{self._runtime}:{RUNTIME}:ro"]
            if spec.harness:
                binds.append(f"{self._harness_volume(spec.harness, name)}:{HARNESS}:ro")
            has_path = any(entry.startswith("PATH=") for entry in (image.get("Config") or {}).get("Env") or [])
            host = self._api.create_host_config(
                binds=binds,
                network_mode="none",
                mem_limit=config.memory_mb << 20,
                memswap_limit=config.memory_mb << 20,
                pids_limit=2 * config.processes,
                cap_drop=["ALL"],
                cap_add=KEPT_CAPABILITIES,
                security_opt=["no-new-privileges"],
                log_config=docker.types.LogConfig(type="none"),
                init=False,
            )
            created = self._api.create_container(
                image["Id"],
                entrypoint=GUEST,
                user="0",
                hostname=HOSTNAME,
                stdin_open=True,
                environment=ENVIRONMENT if has_path else {**ENVIRONMENT, "PATH": DEFAULT_PATH},
                healthcheck={"test": ["NONE"]},
                # Else the SDK copies the proxies of ~/.docker/config.json, passwords too, into the environment.
                use_config_proxy=False,
                labels=self._labels,
                host_config=host,
            )
            return Container(self._api, created["Id"], config.disk_mb << 20, self._disk_is_full)

    def close(self) -> None:
        self._owner.close()
        self._api.close()

    def _disk_is_full(self) -> bool:
        """Known only for an engine on this machine."""
        try:
            free = shutil.disk_usage(self._info["DockerRootDir"]).free
        except (OSError, KeyError):
            return False
        return self._api.base_url.startswith("http+docker://local") and free < MIN_FREE_BYTES

    def _remove_owned(self, owner: str) -> bool:
        owned = {"label": f"{OWNER_LABEL}={owner}"}
        try:
            for container in self._api.containers(all=True, filters=owned):
                with contextlib.suppress(APIError):
                    self._api.remove_container(container["Id"], force=True, v=True)
            for volume in self._api.volumes(filters=owned).get("Volumes") or []:
                self._api.remove_volume(volume["Name"], force=True)
            return not self._api.containers(all=True, filters=owned)
        except ENGINE_ERRORS:
            return False

    def _turn(self, name: str) -> threading.Lock:
        """A lock for each image and volume, so that one long pull holds up no other task."""
        with self._lock:
            return self._turns[name]

    def _image(self, name: str) -> Json:
        with self._turn(name):
            if name not in self._images:
                with contextlib.suppress(ImageNotFound):
                    self._images[name] = self._api.inspect_image(name)
            if name not in self._images:
                with _engine_faults(f"pull {name} (check sandbox.image)"):
                    self._api.pull(name)
                    self._images[name] = self._api.inspect_image(name)
            return self._images[name]

    @contextlib.contextmanager
    def _filler(self, image: str, volume: str, at: str, script: str = "") -> Iterator[str]:
        """A container that has the volume writable. It runs our own code only."""
        host = self._api.create_host_config(binds=[f"{volume}:{at}"], network_mode="none")
        container = self._api.create_container(
            self._image(image)["Id"],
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

    def _harness_volume(self, harness: Harness, image: str) -> str:
        volume = f"evo2-{self._owner.id[:12]}-{harness.digest}"
        with self._turn(volume):
            # For a volume that was pruned the engine would mount an empty one, and the harness would get the blame.
            try:
                self._api.inspect_volume(volume)
            except NotFound:
                self._filled.discard(volume)
            if volume not in self._filled:
                self._api.create_volume(volume, labels=self._labels)
                parent, folder = posixpath.split(HARNESS)
                files = {f"{folder}/{path}": file for path, file in harness.files.items()}
                with self._filler(image, volume, HARNESS) as container:
                    self._api.put_archive(container, parent, _archive(files))
                self._filled.add(volume)
        return volume

    def _find_runtime(self) -> str:
        """The volume with our interpreter, copied once from an image that has one and shared by all campaigns."""
        config = self._config
        script = (
            f"test -e {RUNTIME}/ready && exit; command -v python3 || exit {NO_SUCH_COMMAND}; "
            f"cd {RUNTIME} && rm -rf bin lib lib64 shared && exec {shlex.join(['python3', '-IS', PACKER, RUNTIME])}"
        )
        for image in [config.python_image] if config.python_image else [config.image, PYTHON_IMAGE]:
            volume = runtime_name(self._image(image)["Id"])
            with (cache_dir() / f"{volume}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                self._api.create_volume(volume, labels={"evo2.runtime": image})
                with self._filler(image, volume, RUNTIME, script) as container:
                    if not self._has(container, f"{RUNTIME}/ready"):
                        self._api.put_archive(container, RUNTIME, _archive(own_files()))
                        self._api.start(container)
                        status = self._api.wait(container, timeout=600)["StatusCode"]
                        log = self._api.logs(container).decode(errors="replace")
                    if self._has(container, f"{RUNTIME}/ready"):
                        return volume
                self._api.remove_volume(volume, force=True)
        cause = "it has no python3" if status == NO_SUCH_COMMAND else one_line(log[-200:])
        raise BadInput(f"cannot take a Python from {image}: {cause}; set sandbox.python_image={PYTHON_IMAGE}")

    def _has(self, container: str, path: str) -> bool:
        try:
            b"".join(self._api.get_archive(container, path)[0])
        except NotFound:
            return False
        return True


def _archive(files: Files) -> bytes:
    buffer = io.BytesIO()
    folders = {path.rsplit("/", depth)[0] for path in files for depth in range(1, path.count("/") + 1)}
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path in [*sorted(folders), *files]:
            entry, file = tarfile.TarInfo(path), files.get(path)
            entry.mtime, entry.mode = FIXED_TIME, 0o644 if file and file.kind == "file" else 0o755
            if file is None:
                entry.type = tarfile.DIRTYPE
            elif file.kind == "link":
                entry.type, entry.linkname = tarfile.SYMTYPE, file.data.decode(errors="surrogateescape")
            else:
                entry.size = len(file.data)
            archive.addfile(entry, io.BytesIO(file.data) if file else None)
    return buffer.getvalue()
