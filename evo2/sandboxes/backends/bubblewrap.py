"""Sandboxes from Linux namespaces, through bubblewrap. They see the host's /usr, read-only, and nothing else of it."""

import contextlib
import itertools
import os
import shutil
import site
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.files import FIXED_TIME, write_files
from evo2.core.harness import Harness
from evo2.core.paths import cache_dir, data_dir
from evo2.sandboxes.base import DEPENDENCIES, HARNESS, HOSTNAME, PYTHON, RUNTIME, SandboxBackend, SandboxSpec
from evo2.sandboxes.cpus import pick_cpus
from evo2.sandboxes.harness_mounts import HarnessMounts
from evo2.sandboxes.owners import ResourceOwner
from evo2.sandboxes.process_guest import ProcessGuest
from evo2.sandboxes.runtime import guest_runtime, note_use

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
ETC = {"passwd": "root:x:0:0:root:/tmp:/bin/sh\n", "group": "root:x:0:\n", "hosts": f"127.0.0.1 localhost {HOSTNAME}\n"}
NETWORK = ("/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs")
NAMESPACES = (
    *("--unshare-all", "--unshare-user", "--uid", "0", "--gid", "0", "--cap-drop", "ALL"),
    *("--as-pid-1", "--die-with-parent", "--new-session", "--hostname", HOSTNAME, "--chdir", "/"),
)
NOBODY = 65534
AS_NOBODY = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


class Bubblewrap(SandboxBackend):
    name = "bubblewrap"
    limits_cpus = True

    def __init__(self, config: SandboxConfig, private: Sequence[Path] = ()) -> None:
        super().__init__(config, private)
        program = shutil.which("bwrap")
        if not program:
            raise BadInput("bubblewrap is not installed (on Debian or Ubuntu: apt install bubblewrap)")
        self._has_size_option = "--size" in subprocess.run([program, "--help"], capture_output=True, text=True).stdout
        self._mounts: dict[str, Path] = {}
        self._harness_mounts = HarnessMounts(self._unmount)
        self._lock = threading.Lock()
        runtime = guest_runtime()
        self._owner = ResourceOwner(self.name)
        view = [*self._tmpfs("/", config), "--proc", "/proc", "--dev", "/dev", *self._system_mounts()]
        launcher = [program, *NAMESPACES, *view, "--ro-bind", str(runtime), RUNTIME]
        # The kernel enforces no process limit on root, so root runs its sandboxes as `nobody` where it can.
        setpriv = shutil.which("setpriv") if os.geteuid() == 0 else None
        if setpriv:
            # Where this fails there is no such user, and the probe below finds that too.
            with contextlib.suppress(OSError):
                self._owner.admit(NOBODY)
        users = [[setpriv, *AS_NOBODY], []] if setpriv else [[]]
        # In a user namespace of its own, a command could mount a disk that no cap covers.
        for user, nesting in itertools.product(users, (["--disable-userns"], [])):
            self._base, self._as_root = [*user, *launcher, *nesting], os.geteuid() == 0 and not user
            if not (failure := self._probe(self._base)):
                return
        self.close()
        raise BadInput(f"bubblewrap cannot start a sandbox here ({failure}): it needs user namespaces")

    def caps(self) -> dict[str, str]:
        return {
            "memory": "rlimit for each process, watchdog on the sum",
            "processes": "watchdog only (the sandbox runs as root)" if self._as_root else "rlimit and watchdog",
            "disk": "sized tmpfs and watchdog" if self._has_size_option else "watchdog and a file size rlimit",
        }

    def start(self, spec: SandboxSpec, limits: SandboxConfig) -> ProcessGuest:
        self.expect([spec.image] if spec.image else [])
        note_use(self.runtime, spec.dependencies)
        disks = sorted({"/", spec.workdir, "/tmp", "/dev/shm"})
        command = [*self._base, *(word for disk in disks[1:] for word in self._tmpfs(disk, limits))]
        rlimits = {
            "RLIMIT_CORE": 0,
            "RLIMIT_FSIZE": limits.disk_mb << 20,
            # These lie above the watchdog's limits, so that it can name the cause. They stop what is too fast for it.
            "RLIMIT_DATA": limits.memory_mb << 21,
            "RLIMIT_NPROC": 2 * limits.processes,
        }
        release = self._harness_mounts.hold(spec.harness)
        try:
            if spec.harness:
                command += ["--ro-bind", str(self._mount(spec.harness)), HARNESS]
            if spec.dependencies:
                command += [
                    "--ro-bind" if spec.harness else "--bind",
                    self._dependency_folder(spec.dependencies),
                    DEPENDENCIES,
                ]
            if spec.network:
                command += ["--share-net", *(word for name in NETWORK for word in ("--ro-bind-try", name, name))]
            guest = ProcessGuest([*command, "--remount-ro", "/dev"], release)
        except OSError as error:
            release()
            raise Outage(f"cannot start a sandbox: {error}") from error
        guest.own_disks, guest.rlimits, guest.affinity = disks, rlimits, pick_cpus(spec.needs.cpus)
        return guest

    def close(self) -> None:
        self._owner.close()

    def _tmpfs(self, path: str, limits: SandboxConfig) -> list[str]:
        return [*(["--size", str(limits.disk_mb << 20)] if self._has_size_option else []), "--tmpfs", path]

    def _dependency_folder(self, name: str) -> str:
        folder = cache_dir() / name
        folder.mkdir(exist_ok=True)
        if os.geteuid() == 0 and not self._as_root:
            os.chown(folder, NOBODY, NOBODY)
        return str(folder)

    def _system_mounts(self) -> list[str]:
        words = []
        for name in SYSTEM:
            words += ["--symlink", os.readlink(name), name] if os.path.islink(name) else ["--ro-bind-try", name, name]
        for name, content in ETC.items():
            (self._owner.folder / name).write_text(content)
            (self._owner.folder / name).chmod(0o644)
            words += ["--ro-bind", str(self._owner.folder / name), f"/etc/{name}"]
        ours = [data_dir("tasks").parent, cache_dir(), Path.home(), *map(Path, site.getsitepackages())]
        hidden = {path.resolve() for path in (*self.private, *ours) if path.exists()}
        for path in sorted(hidden):
            if Path("/usr") in path.parents and not hidden.intersection(path.parents):
                folder = ["--tmpfs", str(path), "--remount-ro", str(path)]
                words += folder if path.is_dir() else ["--ro-bind", "/dev/null", str(path)]
        return words

    @staticmethod
    def _probe(command: list[str]) -> str:
        probe = subprocess.run([*command, PYTHON, "-I", "-S", "-c", ""], capture_output=True, text=True)
        return (one_line(probe.stderr) or f"exit status {probe.returncode}") if probe.returncode else ""

    def _mount(self, harness: Harness) -> Path:
        with self._lock:
            if harness.digest not in self._mounts:
                root = Path(tempfile.mkdtemp(dir=self._owner.folder))
                write_files(harness.files, root)
                for path in [root, *root.rglob("*")]:
                    if path.is_dir() and not path.is_symlink():
                        path.chmod(0o755)
                    os.utime(path, (FIXED_TIME, FIXED_TIME), follow_symlinks=False)
                self._mounts[harness.digest] = root
            return self._mounts[harness.digest]

    def _unmount(self, digest: str) -> None:
        if root := self._mounts.pop(digest, None):
            shutil.rmtree(root, ignore_errors=True)
