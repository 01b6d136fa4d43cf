"""This machine's GPUs, and how model servers and the trainer share them: a card each if possible, else in turns."""

import contextlib
import csv
import os
import subprocess
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from evo2.core.errors import BadInput, Outage
from evo2.core.locks import is_locked, lock_file
from evo2.core.paths import cache_dir

QUERY = ["nvidia-smi", "--query-gpu=index,uuid,memory.total,memory.free,name", "--format=csv,noheader,nounits"]
IDLE_SHARE = 0.9
"""A card with less than this share of its memory free is in use by another program."""
TRAINER = "trainer"
"""The name of the trainer's lease. Any other is a server's, named by its config key."""
SLEEPING_GIB = 3
"""What a sleeping server keeps on its card: its CUDA context and graphs."""

_changed = threading.Condition()
_leases: list["GpuLease"] = []
_queue: list["GpuLease"] = []
_locks: dict[str, IO[bytes]] = {}
"""By UUID, the lock files that keep other Evo2 processes off the cards of our leases."""


@dataclass(frozen=True)
class Gpu:
    """A card, numbered as nvidia-smi does, with the memory that other programs leave free on it."""

    index: int
    name: str
    total_gib: float
    free_gib: float
    uuid: str = ""

    @property
    def is_idle(self) -> bool:
        return self.free_gib >= IDLE_SHARE * self.total_gib


