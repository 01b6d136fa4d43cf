"""Sandboxes as Apptainer containers: a private, writable overlay on an unpacked image, in a user namespace."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.files import File, write_files
from evo2.core.images import Image
from evo2.core.paths import cache_dir
from evo2.core.sandbox_needs import ROOT
from evo2.core.text import digest
from evo2.sandboxes.backends.apptainer import namespace
from evo2.sandboxes.backends.apptainer.image_cache import RECORD, TREE, UnpackedImage, read_record
from evo2.sandboxes.backends.apptainer.images import ApptainerImages, check_image
from evo2.sandboxes.base import (
    DEFAULT_PATH,
    DEPENDENCIES,
    ENVIRONMENT,
    FIND_GUEST,
    HARNESS,
    HOSTNAME,
    KEPT_CAPABILITIES,
    MIN_FREE_BYTES,
    NEEDS_USER_NAMESPACES,
    RUNTIME,
    SandboxBackend,
    SandboxSpec,
)
from evo2.sandboxes.cpus import pick_cpus
from evo2.sandboxes.host_folders import NOBODY, HarnessFolders, dependency_folder, fix_folder
from evo2.sandboxes.owners import ResourceOwner
from evo2.sandboxes.process_guest import ProcessGuest, process_rlimits
from evo2.sandboxes.runtime import guest_runtime, note_use

LAUNCH = """cd "$0" && mount -t overlay -o userxattr,lowerdir=lower,upperdir=upper,workdir=work overlay root &&
echo 0 > /proc/sys/user/max_user_namespaces && APPTAINER_CONFIGDIR=$PWD exec "$@" """
"""Apptainer's own overlay lacks `userxattr`, so under it no folder of the image can be removed. And in a user
namespace of its own, a command could mount a disk that no cap covers."""
ISOLATION = (
    *("--writable", "--containall", "--no-init", "--no-eval", "--no-umask", "--hostname", HOSTNAME, "--pwd", "/"),
    *("--no-home", "--no-mount", "sys,tmp,home,cwd,hostfs,bind-paths"),
    *("--no-privs", "--add-caps", ",".join([*KEPT_CAPABILITIES, "NET_BIND_SERVICE", "SYS_CHROOT"])),
)
NO_NETWORK = ("--net", "--network", "none")
HOSTS = f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n".encode()
APT_AS_ROOT = File(b'APT::Sandbox::User "root";\n')
"""apt checks that it has really become the user `_apt`, which does not exist in a namespace with one user."""
STORE_SUFFIX = ".apptainer"


def open_owner() -> ResourceOwner:
    """Remove the overlays of this machine's dead campaigns, and register a live one. Nodes may share a cache."""
    engine = f"apptainer-{digest(socket.gethostname())[:12]}"
    return ResourceOwner(engine, lambda owner: namespace.remove_tree(cache_dir() / "owners" / engine / owner))


