"""Sums over the whole sandbox, which rlimits cannot express."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CGROUP_COUNTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
BYTES_PER_FILE = 1024
"""Even an empty file takes kernel memory."""


class Watchdog:
    def __init__(self, limits: dict[str, Any]) -> None:
        self.limits = limits
        self.counts = list(filter(os.path.exists, CGROUP_COUNTS))
        self.earlier_kills = self._memory_kills()

    def passed_limit(self) -> str:
        pids = [name for name in os.listdir("/proc") if name.isdigit()]
        if len(pids) > self.limits["processes"]:
            return "processes"
        # The quick sum counts a page once for each process that shares it, so the slow one must confirm it.
        if all(sum(map(measure, pids)) > self.limits["memory"] for measure in (_resident, _own_share)):
            return "memory"
        if self._memory_kills() > self.earlier_kills:
            return "memory"
        if sum(map(_used, self.limits["own_disks"])) >= self.limits["disk"]:
            return "disk"
        return ""

    def _memory_kills(self) -> int:
        return sum(_total(path, b"oom_kill ") for path in self.counts)


def _used(path: str) -> int:
    disk = os.statvfs(path)
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (disk.f_files - disk.f_ffree) * BYTES_PER_FILE


def _resident(pid: str) -> int:
    return _total(f"/proc/{pid}/status", b"RssAnon:", b"RssShmem:") << 10


def _own_share(pid: str) -> int:
    return _total(f"/proc/{pid}/smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:") << 10 or _resident(pid)


def _total(path: str, *names: bytes) -> int:
    """Of the numbers on the lines that begin with these names. Every sandbox does this dozens of times a second."""
    try:
        with open(path, "rb", buffering=0) as file:
            text = b"\n" + file.readall()
    except OSError:
        return 0
    return sum(int(rest.split(None, 1)[0]) for name in names if (rest := text.partition(b"\n" + name)[2]))