class GpuLease:
    """A server's or the trainer's claim on some cards. Leases that have a card in common take turns on it."""

    def __init__(self, name: str, gpus: int | Sequence[Gpu], vacate: Callable[[], None]) -> None:
        """`gpus` is the cards, or how many to choose on first use. `vacate` frees their memory for another's turn."""
        self.name, self._vacate = name, vacate
        self.count = gpus if isinstance(gpus, int) else len(gpus)
        self._gpus: list[Gpu] | None = None
        self._running = self._waiting = self._turns = 0
        self._is_resident, self._moving = False, threading.Lock()
        with _changed:
            _leases.append(self)
            if not isinstance(gpus, int):
                self._gpus = list(gpus)
                for gpu in gpus:
                    _lock(gpu)

    def gpus(self) -> list[Gpu]:
        """Return its cards, or none if no NVIDIA card is known. Raises BadInput or Outage if there are too few."""
        with _changed:
            if self._gpus is None:
                self._gpus = self._choose()
            return self._gpus

    @contextlib.contextmanager
    def turn(self, check: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Have the cards to itself for the block, which many threads may be in. `check` may raise to end the wait."""
        with _changed:
            self.gpus()
            self._wait(check)
            rivals = self._rivals()
        try:
            for rival in rivals:
                with rival._moving:
                    if rival._is_resident:
                        rival._vacate()
                        rival._is_resident = False
            self._is_resident = True
            yield
        finally:
            with _changed:
                self._running -= 1
                _changed.notify_all()

    def close(self) -> None:
        """Give the cards back. Their memory must have been freed."""
        with _changed:
            _leases.remove(self)
            _unlock_unused()
            _changed.notify_all()

    def _rivals(self) -> list["GpuLease"]:
        mine = {gpu.index for gpu in self._gpus or []}
        return [each for each in _leases if each is not self and mine & {gpu.index for gpu in each._gpus or []}]

    def _wait(self, check: Callable[[], None]) -> None:
        """Leases go in order of arrival, and each lets in all its waiting calls at once, so that swaps are few."""
        turn = self._turns
        self._waiting += 1
        if self not in _queue:
            _queue.append(self)
        try:
            while self._turns == turn:
                ahead = _queue[: _queue.index(self)]
                if any(rival._running or rival in ahead for rival in self._rivals()):
                    check()
                    _changed.wait(0.2)
                else:
                    self._running, self._waiting, self._turns = self._running + self._waiting, 0, turn + 1
        except BaseException:
            self._waiting -= self._turns == turn
            self._running -= self._turns != turn
            raise
        finally:
            if not self._waiting and self in _queue:
                _queue.remove(self)
            _changed.notify_all()

    def _choose(self) -> list[Gpu]:
        if not (cards := _cards()):
            return []
        if len(cards) < self.count:
            raise BadInput(f"{self.name}.gpus is {self.count}, and {len(cards)} can be seen; lower it")
        users = Counter(gpu.index for lease in _leases for gpu in lease._gpus or [])
        # The last cards go first, since a model in process takes the first one.
        cards.sort(key=lambda gpu: (not gpu.is_idle, users[gpu.index], 0 if gpu.is_idle else -gpu.free_gib, -gpu.index))
        chosen = list[Gpu]()
        for gpu in cards:
            if len(chosen) < self.count and _lock(gpu):
                chosen.append(gpu)
        if len(chosen) < self.count:
            _unlock_unused()
            raise Outage(
                f"the {self.name} needs {self.count} of the {len(cards)} GPUs, and other Evo2 commands leave "
                f"{len(chosen)}; wait for them to end, or start one server yourself and give its base_url to all",
                lasting=True,
            )
        return sorted(chosen, key=lambda gpu: gpu.index)


def visible_gpus() -> list[Gpu]:
    """Return the NVIDIA cards that CUDA_VISIBLE_DEVICES allows. MIG slices and other makers' cards are not listed."""
    try:
        table = subprocess.run(QUERY, capture_output=True, text=True, timeout=60, check=True).stdout
        cards = [
            Gpu(int(index), ", ".join(name), float(total) / 1024, float(free) / 1024, uuid)
            for index, uuid, total, free, *name in csv.reader(table.splitlines(), skipinitialspace=True)
        ]
    except (OSError, ValueError, subprocess.SubprocessError):
        return []
    if (allowed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return cards
    names = [name.strip() for name in allowed.split(",")]
    uuids = tuple(name for name in names if name.startswith("GPU-"))
    return [gpu for gpu in cards if str(gpu.index) in names or gpu.uuid.startswith(uuids)]


def trainer_gpus(at_least: int = 1) -> list[Gpu]:
    """Return the idle cards that no server holds, and then our servers' cards. If they are too few, add busy ones."""
    with _changed:
        servers = Counter(gpu.index for lease in _leases if lease.name != TRAINER for gpu in lease.gpus())
        cards = [replace(gpu, free_gib=gpu.free_gib - SLEEPING_GIB * servers[gpu.index]) for gpu in _cards()]
        ours = [gpu for gpu in cards if servers[gpu.index]]
        idle = [gpu for gpu in cards if gpu.is_idle and gpu not in ours and not _is_taken(gpu)]
    busy = sorted((gpu for gpu in cards if gpu not in idle + ours), key=lambda gpu: -gpu.free_gib)
    by_memory = [gpu for part in (idle, ours) for gpu in sorted(part, key=lambda gpu: -gpu.free_gib)]
    return [*by_memory, *busy][: max(at_least, len(by_memory))]


def describe_gpus() -> str:
    """Say in a line which cards there are, and which of them each server has. Raises as `GpuLease.gpus` does."""
    with _changed:
        placed = [f"{lease.name} on {numbers(lease.gpus())}" for lease in _leases if lease.gpus()]
        cards = [f"{gpu.index}: {gpu.name}, {gpu.free_gib:.0f} GiB free" for gpu in _cards()]
        turns = ["servers on the same GPU take turns"] * any(lease._rivals() for lease in _leases)
    return "; ".join([*cards, *placed, *turns]) or "no NVIDIA GPU"


def numbers(gpus: Sequence[Gpu]) -> str:
    """Name cards for a message, as in `GPU 0, 1`."""
    return f"GPU {', '.join(str(gpu.index) for gpu in gpus)}"


def gpu_environment(gpus: Sequence[Gpu]) -> dict[str, str]:
    """Return the variables that confine a process to these cards. With no cards, it is left to choose."""
    devices = ",".join(str(gpu.index) for gpu in gpus)
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": devices} if gpus else {}


def is_crowded(more: int = 0) -> bool:
    """Whether the leases so far, and so many `more` cards, need more than there are, so that some will take turns."""
    with _changed:
        usable = [gpu for gpu in _cards() if gpu.is_idle and not _is_taken(gpu)]
        return sum(lease.count for lease in _leases) + more > max(1, len(usable))


def _cards() -> list[Gpu]:
    """The visible cards. One that we hold has the free memory that it had before we used it."""
    held = {gpu.index: gpu for lease in reversed(_leases) for gpu in lease._gpus or []}
    return [held.get(gpu.index, gpu) for gpu in visible_gpus()]


def _lock_path(gpu: Gpu) -> Path:
    return cache_dir() / f"gpu-{gpu.uuid or gpu.index}.lock"


def _is_taken(gpu: Gpu) -> bool:
    return gpu.uuid not in _locks and is_locked(_lock_path(gpu))


def _lock(gpu: Gpu) -> bool:
    if gpu.uuid not in _locks:
        with contextlib.suppress(BlockingIOError):
            _locks[gpu.uuid] = lock_file(_lock_path(gpu), wait=False)
    return gpu.uuid in _locks


def _unlock_unused() -> None:
    for uuid in _locks.keys() - {gpu.uuid for lease in _leases for gpu in lease._gpus or []}:
        _locks.pop(uuid).close()
