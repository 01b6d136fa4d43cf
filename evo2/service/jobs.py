"""Which processes work for a lineage, and the stop that ends them all."""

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
    ended: int
    killed: int
    """Those of the ended that did not go by themselves."""
    problems: list[str]
    seconds: float


class RunningJob:
    def __init__(self, lock: Path) -> None:
        self._file = lock.with_suffix(".json")
        self._facts: Json = {"pid": os.getpid(), "place": _place()}
        self._save()

    def uses(self, backend: str) -> None:
        if backend == "docker":
            names = ("DOCKER_HOST", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH")
            self._facts["docker"] = {name: os.environ.get(name, "") for name in names}
            self._save()

    def _save(self) -> None:
        write_atomically(self._file, json.dumps(self._facts).encode())


@contextlib.contextmanager
def running_job(home: Path) -> Iterator[RunningJob]:
    """It signs in before it looks for the stop, and `stop` does the reverse, so one of them sees the other."""
    (home / "jobs").mkdir(exist_ok=True)
    path = home / "jobs" / f"{uuid.uuid4().hex}.lock"
    with lock_file(path):
        done = threading.Event()
        try:
            signed = RunningJob(path)
            if is_stopped(home):
                raise BadInput("the lineage is stopped; let it go on with: evo2 lineage resume CONFIG")
            threading.Thread(target=_obey_distant_stop, args=(home, done), daemon=True).start()
            yield signed
        finally:
            done.set()
            _forget(path)


def _obey_distant_stop(home: Path, done: threading.Event) -> None:
    """No signal comes from another machine or container, so the job does to itself what `stop` would do."""
    while not done.wait(WATCH_S):
        with contextlib.suppress(OSError, ValueError):
            if json.loads((home / STOP).read_bytes()) != _place():
                os.kill(os.getpid(), signal.SIGINT)
                if not done.wait(GRACE_S - 2 * WATCH_S):
                    _kill([*_family({os.getpid()}), psutil.Process()])
                return


def is_stopped(home: Path) -> bool:
    return (home / STOP).exists()


def running(home: Path) -> int:
    return sum(map(is_locked, _jobs(home)))


def stop(home: Path) -> StopResult:
    """Interrupt each job as Ctrl-C would, and then kill what is left, with all that it started."""
    began = time.monotonic()
    if not (home / LEDGER).is_file():
        raise BadInput(f"there is no lineage in {home}; give its campaign file, or its folder")
    (home / STOP).touch()  # It stands even if the disk is too full for the next line.
    with contextlib.suppress(OSError):
        (home / STOP).write_text(json.dumps(_place()))
    jobs = _jobs(home)
    live = {path: facts for path, facts in jobs.items() if is_locked(path)}
    ours = {facts["pid"] for facts in live.values() if facts["place"] == _place()} - {os.getpid()}
    for pid in ours:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGINT)
    _wait(list(live), began + GRACE_S)
    stubborn = {facts["pid"] for path, facts in live.items() if is_locked(path)} & ours
    # A program that called the Python API may go on living, once its job has ended.
    _kill(_family(stubborn))
    _wait(list(live), time.monotonic() + KILL_S)
    left = {path: facts for path, facts in live.items() if is_locked(path)}
    problems = [f"process {facts['pid']} on {facts['place'][0]} cannot be ended from here" for facts in left.values()]
    for path, facts in _jobs(home).items():
        if path not in left:
            problems += _clear_up(path, facts)
    with contextlib.suppress(BadInput):  # a damaged ledger must not stand in the way
        Ledger(home / LEDGER).write(StopOrder(word="stop"))
    seconds = round(time.monotonic() - began, 2)
    return StopResult(ended=len(live) - len(left), killed=len(stubborn), problems=problems, seconds=seconds)


def resume(home: Path) -> None:
    Ledger(home / LEDGER).write(StopOrder(word="resume"))
    (home / STOP).unlink(missing_ok=True)


def _jobs(home: Path) -> dict[Path, Json]:
    found = {}
    for file in (home / "jobs").glob("*.json"):
        with contextlib.suppress(OSError, ValueError):
            found[file.with_suffix(".lock")] = json.loads(file.read_bytes())
    return found


def _place() -> list[str]:
    """Where a process id means the same."""
    return [socket.gethostname(), os.path.basename(os.path.realpath("/proc/self/ns/pid"))]


def _family(pids: set[int]) -> list[psutil.Process]:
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


def _clear_up(path: Path, facts: Json) -> list[str]:
    if "docker" in facts:
        from evo2.sandboxes.backends.docker.backend import clear_up

        if not clear_up(facts["docker"]):
            return [f"the Docker engine did not remove the containers of process {facts['pid']}; run this again"]
    _forget(path)
    return []


def _forget(lock: Path) -> None:
    lock.with_suffix(".json").unlink(missing_ok=True)
    lock.unlink(missing_ok=True)
