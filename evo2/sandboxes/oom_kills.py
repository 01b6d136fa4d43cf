"""Counting the processes that the kernel has killed for lack of memory, in the cgroup that our children share."""

import contextlib
import functools
import re
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")


def oom_kills() -> int:
    """Return the count so far, whether the machine or a batch job ran out. It is 0 where the kernel does not say."""
    with contextlib.suppress(OSError):
        if (path := _counter()) and (found := re.search(r"^oom_kill (\d+)", path.read_text(), re.M)):
            return int(found[1])
    return 0


@functools.cache
def _counter() -> Path | None:
    return find_counter(Path("/proc/self/cgroup").read_text(), CGROUPS)


def find_counter(membership: str, root: Path) -> Path | None:
    """Return the file with the count for a process whose /proc/PID/cgroup has this text."""
    groups = dict(line.split(":", 2)[1:] for line in membership.splitlines())
    if "memory" in groups:
        root, own, name = root / "memory", Path(groups["memory"]), "memory.oom_control"
    else:
        own, name = Path(groups.get("", "/")), "memory.events.local"
    # A cgroup with no memory controller is counted in the one above it.
    return next(filter(Path.exists, (Path(f"{root}{folder}", name) for folder in (own, *own.parents))), None)
