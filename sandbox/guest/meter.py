"""Measures the time that a command lost because the machine was busy with other work, or was paused.

A command cannot inflate these figures by starting many threads. Its demand is one CPU for each runnable thread, but
never more CPUs than those threads are allowed to use. Only the demand that was not met counts as lost time.
"""

from __future__ import annotations

import os
import threading
import time

from guest import endpoint

SAMPLE_INTERVAL_S = 0.07
SAMPLE_INTERVAL_WHILE_WAITING_S = 0.5
PAUSE_S = 1.0
"""The machine counts as paused if a sample is this late and almost nothing ran in the meantime."""
TICK_S = 1 / os.sysconf("SC_CLK_TCK")
SIGCHLD_BIT = 1 << 16
STATE, CPU_TIMES, NICE, THREADS, IGNORED_SIGNALS, POLICY = 0, slice(11, 15), 16, 17, 30, 38
"""Indices of fields in /proc/PID/stat, counted from the field after the name."""

_initial_nice = os.nice(0)


class DelayMeter:
    def __init__(self, cpus: float | None) -> None:
        """Time that the sandbox's own limit of `cpus` costs a command is not lost to the machine."""
        self._lock, self._cpus = threading.Lock(), cpus or float("inf")
        self._sampled_at, self._total_cpu_s = time.monotonic(), _reaped_cpu_s()
        self._start_time, self._sleep_s, self._has_new_pause = self._sampled_at, SAMPLE_INTERVAL_S, False
        self._waited_before = endpoint.waited_s()
        self._was_waiting, self.is_running = False, True
        self._runnable_s = self._demanded_cpu_s = self._received_cpu_s = 0.0
        self._paused_s = self._overlap_s = self._waited_s = 0.0

    def keep_sampling(self) -> None:
        """Run this in its own thread. Samples triggered by the command's output would always find it runnable."""
        while self.is_running:
            interval_s = SAMPLE_INTERVAL_WHILE_WAITING_S if self._was_waiting else SAMPLE_INTERVAL_S
            self._sleep_s = interval_s * (0.5 + os.urandom(1)[0] / 256)
            time.sleep(self._sleep_s)
            self.sample()

    def stop(self) -> None:
        self._sample_if_overdue()
        self.is_running = False

    def consume_pause(self) -> bool:
        """Return whether the machine has been paused since the previous call."""
        self._sample_if_overdue()
        found, self._has_new_pause = self._has_new_pause, False
        return found

    def _sample_if_overdue(self) -> None:
        """Take a sample if one is overdue. After a pause, another thread may wake before the sampling thread."""
        if time.monotonic() - self._sampled_at > PAUSE_S:
            self.sample()

    def sample(self) -> None:
        with self._lock:
            if not self.is_running:
                return
            total_cpu_s, demand = _cpu_time_and_demand()
            is_waiting = endpoint.has_open_requests()
            awaits_reply, self._was_waiting = is_waiting or self._was_waiting, is_waiting
            now = time.monotonic()
            self._waited_s = endpoint.waited_s() - self._waited_before
            seconds, cpu_s = now - self._sampled_at, max(0.0, total_cpu_s - self._total_cpu_s)
            self._sampled_at, self._total_cpu_s = now, max(total_cpu_s, self._total_cpu_s)
            if seconds > self._sleep_s + PAUSE_S and cpu_s < seconds / 4 and _has_initial_priority():
                self._paused_s += seconds - cpu_s
                self._has_new_pause = True
            elif awaits_reply:
                self._overlap_s += min(seconds, cpu_s)
            else:
                self._runnable_s += seconds * bool(demand)
                self._demanded_cpu_s += seconds * min(demand, self._cpus)
                self._received_cpu_s += cpu_s

    def report(self) -> dict[str, float]:
        share = min(1.0, self._received_cpu_s / self._demanded_cpu_s) if self._demanded_cpu_s else 1.0
        return {
            "running_s": self._sampled_at - self._start_time,
            "waited_s": self._waited_s,
            "starved_s": self._runnable_s * (1 - share),
            "paused_s": self._paused_s,
            "overlap_s": self._overlap_s,
        }


def load() -> float:
    """Return the number of runnable threads on the whole machine, without the caller, per CPU that we may use."""
    try:
        with open("/proc/loadavg", "rb") as file:
            return (int(file.read().split()[3].partition(b"/")[0]) - 1) / len(os.sched_getaffinity(0))
    except (OSError, ValueError, IndexError):
        return 0.0


def _has_initial_priority() -> bool:
    """A command could lower the guest's priority, to delay a sample and so fake a pause."""
    return os.nice(0) <= _initial_nice and os.sched_getscheduler(0) == os.SCHED_OTHER


def _cpu_time_and_demand() -> tuple[float, int]:
    """Return the CPU time of all commands so far, and the number of CPUs that the running one demands now."""
    total_cpu_s, runnable, is_countable = _reaped_cpu_s(), 0, True
    allowed: set[int] = set()
    for pid in os.listdir("/proc"):
        if not pid.isdigit() or pid == "1":
            continue
        try:
            process = _stat(pid)
            total_cpu_s += sum(map(int, process[CPU_TIMES])) * TICK_S
            # If a process ignores SIGCHLD, the CPU time of its children is no longer reported once they exit.
            is_countable &= not int(process[IGNORED_SIGNALS]) & SIGCHLD_BIT
            for tid in os.listdir(f"/proc/{pid}/task") if int(process[THREADS]) > 1 else [pid]:
                thread = process if tid == pid else _stat(f"{pid}/task/{tid}")
                # A thread that has lowered its own priority waits by choice.
                if thread[STATE] == b"R" and int(thread[NICE]) <= _initial_nice and thread[POLICY] == b"0":
                    allowed |= os.sched_getaffinity(int(tid))
                    runnable += 1
        except (OSError, ValueError, IndexError):
            continue
    return total_cpu_s, min(runnable, len(allowed)) * is_countable


def _reaped_cpu_s() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _stat(name: str) -> list[bytes]:
    with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
        return file.read(2048).rpartition(b")")[2].split()
