"""Lets other threads wake the one that watches a command, so that it can sleep long between checks."""

from __future__ import annotations

import os
import select

_reader, _writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)


def notify() -> None:
    try:
        os.write(_writer, b".")
    except BlockingIOError:
        return


def wait(pipes: list[int], timeout_s: float) -> bool:
    """Sleep until `notify` is called, a pipe is readable or the time is up. Return whether a pipe is readable."""
    ready = select.select([_reader, *pipes], [], [], timeout_s)[0]
    if _reader in ready:
        os.read(_reader, 1 << 16)
    return any(pipe in ready for pipe in pipes)
