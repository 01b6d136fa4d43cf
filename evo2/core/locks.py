"""File locks between processes. The kernel frees one however its holder ends, so a held lock shows who is alive."""

import fcntl
from pathlib import Path
from typing import IO


def lock_file(path: Path, *, wait: bool = True, shared: bool = False) -> IO[bytes]:
    """Lock a file. An exclusive lock creates it if need be. Close the result to free the lock.

    Raises BlockingIOError if another holds the lock and `wait` is false.
    """
    file = path.open("rb" if shared else "ab")
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except BaseException:
        file.close()
        raise
    return file


def is_locked(path: Path) -> bool:
    try:
        lock_file(path, wait=False, shared=True).close()
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
