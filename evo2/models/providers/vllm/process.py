"""One life of a vLLM server: a group of processes that cannot outlive Evo2."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import httpx
import psutil

from evo2.core.errors import one_line

ORIGIN = "http://vllm"
"""Stands for the server's Unix socket in an address."""
WATCHDOG = 'trap "" TERM; read _; kill -TERM 0; sleep 3; rm -f "$1"; rmdir "${1%/*}"; kill -KILL 0'
"""Leads the group, and ends it when its input closes. The kernel closes that however Evo2 ends."""
POLL_S = 0.1
HEALTH_S = 60
SHUTDOWN_S = 10
SLEEP_S = 600
"""The most time for moving the weights between a card and the machine's memory."""


class VllmProcess:
    """A running `vllm serve` and its workers. It listens on a Unix `socket`, and its output is added to `log`."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], socket: Path, log: Path) -> None:
        self.command, self._log = command, log
        self.adapters: set[str] = set()
        self.is_asleep = False
        self.last_answer = 0.0
        socket.unlink(missing_ok=True)
        self._client = httpx.Client(base_url=ORIGIN, transport=httpx.HTTPTransport(uds=str(socket), verify=False))
        with log.open("ab", buffering=0) as output:
            output.write(f"$ {shlex.join(command)}\n".encode())
            self._log_start = output.tell()
            watch = ["/bin/sh", "-c", WATCHDOG, "watchdog", str(socket)]
            self._watchdog = subprocess.Popen(
                watch, stdin=subprocess.PIPE, stdout=output, stderr=output, process_group=0
            )
            self._server = subprocess.Popen(
                [*command, "--uds", socket],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=self._watchdog.pid,
            )

    @property
    def exit_status(self) -> int | None:
        return self._server.poll()

    def wait_until_ready(self, check: Callable[[], None]) -> bool:
        """Wait until it answers, or return False if it exits first. `check` may raise to end the wait."""
        while self.exit_status is None:
            check()
            # vLLM binds its socket before it loads the model, so a request may hang until then.
            if self._succeeds("GET", "/health", 2):
                return True
            time.sleep(POLL_S)
        return False

    def is_healthy(self) -> bool:
        return self.exit_status is None and self._succeeds("GET", "/health", HEALTH_S)

    def generates(self) -> bool:
        """Whether it writes a token. An engine that hangs still passes the health check."""
        return self._succeeds("POST", "/v1/completions", HEALTH_S, {"prompt": "OK", "max_tokens": 1})

    def sleep(self) -> bool:
        """Move its weights to the machine's memory and drop its cache. Return False if it cannot."""
        self.is_asleep = "--enable-sleep-mode" in self.command and self._succeeds("POST", "/sleep?level=1", SLEEP_S)
        return self.is_asleep

    def wake(self) -> bool:
        """Move its weights back if it is asleep. Return False if it cannot."""
        self.is_asleep = self.is_asleep and not self._succeeds("POST", "/wake_up", SLEEP_S)
        return not self.is_asleep

    def cause_of_exit(self) -> str:
        """The first error in its output. Later ones only say that a worker failed."""
        if (self.exit_status or 0) == -signal.SIGKILL:
            return "it was killed, perhaps for memory"
        with self._log.open("rb") as log:
            log.seek(self._log_start)
            lines = [line for line in log.read().decode(errors="replace").splitlines() if "WARNING" not in line]
        errors = (
            re.search(r"(Value error, |\berror: |\w(Error|Exception): (?!\d+ validation))(.+)", line) for line in lines
        )
        return one_line(next((error[3] for error in errors if error), f"exit status {self.exit_status}"), 400)

    def end(self) -> None:
        """End the whole group, and wait until its memory is free."""
        if self._watchdog.returncode is not None:
            return
        group = self._watchdog.pid  # this id stays ours until the watchdog is waited for
        os.killpg(group, signal.SIGTERM)  # so that vLLM removes its shared memory
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._server.wait(SHUTDOWN_S)
        os.killpg(group, signal.SIGKILL)
        deadline = time.monotonic() + HEALTH_S
        while _has_members(group) and time.monotonic() < deadline:
            time.sleep(POLL_S)
        self._server.poll()
        self._watchdog.communicate()

    def _succeeds(self, method: str, path: str, timeout_s: float, body: object = None) -> bool:
        try:
            return self._client.request(
                method, path, json=body, timeout=timeout_s, headers={"Connection": "close"}
            ).is_success
        except httpx.HTTPError:
            return False


def _has_members(group: int) -> bool:
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(pid) == group and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return True
    return False
