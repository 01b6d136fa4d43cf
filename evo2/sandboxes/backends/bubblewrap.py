"""Sandboxes from Linux namespaces, through bubblewrap. They see the host's /usr, read-only, and nothing else of it."""

import contextlib
import itertools
import os
import shutil
import site
import subprocess
from collections.abc import Sequence
from pathlib import Path

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.paths import cache_dir, data_dir
from evo2.sandboxes.base import (
    DEPENDENCIES,
    FIND_GUEST,
    HARNESS,
    HOSTNAME,
    NEEDS_USER_NAMESPACES,
    PYTHON,
    RUNTIME,
    SandboxBackend,
    SandboxSpec,
)
from evo2.sandboxes.cpus import pick_cpus
from evo2.sandboxes.host_folders import AS_NOBODY, NOBODY, HarnessFolders, dependency_folder
from evo2.sandboxes.owners import ResourceOwner
from evo2.sandboxes.process_guest import ProcessGuest, process_rlimits
from evo2.sandboxes.runtime import guest_runtime, note_use

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
ETC = {"passwd": "root:x:0:0:root:/tmp:/bin/sh\n", "group": "root:x:0:\n", "hosts": f"127.0.0.1 localhost {HOSTNAME}\n"}
NETWORK = ("/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs")
NAMESPACES = (
    *("--unshare-all", "--unshare-user", "--uid", "0", "--gid", "0", "--cap-drop", "ALL"),
    *("--as-pid-1", "--die-with-parent", "--new-session", "--hostname", HOSTNAME, "--chdir", "/"),
)
COMMAND = (
    *ProcessGuest.COMMAND[:-1],
    f"{FIND_GUEST}; from guest import main, seccomp as s; s.refuse_keyrings(); main.main()",
)


class Bubblewrap(SandboxBackend):
    name = "bubblewrap"
    limits_cpus = True

    def __init__(self, config: SandboxConfig, private: Sequence[Path] = ()) -> None:
        super().__init__(config, private)
        program = shutil.which("bwrap")
        if not program:
            raise BadInput("bubblewrap is not installed (on Debian or Ubuntu: apt install bubblewrap)")
        self._has_size_option = "--size" in subprocess.run([program, "--help"], capture_output=True, text=True).stdout
        runtime = guest_runtime()
        self._owner = ResourceOwner(self.name)
        self._harnesses = HarnessFolders(self._owner.folder)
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
        raise BadInput(f"bubblewrap cannot start a sandbox here ({failure}): {NEEDS_USER_NAMESPACES}")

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
        release = self._harnesses.hold(spec.harness)
        try:
            if spec.harness:
                command += ["--ro-bind", str(self._harnesses.folder(spec.harness)), HARNESS]
            if spec.dependencies:
                store = dependency_folder(spec.dependencies, for_nobody=os.geteuid() == 0 and not self._as_root)
                command += ["--ro-bind" if spec.harness else "--bind", str(store), DEPENDENCIES]
            if spec.network:
                command += ["--share-net", *(word for name in NETWORK for word in ("--ro-bind-try", name, name))]
            guest = ProcessGuest([*command, "--remount-ro", "/dev"], release, COMMAND)
        except OSError as error:
            release()
            raise Outage(f"cannot start a sandbox: {error}") from error
        guest.own_disks, guest.rlimits, guest.affinity = disks, process_rlimits(limits), pick_cpus(spec.needs.cpus)
        return guest

    def close(self) -> None:
        self._owner.close()

    def _tmpfs(self, path: str, limits: SandboxConfig) -> list[str]:
        return [*(["--size", str(limits.disk_mb << 20)] if self._has_size_option else []), "--tmpfs", path]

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
