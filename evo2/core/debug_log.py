"""The debug log: what a run did, in order, for finding out afterwards why."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

logger = logging.getLogger("evo2")
logger.setLevel(logging.DEBUG)
logger.propagate = False  # or a notebook's own handlers would print all of it
logger.addHandler(logging.NullHandler())
FORMAT = logging.Formatter("%(asctime)s %(threadName)s: %(message)s")


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Ignore a failed write. If the disk is full, the run's own writes report that."""


@contextlib.contextmanager
def debug_log(run: Path) -> Iterator[None]:
    """Append to logs/debug.log of this run folder while the block lasts."""
    (run / "logs").mkdir(exist_ok=True)
    handler = _LogFile(run / "logs/debug.log", encoding="utf-8", errors="replace")
    handler.setFormatter(FORMAT)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        with contextlib.suppress(OSError):
            handler.close()
