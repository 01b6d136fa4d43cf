"""Waking the thread that watches a command, so that it can sleep long."""

from __future__ import annotations

import os
import select

_heard, _rung = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)


def ring() -> None:
    try:
        os.write(_rung, b".")
    except BlockingIOError:
        return


def wait(pipes: list[int], timeout_s: float) -> bool:
    """Until the bell rings or one of the pipes can be read. Says whether one can."""
    ready = select.select([_heard, *pipes], [], [], timeout_s)[0]
    if _heard in ready:
        os.read(_heard, 1 << 16)
    return any(pipe in ready for pipe in pipes)
