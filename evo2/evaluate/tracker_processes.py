"""Starting a process for each experiment tracker. It only reads the run, so its crash or hang cannot harm the run."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from evo2.core.debug_log import logger
from evo2.core.errors import Evo2Error, one_line
from evo2.core.paths import own_python_env

TRACKED_COMMANDS = ("eval", "search", "coevolve")
SHUTDOWN_S = 60
INTERRUPTED_SHUTDOWN_S = 5
"""How long the trackers get to send what they still hold."""


def tracker_defaults(logs: Path) -> dict[str, str]:
    """Return the trackers' variables that keep their files in a run's `logs`. The user's own take precedence."""
    logs = logs.absolute()
    return {
        "MLFLOW_EXPERIMENT_NAME": "evo2",
        "MLFLOW_TRACKING_URI": f"sqlite:///{logs / 'mlflow.db'}",
        "WANDB_DIR": str(logs),
        "WANDB_PROJECT": "evo2",
    }


class TrackerProcesses:
    """The trackers of the run in a folder. Leaving the `with` block tells them that it has ended, and waits."""

    def __init__(self, folder: Path) -> None:
        self._logs, self._folder = folder / "logs", folder
        self._running: dict[str, tuple[subprocess.Popen[bytes], threading.Thread]] = {}
        self._warn: Callable[[str], None] = logger.debug
        self._tell: Callable[[str], None] = logger.debug

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        limit_s = INTERRUPTED_SHUTDOWN_S if failure is KeyboardInterrupt else SHUTDOWN_S
        deadline, running = time.monotonic() + limit_s, dict(self._running)
        self._running.clear()
        try:
            for process, _watcher in running.values():
                assert process.stdin
                process.stdin.close()
            for name, (_process, watcher) in running.items():
                if watcher.is_alive():
                    self._tell(f"Waiting up to {limit_s} s for {name}")
                watcher.join(max(0, deadline - time.monotonic()))
        finally:
            for process, watcher in running.values():
                if watcher.is_alive():
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        # A warning is stored only now. A search would keep an earlier one with its ending, even once it is cured.
        for name, (process, _watcher) in running.items():
            if status := process.wait():
                with contextlib.suppress(Evo2Error, OSError):
                    self._warn(self._problem(name, status))

    def start(
        self,
        command: str,
        names: Iterable[str],
        warn: Callable[[str], None],
        tell: Callable[[str], None] = logger.debug,
    ) -> None:
        """Start these trackers, if `command` is one that they follow. A failure goes to `tell` at once, then `warn`."""
        self._warn, self._tell = warn, tell
        for name in sorted(set(names)) if command in TRACKED_COMMANDS else []:
            with (self._logs / f"{name}.log").open("wb") as output:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "evo2.report.trackers", name, self._folder.absolute()],
                    env=tracker_defaults(self._logs) | own_python_env(),
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            self._running[name] = (
                process,
                (watcher := threading.Thread(target=self._watch, args=(name, process), daemon=True)),
            )
            watcher.start()

    def _watch(self, name: str, process: subprocess.Popen[bytes]) -> None:
        if (status := process.wait()) and name in self._running:
            with contextlib.suppress(Evo2Error, OSError):
                self._tell(f"Warning: {self._problem(name, status)}")

    def _problem(self, name: str, status: int) -> str:
        last_line = (self._logs / f"{name}.log").read_text(errors="replace").strip().rpartition("\n")[2]
        why = "it did not finish in time" if status == -signal.SIGKILL else one_line(last_line, 300)
        return f"logging to {name} failed ({why}); see logs/{name}.log. The same command again logs what is left"