class Apptainer(SandboxBackend):
    """Runs images as an ordinary user. A sandbox has one user, root, who is that user outside."""

    name = "apptainer"
    runs_images = limits_cpus = True

    def __init__(self, config: SandboxConfig, private: Sequence[Path] = ()) -> None:
        super().__init__(config, private)
        if not (program := shutil.which("apptainer")):
            raise BadInput("Apptainer is not installed (conda-forge has it; on a cluster, try: module load apptainer)")
        self._program, self._runtime_folder = program, guest_runtime()
        self._owner = open_owner()
        self._harnesses = HarnessFolders(self._owner.folder)
        self._images = ApptainerImages(program, self._owner.folder, config)
        try:
            if namespace.is_host_root():
                self._owner.admit(NOBODY)
            self._check_machine()
        except BaseException:
            self.close()
            raise

    def caps(self) -> dict[str, str]:
        return {
            "memory": "rlimit for each process, watchdog on the sum",
            "processes": "rlimit and watchdog",
            "disk": "watchdog and a file size rlimit",
        }

    def attach(self, log: Callable[[str], None], stop: threading.Event) -> None:
        self._images.log, self._images.stop = log, stop

    def limit_waiting(self, check_time: Callable[[], None]) -> None:
        self._images.check_time = check_time

    def images(self) -> set[str]:
        return {image.name for image in self._images.cache.held().values()}

    def expect(self, images: Sequence[Image]) -> None:
        self._images.expect(images)

    def check_image(self, image: Image) -> None:
        check_image(image)

    def prefetch(self, images: Sequence[Image]) -> None:
        self._images.prefetch(images)

    def start(self, spec: SandboxSpec, limits: SandboxConfig) -> ProcessGuest:
        name = check_image(spec.image or self.config.image)
        if _disk_is_full():
            raise Outage(f"the disk of {cache_dir()} is full; free some, or move the cache with EVO2_CACHE")
        note_use(self.runtime, spec.dependencies)
        with contextlib.ExitStack() as held:
            try:
                held.callback(self._harnesses.hold(spec.harness))
                held.enter_context(self._images.cache.hold(unpacked := self._images.cache.folder(name)))
                self._images.provide(name)
                os.utime(unpacked / RECORD)
                folder = Path(tempfile.mkdtemp(dir=self._owner.folder))
                held.callback(namespace.remove_tree, folder)
                guest = _Container(self._prepare(folder, unpacked / TREE, spec), folder, read_record(unpacked), limits)
            except OSError as error:
                raise Outage(f"cannot start a sandbox: {error}") from error
            guest.held = held.pop_all()
        guest.affinity = pick_cpus(spec.needs.cpus)
        return guest

    def close(self) -> None:
        self._images.close()
        self._owner.close()

    def _prepare(self, folder: Path, tree: Path, spec: SandboxSpec) -> list[str]:
        """Lay out a sandbox's folder, and return the command that starts it. Links keep odd paths out of options."""
        mounts = {RUNTIME: (self._runtime_folder, "ro")}
        if spec.harness:
            mounts[HARNESS] = self._harnesses.folder(spec.harness), "ro"
        if spec.dependencies:
            store = dependency_folder(spec.dependencies + STORE_SUFFIX, for_nobody=namespace.is_host_root())
            mounts[DEPENDENCIES] = store, "ro" if spec.harness else "rw"
        files = {"etc/hosts": File(Path("/etc/hosts").read_bytes() if spec.network else HOSTS)}
        files |= dict.fromkeys(("etc/hostname", "etc/resolv.conf"), File(b""))
        files |= {"etc/apt/apt.conf.d/00evo2": APT_AS_ROOT} if os.path.isdir(tree / "etc/apt/apt.conf.d") else {}
        write_files(files, folder / "upper")
        binds = []
        for path, (source, mode) in mounts.items():
            (folder / f"upper{path}").mkdir(parents=True)
            (folder / (link := os.path.basename(path))).symlink_to(source)
            binds += ["--bind", f"{link}:{path}:{mode}"]
        fix_folder(folder / "upper")
        (folder / "lower").symlink_to(tree)
        network = () if spec.network else NO_NETWORK
        return [*_overlay(folder), self._program, "--silent", "exec", *ISOLATION, *network, *binds, "root"]

    def _check_machine(self) -> None:
        """Raise BadInput unless a sandbox's user can mount an overlay in the cache and run Apptainer."""
        folder = Path(tempfile.mkdtemp(dir=self._owner.folder))
        (folder / "lower").mkdir()
        (folder / "upper").mkdir()
        steps = {
            NEEDS_USER_NAMESPACES: [*namespace.as_sandbox_root(), "true"],
            "it needs Linux 5.11, and EVO2_CACHE on a local disk": [*_overlay(folder), self._program, "--version"],
        }
        for fix, command in steps.items():
            probe = subprocess.run(["/bin/sh", "-c", '"$@"', "sh", *command], capture_output=True, env=namespace.ENV)
            if probe.returncode:
                why = one_line(probe.stderr.decode(errors="replace"), 200)
                raise BadInput(f"Apptainer cannot start a sandbox here ({why}): {fix}")
        namespace.remove_tree(folder)


def _overlay(folder: Path) -> list[str]:
    """Return a command that mounts the folder's `upper` over its `lower` at `root`, and there runs its arguments."""
    (folder / "work").mkdir()
    (folder / "root").mkdir()
    namespace.hand_over(folder)
    return [*namespace.as_sandbox_root(), "--mount", "/bin/sh", "-c", LAUNCH, str(folder)]


def _disk_is_full() -> bool:
    return shutil.disk_usage(cache_dir()).free < MIN_FREE_BYTES


class _Container(ProcessGuest):
    own_disks = ("/dev", "/dev/shm")

    def __init__(self, launcher: Sequence[str], folder: Path, image: UnpackedImage, limits: SandboxConfig) -> None:
        self.held = contextlib.ExitStack()
        self._upper, self._disk_bytes, self._closing = folder / "upper", limits.disk_mb << 20, threading.Lock()
        settings = image.settings
        self.image = f"{image.name.partition('@')[0]}@{image.digest}"
        self.user, self.entry_point = settings.user or ROOT, settings.entry_point or ()
        self.rlimits = process_rlimits(limits)
        env = dict(entry.partition("=")[::2] for entry in settings.env or [])
        env = {"PATH": DEFAULT_PATH, "HOME": "/root", **env} if settings.env is not None else {}
        setup = {
            "env": {**env, **ENVIRONMENT, "HOSTNAME": HOSTNAME},
            "inherit": settings.env is None,
            "workdir": settings.workdir or "/",
        }
        start = f"{FIND_GUEST}; import guest.apptainer as a; a.main()"
        super().__init__(launcher, command=[*self.COMMAND[:-1], start, json.dumps(setup)])

    def passed_limit(self) -> str:
        return "disk" if namespace.tree_size(self._upper) >= self._disk_bytes else ""

    def outage(self) -> str:
        if _disk_is_full() and not self.passed_limit():
            return f"the disk of {cache_dir()} is full"
        return super().outage()

    def close(self) -> None:
        with self._closing:
            super().close()
            self.held.close()
