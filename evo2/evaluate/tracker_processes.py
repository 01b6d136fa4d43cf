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
        self._folder = folder
        self._running: list[tuple[subprocess.Popen[bytes], threading.Thread]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        deadline = time.monotonic() + (INTERRUPTED_SHUTDOWN_S if failure is KeyboardInterrupt else SHUTDOWN_S)
        for process, _watcher in self._running:
            assert process.stdin
            process.stdin.close()
        for process, watcher in self._running:
            watcher.join(max(0, deadline - time.monotonic()))
            if watcher.is_alive():
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                watcher.join()

    def start(self, command: str, names: Iterable[str], warn: Callable[[str], None]) -> None:
        """Start these trackers, if `command` is one that they follow. `warn` is told as soon as one fails."""
        logs = self._folder / "logs"
        for name in sorted(set(names)) if command in TRACKED_COMMANDS else []:
            with (log := logs / f"{name}.log").open("wb") as output:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "evo2.report.trackers", name, self._folder.absolute()],
                    env=tracker_defaults(logs) | own_python_env(),
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            (watcher := threading.Thread(target=_watch, args=(process, log, warn), daemon=True)).start()
            self._running.append((process, watcher))


def _watch(process: subprocess.Popen[bytes], log: Path, warn: Callable[[str], None]) -> None:
    if status := process.wait():
        with contextlib.suppress(Evo2Error, OSError):
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
            why = "it did not finish in time" if status == -signal.SIGKILL else one_line(last_line, 300)
            warn(f"logging to {log.stem} failed ({why}); see logs/{log.name}. The same command again logs what is left")
