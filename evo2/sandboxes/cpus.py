"""Limiting a sandbox's processors where there is no cgroup to do it."""

import itertools
import math
import os

_next = itertools.count(os.getpid())


def pick_cpus(count: float | None) -> list[int]:
    """Return that many of our processors, rounded up, or none for no limit. Sandboxes take them in turn."""
    if not count:
        return []
    ours = sorted(os.sched_getaffinity(0))
    return [ours[next(_next) % len(ours)] for _ in range(math.ceil(count))] if count < len(ours) else []
