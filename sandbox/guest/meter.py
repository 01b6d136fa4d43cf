"""How much of a command's time the machine took from it, by giving its processors to others or by pausing.

A command cannot raise these figures by crowding itself. It is owed one processor for each thread that is ready to run,
but never more than those threads may use, and only what it is owed and does not get counts as lost.
"""

from __future__ import annotations

import os
import threading
import time

from guest import endpoint

SAMPLE_EVERY_S = 0.07
WAITING_SAMPLE_EVERY_S = 0.5
PAUSE_S = 1.0
"""A sample that is later than this, when almost nothing ran meanwhile, shows a pause."""
TICK_S = 1 / os.sysconf("SC_CLK_TCK")
SIGCHLD_BIT = 1 << 16
STATE, CPU_TIMES, NICE, THREADS, IGNORED_SIGNALS, POLICY = 0, slice(11, 15), 16, 17, 30, 38
"""Places in /proc/PID/stat, counted from the field after the name."""

_usual_nice = os.nice(0)


class Meter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last, self._used = time.monotonic(), _reaped_s()
        self._began, self._nap_s, self._has_new_pause = self._last, SAMPLE_EVERY_S, False
        self._waited_before = endpoint.waited_s()
        self._was_waiting, self.is_running = False, True
        self._ready_s = self._owed_s = self._got_s = self._paused_s = self._overlap_s = self._waited_s = 0.0

    def keep_sampling(self) -> None:
        """In a thread of its own. Samples that the command's output set off would always find it ready to run."""
        while self.is_running:
            nap_s = WAITING_SAMPLE_EVERY_S if self._was_waiting else SAMPLE_EVERY_S
            self._nap_s = nap_s * (0.5 + os.urandom(1)[0] / 256)
            time.sleep(self._nap_s)
            self.sample()

    def stop(self) -> None:
        self._catch_up()
        self.is_running = False

    def take_pause(self) -> bool:
        """Whether there has been a pause since this was last asked."""
        self._catch_up()
        found, self._has_new_pause = self._has_new_pause, False
        return found

    def _catch_up(self) -> None:
        """After a pause, another thread may wake before the sampling one."""
        if time.monotonic() - self._last > PAUSE_S:
            self.sample()

    def sample(self) -> None:
        with self._lock:
            if not self.is_running:
                return
            used, owed = _survey()
            is_waiting = endpoint.is_kept_waiting()
            awaits_reply, self._was_waiting = is_waiting or self._was_waiting, is_waiting
            now = time.monotonic()
            self._waited_s = endpoint.waited_s() - self._waited_before
            seconds, got = now - self._last, max(0.0, used - self._used)
            self._last, self._used = now, max(used, self._used)
            if seconds > self._nap_s + PAUSE_S and got < seconds / 4 and _has_usual_priority():
                self._paused_s += seconds - got
                self._has_new_pause = True
            elif awaits_reply:
                self._overlap_s += min(seconds, got)
            else:
                self._ready_s += seconds * bool(owed)
                self._owed_s += seconds * owed
                self._got_s += got

    def report(self) -> dict[str, float]:
        share = min(1.0, self._got_s / self._owed_s) if self._owed_s else 1.0
        return {
            "running_s": self._last - self._began,
            "waited_s": self._waited_s,
            "starved_s": self._ready_s * (1 - share),
            "paused_s": self._paused_s,
            "overlap_s": self._overlap_s,
        }


def load() -> float:
    """The threads of the whole machine that are ready to run, other than the caller, for each processor of ours."""
    try:
        with open("/proc/loadavg", "rb") as file:
            return (int(file.read().split()[3].partition(b"/")[0]) - 1) / len(os.sched_getaffinity(0))
    except (OSError, ValueError, IndexError):
        return 0.0


def _has_usual_priority() -> bool:
    """A command may lower ours, to make us late."""
    return os.nice(0) <= _usual_nice and os.sched_getscheduler(0) == os.SCHED_OTHER


def _survey() -> tuple[float, int]:
    """The processor time of all the commands so far, and how many processors the running one is owed now."""
    used, ready, is_countable = _reaped_s(), 0, True
    allowed: set[int] = set()
    for pid in os.listdir("/proc"):
        if not pid.isdigit() or pid == "1":
            continue
        try:
            process = _stat(pid)
            used += sum(map(int, process[CPU_TIMES])) * TICK_S
            # The children of such a process take their processor time with them when they end.
            is_countable &= not int(process[IGNORED_SIGNALS]) & SIGCHLD_BIT
            for tid in os.listdir(f"/proc/{pid}/task") if int(process[THREADS]) > 1 else [pid]:
                thread = process if tid == pid else _stat(f"{pid}/task/{tid}")
                # A thread that has lowered its own priority waits by choice.
                if thread[STATE] == b"R" and int(thread[NICE]) <= _usual_nice and thread[POLICY] == b"0":
                    allowed |= os.sched_getaffinity(int(tid))
                    ready += 1
        except (OSError, ValueError, IndexError):
            continue
    return used, min(ready, len(allowed)) * is_countable


def _reaped_s() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _stat(name: str) -> list[bytes]:
    with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
        return file.read(2048).rpartition(b")")[2].split()
