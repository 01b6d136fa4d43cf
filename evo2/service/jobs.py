"""The processes that work for a lineage, and `evo2 stop`, which ends them all."""

import contextlib
import json
import os
import signal
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import psutil

from evo2.core.errors import BadInput
from evo2.core.locks import is_locked, lock_file
from evo2.core.paths import LEDGER, write_atomically
from evo2.core.records import Record
from evo2.core.text import Json
from evo2.service.ledger import Ledger
from evo2.service.records import StopOrder

STOP = "STOP"
GRACE_S = 2.5
KILL_S = 0.5
WATCH_S = 0.2


class StopResult(Record):
    """What `Service.stop` did: the jobs that it ended, and in `problems` whatever it could not end."""

    ended: int
    killed: int
    """How many of the ended jobs did not exit when interrupted."""
    problems: list[str]
    seconds: float


class RunningJob:
    def __init__(self, lock: Path) -> None:
        self._file = lock.with_suffix(".json")
        self._info: Json = {"pid": os.getpid(), "place": _pid_scope()}
        self._save()

    def record_backend(self, backend: str) -> None:
        if backend == "docker":
            names = ("DOCKER_HOST", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH")
            self._info["docker"] = {name: os.environ.get(name, "") for name in names}
            self._save()

    def _save(self) -> None:
        write_atomically(self._file, json.dumps(self._info).encode())


@contextlib.contextmanager
def running_job(home: Path) -> Iterator[RunningJob]:
    """Register this process as a job while the block lasts. Raises BadInput if the lineage is stopped.

    A job registers before it looks for the stop file, and `stop` does the reverse, so one of them sees the other.
    """
    (home / "jobs").mkdir(exist_ok=True)
    path = home / "jobs" / f"{uuid.uuid4().hex}.lock"
    with lock_file(path):
        done = threading.Event()
        try:
            job = RunningJob(path)
            if is_stopped(home):
                raise BadInput("the lineage is stopped; let it go on with: evo2 lineage resume CONFIG")
            threading.Thread(target=_watch_for_remote_stop, args=(home, done), daemon=True).start()
            yield job
        finally:
            done.set()
            _remove_job_files(path)


def _watch_for_remote_stop(home: Path, done: threading.Event) -> None:
    """Interrupt and then kill this job if it is stopped from another machine or container, which cannot signal it."""
    while not done.wait(WATCH_S):
        with contextlib.suppress(OSError, ValueError):
            if json.loads((home / STOP).read_bytes()) != _pid_scope():
                os.kill(os.getpid(), signal.SIGINT)
                if not done.wait(GRACE_S - 2 * WATCH_S):
                    _kill([*_with_descendants({os.getpid()}), psutil.Process()])
                return


def is_stopped(home: Path) -> bool:
    return (home / STOP).exists()


def count_running(home: Path) -> int:
    return sum(map(is_locked, _read_jobs(home)))


def stop(home: Path) -> StopResult:
    """Interrupt each job as Ctrl-C would, and then kill what is left, with all that it started."""
    began = time.monotonic()
    if not (home / LEDGER).is_file():
        raise BadInput(f"there is no lineage in {home}; give its campaign file, or its folder")
    (home / STOP).touch()  # It stands even if the disk is too full for the next line.
    with contextlib.suppress(OSError):
        (home / STOP).write_text(json.dumps(_pid_scope()))
    jobs = _read_jobs(home)
    live = {path: info for path, info in jobs.items() if is_locked(path)}
    local = {info["pid"] for info in live.values() if info["place"] == _pid_scope()} - {os.getpid()}
    for pid in local:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGINT)
    _wait(list(live), began + GRACE_S)
    unresponsive = {info["pid"] for path, info in live.items() if is_locked(path)} & local
    # A program that called the Python API may go on living, once its job has ended.
    _kill(_with_descendants(unresponsive))
    _wait(list(live), time.monotonic() + KILL_S)
    left = {path: info for path, info in live.items() if is_locked(path)}
    problems = [f"process {info['pid']} on {info['place'][0]} cannot be ended from here" for info in left.values()]
    for path, info in _read_jobs(home).items():
        if path not in left:
            problems += _clean_up_job(path, info)
    with contextlib.suppress(BadInput):  # a damaged ledger must not stand in the way
        Ledger(home / LEDGER).write(StopOrder(word="stop"))
    seconds = round(time.monotonic() - began, 2)
    return StopResult(ended=len(live) - len(left), killed=len(unresponsive), problems=problems, seconds=seconds)


def resume(home: Path) -> None:
    Ledger(home / LEDGER).write(StopOrder(word="resume"))
    (home / STOP).unlink(missing_ok=True)


def _read_jobs(home: Path) -> dict[Path, Json]:
    found = {}
    for file in (home / "jobs").glob("*.json"):
        with contextlib.suppress(OSError, ValueError):
            found[file.with_suffix(".lock")] = json.loads(file.read_bytes())
    return found


def _pid_scope() -> list[str]:
    """Return the host and the PID namespace, within which a process id has one meaning."""
    return [socket.gethostname(), os.path.basename(os.path.realpath("/proc/self/ns/pid"))]


def _with_descendants(pids: set[int]) -> list[psutil.Process]:
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            found += [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return [process for process in found if process.pid != os.getpid()]


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _wait(locks: list[Path], deadline: float) -> None:
    while any(map(is_locked, locks)) and time.monotonic() < deadline:
        time.sleep(0.02)


def _clean_up_job(path: Path, info: Json) -> list[str]:
    if "docker" in info:
        from evo2.sandboxes.backends.docker.backend import clear_up

        if not clear_up(info["docker"]):
            return [f"the Docker engine did not remove the containers of process {info['pid']}; run this again"]
    _remove_job_files(path)
    return []


def _remove_job_files(lock: Path) -> None:
    lock.with_suffix(".json").unlink(missing_ok=True)
    lock.unlink(missing_ok=True)
