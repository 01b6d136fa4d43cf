"""Runs one command under limits. It kills every process that is left behind, unless the host says to keep them."""

from __future__ import annotations

import os
import resource
import select
import signal
import threading
import time

from guest import account, endpoint, meter, wakeup, workspace
from guest.process_trace import ProcessTrace
from guest.watchdog import Watchdog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LIMIT_CHECK_INTERVAL_S = 0.1
TRACE_INTERVAL_S = 0.015
SLEEP_S = 0.02
SLEEP_WHILE_WAITING_S = 0.5
MAX_COMMAND_LOG_BYTES = 2 << 20
JSON_ESCAPED_BYTES = bytes([*range(10), *range(11, 32), *range(127, 256), *b'"\\'])
"""JSON escapes these bytes, which could make the command log too large for a frame, so they are dropped."""
OOM_KILL_FIRST = '{ echo 1000 > /proc/self/oom_score_adj; } 2> /dev/null; exec /bin/sh -c "$1"'
"""When memory runs out, the kernel must kill the command, not the guest, or the workspace would be lost.

A shell sets the score, because the guest is not dumpable and so its forks may not write to that file.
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
    def __init__(self, message: dict[str, Any], stdin: bytes) -> None:
        self.limits, self.keeps_processes = message["limits"], message["keep"]
        self.watchdog = Watchdog(self.limits)
        self.head, self.tail, self.dropped = b"", b"", 0
        self.pipe, writer = os.pipe()
        stdin_file = os.memfd_create("stdin")
        os.write(stdin_file, stdin)
        os.lseek(stdin_file, 0, os.SEEK_SET)
        self.trace = ProcessTrace() if message["watch"] else None
        self.command_log_path = message["env"].get("EVO2_COMMANDS", "")
        self.meter = meter.DelayMeter(self.limits["cpus"])
        endpoint.consume_pause = self.meter.consume_pause
        self.pid = os.fork()
        if self.pid == 0:
            self._exec_in_child(message, stdin_file, writer)
        os.close(stdin_file)
        os.close(writer)

    def _exec_in_child(self, message: dict[str, Any], stdin_file: int, writer: int) -> None:
        try:
            for target, descriptor in enumerate((stdin_file, writer, writer)):
                os.dup2(descriptor, target)
            os.setsid()
            for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(ignored_by_python, signal.SIG_DFL)
            for name, value in message["limits"]["rlimits"].items():
                hard = resource.getrlimit(getattr(resource, name))[1]
                resource.setrlimit(getattr(resource, name), (value if hard < 0 else min(value, hard),) * 2)
            if message["limits"]["affinity"]:
                os.sched_setaffinity(0, message["limits"]["affinity"])
            if message["account"]:
                account.become(message["account"])
            os.execve("/bin/sh", ["sh", "-c", OOM_KILL_FIRST, "sh", message["command"]], _environment(message))
        except OSError as error:
            os.write(2, f"cannot start the command: {error}".encode())
        finally:
            os._exit(127)

    def kill(self) -> None:
        """End the command. Where processes are kept, those that have left its process group stay."""
        if not self.keeps_processes:
            kill_all()
            return
        for target in (self.pid, -self.pid):
            try:
                os.kill(target, signal.SIGKILL)
            except ProcessLookupError:
                continue

    def wait(self) -> tuple[dict[str, Any], bytes]:
        """Return the result and the output once the command exits, even if it left a child in the background."""
        try:
            threading.Thread(target=self.meter.keep_sampling, daemon=True).start()
            threading.Thread(target=self._notify_on_exit, daemon=True).start()
        except RuntimeError:
            pass  # The command has used up the process limit. The loop below still sees it exit, one sleep later.
        status, exceeded, is_open = None, "", True
        next_check, next_poll = time.monotonic() + LIMIT_CHECK_INTERVAL_S, time.monotonic() + TRACE_INTERVAL_S
        while status is None:
            # Many guests that wake often would take the processor from the other trials, and from a local model.
            if wakeup.wait([self.pipe] * is_open, SLEEP_WHILE_WAITING_S if endpoint.has_open_requests() else SLEEP_S):
                is_open = self._read_output()
            status = self._reap()
            if self.trace and time.monotonic() > next_poll:
                self.trace.poll(self.pid)
                next_poll = time.monotonic() + TRACE_INTERVAL_S
            if not exceeded and time.monotonic() > next_check:
                next_check = time.monotonic() + LIMIT_CHECK_INTERVAL_S
                if exceeded := self.watchdog.exceeded_limit():
                    kill_all()
        self.meter.stop()
        exceeded = exceeded or (self.watchdog.exceeded_limit() if status else "")
        if exceeded or not self.keeps_processes or not self._leave_processes():
            self._end_processes()
        gap = f"\n[... {self.dropped} bytes left out ...]\n".encode() if self.dropped else b""
        result = {"exit_code": os.waitstatus_to_exitcode(status), "over": exceeded, "sightings": self._trace_text()}
        result.update(delays=self.meter.report(), load=meter.load())
        return result, self.head + gap + self.tail

    def _end_processes(self) -> None:
        try:
            while True:
                kill_all()
                os.waitpid(-1, 0)
        except ChildProcessError:
            pass
        while self._read_output():
            pass
        os.close(self.pipe)

    def _leave_processes(self) -> bool:
        """Take the output so far and discard the rest, since a server dies if it logs to a closed pipe.

        Return False if the processes have used up the limit, so that no thread can start.
        """
        if select.select([self.pipe], [], [], 0)[0]:
            self._read_output()
        try:
            threading.Thread(target=self._discard_output, daemon=True).start()
        except RuntimeError:
            return False
        return True

    def _discard_output(self) -> None:
        while os.read(self.pipe, 1 << 16):
            pass
        os.close(self.pipe)

    def _notify_on_exit(self) -> None:
        try:
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        except ChildProcessError:
            return
        wakeup.notify()

    def _trace_text(self) -> str:
        """Return the process trace and sitecustomize.py's command log, which is removed for the next attempt."""
        if not self.trace:
            return ""
        logged = workspace.read(self.command_log_path, MAX_COMMAND_LOG_BYTES) or b""
        try:  # noqa: SIM105 - importing contextlib would slow every trial
            os.unlink(self.command_log_path)
        except OSError:
            pass
        return f"{self.trace.lines()}\n{logged.translate(None, JSON_ESCAPED_BYTES).decode()}"

    def _reap(self) -> int | None:
        """Reap exited children, which include adopted orphans. Return the command's status if it has exited."""
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == self.pid:
                return status
            if pid == 0:
                return None

    def _read_output(self) -> bool:
        """Keep the head and the tail of the output. Return whether the pipe is still open."""
        data = os.read(self.pipe, 1 << 20)
        half = self.limits["output"] // 2
        room = half - len(self.head)
        self.head += data[:room]
        tail = self.tail + data[room:]
        self.dropped += max(0, len(tail) - half)
        self.tail = tail[-half:]
        return bool(data)


def _environment(message: dict[str, Any]) -> dict[str, str]:
    """Return the command's environment, which keeps the image's own PATH and PYTHONPATH entries."""
    path = message["env"].get("PATH", "$PATH").replace("$PATH", os.environ["PATH"])
    env = {**os.environ, **message["env"], "PATH": f"{path}:{message['last_on_path']}"}
    if "PYTHONPATH" in message["env"] and os.environ.get("PYTHONPATH"):
        env["PYTHONPATH"] += f":{os.environ['PYTHONPATH']}"
    return env
