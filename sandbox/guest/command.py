"""Running one command under limits, and leaving nothing of it alive."""

from __future__ import annotations

import os
import resource
import signal
import threading
import time

from guest import bell, endpoint, meter, workspace
from guest.sightings import Sightings
from guest.watchdog import Watchdog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WATCH_EVERY_S = 0.1
LOOK_EVERY_S = 0.015
NAP_S = 0.02
WAITING_NAP_S = 0.5
MAX_TOLD = 2 << 20
ESCAPED = bytes([*range(10), *range(11, 32), *range(127, 256), *b'"\\'])
"""Bytes that JSON would swell, past the size of a frame."""
DIE_FIRST = '{ echo 1000 > /proc/self/oom_score_adj; } 2> /dev/null; exec /bin/sh -c "$1"'
"""When memory runs out the kernel must take the command, not the guest, or the workspace would be lost.

A shell writes it, because a fork of the guest, which is not dumpable, may not.
"""


def kill_all() -> None:
    """The guest is process 1, so this reaches every other process of the sandbox and nothing else."""
    if os.getpid() != 1:
        raise SystemExit("the guest must be process 1 of its own namespace")
    try:
        os.kill(-1, signal.SIGKILL)
    except ProcessLookupError:
        return


class Command:
    def __init__(self, order: dict[str, Any], stdin: bytes) -> None:
        self.limits = order["limits"]
        self.watchdog = Watchdog(self.limits)
        self.head, self.tail, self.dropped = b"", b"", 0
        self.pipe, writer = os.pipe()
        source = os.memfd_create("stdin")
        os.write(source, stdin)
        os.lseek(source, 0, os.SEEK_SET)
        self.sightings = Sightings() if order["watch"] else None
        self.told = order["env"].get("EVO2_COMMANDS", "")
        self.meter = meter.Meter()
        endpoint.take_pause = self.meter.take_pause
        self.pid = os.fork()
        if self.pid == 0:
            self._become(order, source, writer)
        os.close(source)
        os.close(writer)

    def _become(self, order: dict[str, Any], source: int, writer: int) -> None:
        try:
            for target, descriptor in enumerate((source, writer, writer)):
                os.dup2(descriptor, target)
            os.setsid()
            for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(ignored_by_python, signal.SIG_DFL)
            for name, value in order["limits"]["rlimits"].items():
                hard = resource.getrlimit(getattr(resource, name))[1]
                resource.setrlimit(getattr(resource, name), (value if hard < 0 else min(value, hard),) * 2)
            os.execve("/bin/sh", ["sh", "-c", DIE_FIRST, "sh", order["command"]], _environment(order))
        except OSError as error:
            os.write(2, f"cannot start the command: {error}".encode())
        finally:
            os._exit(127)

    def wait(self) -> tuple[dict[str, Any], bytes]:
        """The command's own end is the end: a child left in the background does not keep it open."""
        try:
            threading.Thread(target=self.meter.keep_sampling, daemon=True).start()
            threading.Thread(target=self._ring_at_end, daemon=True).start()
        except RuntimeError:
            pass  # the command has taken every process that there is; we learn of its end a nap later
        status, over, is_open = None, "", True
        next_watch, next_look = time.monotonic() + WATCH_EVERY_S, time.monotonic() + LOOK_EVERY_S
        while status is None:
            # Many guests that wake often would take the processor from the other trials, and from a local model.
            if bell.wait([self.pipe] * is_open, WAITING_NAP_S if endpoint.is_kept_waiting() else NAP_S):
                is_open = self._collect()
            status = self._reap()
            if self.sightings and time.monotonic() > next_look:
                self.sightings.look(self.pid)
                next_look = time.monotonic() + LOOK_EVERY_S
            if not over and time.monotonic() > next_watch:
                next_watch = time.monotonic() + WATCH_EVERY_S
                if over := self.watchdog.passed_limit():
                    kill_all()
        self.meter.stop()
        over = over or (self.watchdog.passed_limit() if status else "")
        try:
            while True:
                kill_all()
                os.waitpid(-1, 0)
        except ChildProcessError:
            pass
        while self._collect():
            pass
        os.close(self.pipe)
        gap = f"\n[... {self.dropped} bytes left out ...]\n".encode() if self.dropped else b""
        result = {"exit_code": os.waitstatus_to_exitcode(status), "over": over, "sightings": self._sighted()}
        result.update(delays=self.meter.report(), load=meter.load())
        return result, self.head + gap + self.tail

    def _ring_at_end(self) -> None:
        try:
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        except ChildProcessError:
            return
        bell.ring()

    def _sighted(self) -> str:
        """With what the harness's Python has told of itself. Its file is removed, for the next attempt."""
        if not self.sightings:
            return ""
        told = workspace.read(self.told, MAX_TOLD) or b""
        try:  # noqa: SIM105 - importing contextlib would slow every trial
            os.unlink(self.told)
        except OSError:
            pass
        return f"{self.sightings.lines()}\n{told.translate(None, ESCAPED).decode()}"

    def _reap(self) -> int | None:
        """Orphans become our children too."""
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == self.pid:
                return status
            if pid == 0:
                return None

    def _collect(self) -> bool:
        data = os.read(self.pipe, 1 << 20)
        half = self.limits["output"] // 2
        room = half - len(self.head)
        self.head += data[:room]
        tail = self.tail + data[room:]
        self.dropped += max(0, len(tail) - half)
        self.tail = tail[-half:]
        return bool(data)


def _environment(order: dict[str, Any]) -> dict[str, str]:
    """An image's own search paths stay in force."""
    path = order["env"].get("PATH", "$PATH").replace("$PATH", os.environ["PATH"])
    env = {**os.environ, **order["env"], "PATH": f"{path}:{order['last_on_path']}"}
    if "PYTHONPATH" in order["env"] and os.environ.get("PYTHONPATH"):
        env["PYTHONPATH"] += f":{os.environ['PYTHONPATH']}"
    return env
