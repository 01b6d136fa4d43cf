"""Writing to the terminal: text, the debug log, and progress. Imports are late, so that `evo2 --help` stays quick."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, TextIO

from evo2.core.debug_log import FORMAT, logger

if TYPE_CHECKING:
    from evo2.core.progress import Progress, ProgressCallback

LOG_EVERY_S = 30


def echo(text: str, file: TextIO | None = None) -> None:
    """Print text that may come from a model, without its control characters."""
    from evo2.core.formatting import printable

    print(printable(text) + "\n", end="", file=file, flush=True)  # in one write, so that threads do not mix lines


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # While the progress line is live, sys.stderr is a proxy that prints above it.
        with contextlib.suppress(OSError):
            echo(FORMAT.format(record), sys.stderr)


@contextlib.contextmanager
def print_debug_log(verbose: bool) -> Iterator[None]:
    """If `verbose`, print the debug log to standard error while the block lasts. Nested blocks print each line once."""
    handler = _StderrHandler()
    if verbose and not any(isinstance(each, _StderrHandler) for each in logger.handlers):
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def live_progress() -> Iterator["ProgressCallback"]:
    """Show progress on standard error: as one line that updates in a terminal, or else as a line now and then."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    from evo2.core.formatting import printable

    console, logged = Console(stderr=True, soft_wrap=True), time.monotonic()

    def on_progress(progress: "Progress") -> None:
        nonlocal logged
        if progress.message:
            console.print(Text(printable(progress.message)))
        if live.is_started and progress.phase:
            live.update(Text(_status_line(progress)), refresh=True)
        elif progress.phase and time.monotonic() - logged > LOG_EVERY_S:
            console.print(Text(_status_line(progress)))
            logged = time.monotonic()

    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    with live if sys.stderr.isatty() else contextlib.nullcontext():
        yield on_progress


def _status_line(progress: "Progress") -> str:
    from evo2.core.formatting import dollars, duration

    usage, unit = progress.usage, progress.unit
    counts_trials_too = progress.trials_planned and unit != "trials"
    parts = [
        f"{progress.phase}: {progress.done}/{progress.total} {unit}",
        f"{progress.trials_done:,}/{progress.trials_planned:,} trials" if counts_trials_too else "",
        "" if progress.best is None else f"best {progress.best:.1%}",
        f"paid {usage.tokens:,} tokens" + (f", {dollars(usage.usd)}" if usage.usd else ""),
        f"replayed {usage.replayed_tokens:,}",
        duration(usage.seconds),
        "" if progress.seconds_left is None else f"about {duration(progress.seconds_left)} left",
    ]
    return " | ".join(filter(None, parts))
