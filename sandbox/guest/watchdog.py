"""Checks the limits on processes, memory and disk for the sandbox as a whole, which rlimits cannot express."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CGROUP_OOM_FILES = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
BYTES_PER_FILE = 1024
"""Even an empty file takes kernel memory."""


class Watchdog:
    def __init__(self, limits: dict[str, Any]) -> None:
        self.limits = limits
        self.oom_files = list(filter(os.path.exists, CGROUP_OOM_FILES))
        self.earlier_oom_kills = self._oom_kills()

    def exceeded_limit(self) -> str:
        """Return the name of a limit that the sandbox is over, or "" if there is none."""
        pids = [name for name in os.listdir("/proc") if name.isdigit()]
        if len(pids) > self.limits["processes"]:
            return "processes"
        # RSS is quick to read but counts a shared page once for each process, so the slower PSS must confirm it.
        if all(sum(map(measure, pids)) > self.limits["memory"] for measure in (_rss, _pss)):
            return "memory"
        if self._oom_kills() > self.earlier_oom_kills:
            return "memory"
        if sum(map(_disk_usage, self.limits["own_disks"])) >= self.limits["disk"]:
            return "disk"
        return ""

    def _oom_kills(self) -> int:
        return sum(_sum_fields(path, b"oom_kill ") for path in self.oom_files)


def _disk_usage(path: str) -> int:
    disk = os.statvfs(path)
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (disk.f_files - disk.f_ffree) * BYTES_PER_FILE


def _rss(pid: str) -> int:
    return _sum_fields(f"/proc/{pid}/status", b"RssAnon:", b"RssShmem:") << 10


def _pss(pid: str) -> int:
    return _sum_fields(f"/proc/{pid}/smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:") << 10 or _rss(pid)


def _sum_fields(path: str, *names: bytes) -> int:
    """Sum the numbers that follow these names. Keep this fast: every sandbox calls it dozens of times a second."""
    try:
        with open(path, "rb", buffering=0) as file:
            text = b"\n" + file.readall()
    except OSError:
        return 0
    return sum(int(rest.split(None, 1)[0]) for name in names if (rest := text.partition(b"\n" + name)[2]))
