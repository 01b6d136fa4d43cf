"""A guest that is a child process of the host, as under bubblewrap."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence

from evo2.config.sandbox import SandboxConfig
from evo2.sandboxes.base import DEFAULT_PATH, Guest
from evo2.sandboxes.oom_kills import oom_kills


def process_rlimits(limits: SandboxConfig) -> dict[str, int]:
    """Return the resource limits for a sandbox that has no cgroup."""
    return {
        "RLIMIT_CORE": 0,
        "RLIMIT_FSIZE": limits.disk_mb << 20,
        # These lie above the watchdog's limits, so that it can name the cause. They stop what is too fast for it.
        "RLIMIT_DATA": limits.memory_mb << 21,
        "RLIMIT_NPROC": 2 * limits.processes,
    }


class ProcessGuest(Guest):
    """A guest that runs as a child process. A backend whose sandboxes are made by a command can return this."""

    def __init__(
        self, launcher: Sequence[str], on_close: Callable[[], None] = lambda: None, command: Sequence[str] = ()
    ) -> None:
        """Start the guest. Raises OSError if that fails.

        `launcher` is a command that makes a sandbox and runs its remaining arguments in it. `close` calls `on_close`.
        A `command` takes the place of `COMMAND`.
        """
        self._on_close, self._oom_kills = on_close, oom_kills()
        command, pipe = [*launcher, *(command or self.COMMAND)], subprocess.PIPE
        env = {**self.ENVIRONMENT, "PATH": DEFAULT_PATH, "HOME": "/tmp"}
        # Its own session keeps Ctrl-C at the terminal from reaching it: that would look like the harness's crash.
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True, env=env
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._stdin, self._stdout, self._stderr = self._process.stdin, self._process.stdout, self._process.stderr
        os.set_blocking(self._stderr.fileno(), False)
        # A pipe is never closed under a thread that uses it: its number could go to another sandbox's pipe.
        self._reading, self._writing = threading.Lock(), threading.Lock()

    def read(self) -> bytes:
        with self._reading:
            return self._stdout.read(1 << 16)

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        with self._writing:
            while rest:
                rest = rest[self._stdin.write(rest) :]

    def outage(self) -> str:
        # Nothing inside can see the launcher, so a signal to it came from outside.
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self._process.wait(1) < 0:
                return "the sandbox was killed from outside"
        return self.host_fault()

    def host_fault(self) -> str:
        # Sandboxes share our cgroup, so the kernel's victim need not be the one that took the memory.
        before, self._oom_kills = self._oom_kills, oom_kills()
        if self._oom_kills > before:
            return "this machine or batch job ran out of memory; lower sandbox.workers, or ask for more memory"
        return ""

    def stderr_tail(self) -> str:
        return (self._stderr.read(1 << 16) or b"").decode(errors="replace")[-500:]

    def close(self) -> None:
        # Kill the whole group: in its first moments a launcher's child would outlive it, and hold our pipes.
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        with self._writing:
            self._stdin.close()
        with self._reading:
            self._stdout.close()
        self._stderr.close()
        self._on_close()
