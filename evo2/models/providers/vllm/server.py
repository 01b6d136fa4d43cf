"""A vLLM server that is there whenever a call needs it: started, woken or restarted, in its turn on its GPUs."""

import contextlib
import math
import shlex
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from evo2.config.models import ModelConfig
from evo2.core.debug_log import logger
from evo2.core.errors import BadInput, Outage, Stopped
from evo2.core.paths import cache_dir
from evo2.core.stopwatch import Stopwatch
from evo2.models.gpus import GpuLease, numbers
from evo2.models.providers.openai.errors import RetryableError
from evo2.models.providers.vllm.command import Needs, serve_command, serve_environment
from evo2.models.providers.vllm.process import VllmProcess

T = TypeVar("T")

START_S = 3600
"""A first start also downloads the weights."""
MAX_DEATHS = 3
"""If the server dies this often under one call, or in one start, another try would end the same way."""


class VllmServer:
    """The server of one model, for all the roles that name it. Nothing runs until the first call."""

    def __init__(
        self, config: ModelConfig, section: str, log: Callable[[str], None], sleepers: Callable[[], int]
    ) -> None:
        """`sleepers` says, at each start, how many others may take turns on its cards."""
        self._config, self._section, self._log, self._sleepers = config, section, log, sleepers
        self._needs = self._started_with = Needs(config.context_tokens)
        self.lease = GpuLease(section, config.gpus, self._vacate)
        self.socket = Path(tempfile.mkdtemp(prefix="evo2-vllm-"), "socket")
        self.output = cache_dir() / "logs" / f"{self.socket.parent.name}.log"
        self._process: VllmProcess | None = None
        self._lock = threading.Lock()
        self._is_closed = self._has_started = self._has_failed = False
        self._failed_start: tuple[float, BadInput | Outage] | None = None
        """A call that arrives before this time gets this error, and does not wait for one more start."""

    def require(self, needs: Needs) -> None:
        """Add a role's needs. A server that was started without them is started again for the next call."""
        self._needs |= needs

    def call(
        self,
        work: Callable[[VllmProcess], T],
        check: Callable[[], None] = lambda: None,
        wait: Stopwatch | None = None,
        failures: tuple[type[Exception], ...] = (RetryableError, Outage, BadInput),
    ) -> T:
        """Do the `work` on the running server, and again on a new one if it raised one of `failures` as this one died.

        `wait` runs for all the time that was not the work's own, and `check` may raise to end such a wait.
        """
        wait = wait or Stopwatch()
        for _ in range(MAX_DEATHS):
            with contextlib.ExitStack() as turn:
                with wait:
                    turn.enter_context(self.lease.turn(check))
                    process = self._running(check)
                began = time.monotonic()
                try:
                    result = work(process)
                except failures as failure:
                    with wait:
                        is_silent = getattr(failure, "timed_out", False) and process.last_answer < began
                        if process.is_healthy() and (not is_silent or process.generates()):
                            raise
                        self._discard(process)
                else:
                    process.last_answer = time.monotonic()
                    return result
        raise Outage(
            f"the {self._section}'s vLLM died {MAX_DEATHS} times during one call ({process.cause_of_exit()}); "
            f"its output is in {self.output}",
            lasting=True,
        )

    def close(self) -> None:
        """End the server. Its output is kept only if it ever failed."""
        self._is_closed = True
        with self._lock:
            self._end()
        self.lease.close()
        shutil.rmtree(self.socket.parent, ignore_errors=True)
        if not self._has_failed:
            self.output.unlink(missing_ok=True)

    def _running(self, check: Callable[[], None]) -> VllmProcess:
        arrived = time.monotonic()
        with self._lock:
            if self._is_closed:
                raise Stopped
            if self._process and self._started_with != self._needs:
                self._end()
            if self._process and (self._process.exit_status is not None or not self._process.wake()):
                self._lose()
            if self._process:
                return self._process
            if self._failed_start and self._failed_start[0] > arrived:
                raise self._failed_start[1]
            check()
            try:
                self._process = self._start(check)
            except (BadInput, Outage) as failure:
                until = math.inf if isinstance(failure, BadInput) else time.monotonic()
                self._failed_start, self._has_failed = (until, failure), True
                raise
            return self._process

    def _start(self, check: Callable[[], None]) -> VllmProcess:
        name, gpus, self._started_with = self._section, self.lease.gpus(), self._needs
        command = serve_command(self._config, name, self._started_with, gpus, self._sleepers())
        place = f" on {numbers(gpus)}" if gpus else ""
        self._log(f"Starting vLLM for {self._config.model}{place}; its output is in {self.output}")
        logger.debug("%s", shlex.join(command))
        self.output.parent.mkdir(mode=0o700, exist_ok=True)
        deadline, output = time.monotonic() + START_S, f"its output is in {self.output}"

        def keep_waiting() -> None:
            check()
            if self._is_closed:
                raise Stopped
            if time.monotonic() > deadline:
                raise Outage(f"the {name}'s vLLM was not ready after {START_S // 60} minutes; {output}", lasting=True)

        for _ in range(MAX_DEATHS):
            process = VllmProcess(command, serve_environment(command, gpus), self.socket, self.output)
            with contextlib.ExitStack() as unless_ready:
                unless_ready.callback(process.end)
                if process.wait_until_ready(keep_waiting):
                    unless_ready.pop_all()
                    self._has_started = True
                    return process
            if (process.exit_status or 0) > 0:
                break
        message = f"the {name}'s vLLM did not start ({process.cause_of_exit()})"
        # Settings that have worked before are not the cause, and nor are they if it was killed.
        if self._has_started or (process.exit_status or 0) <= 0:
            raise Outage(f"{message}; {output}", lasting=True)
        raise BadInput(f"{message}; check {name}.model, .context_tokens, .gpus and .engine_args; {output}")

    def _vacate(self) -> None:
        with self._lock:
            if self._process and not self._process.is_asleep and not self._process.sleep():
                self._end()

    def _discard(self, process: VllmProcess) -> None:
        with self._lock:
            if process is self._process:
                self._lose()

    def _lose(self) -> None:
        self._has_failed = True
        self._log(f"The {self._section}'s vLLM has stopped answering, and will be started again")
        self._end()

    def _end(self) -> None:
        if self._process:
            self._process.end()
        self._process = None
