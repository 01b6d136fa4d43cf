"""Progress on standard error: a line that updates in a terminal, and one now and then in a log."""

import contextlib
import sys
import time
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from evo2.core.formatting import dollars, duration, printable
from evo2.core.progress import Progress, ProgressCallback

LOG_EVERY_S = 30
UNITS = {
    "search": "iterations",
    "sft": "steps",
    "update": "sequences",
    "grpo": "steps",
    "compare": "parents",
    "references": "tasks",
    "mine": "tasks",
}


def status_line(progress: Progress) -> str:
    usage, unit = progress.usage, UNITS.get(progress.phase.rstrip(" 0123456789"), "trials")
    parts = [
        f"{progress.phase}: {progress.done}/{progress.total} {unit}",
        "" if progress.best is None else f"best {progress.best:.1%}",
        f"paid {usage.tokens:,} tokens" + (f", {dollars(usage.usd)}" if usage.usd else ""),
        f"replayed {usage.replayed_tokens:,}",
        duration(usage.seconds),
        "" if progress.seconds_left is None else f"about {duration(progress.seconds_left)} left",
    ]
    return " | ".join(filter(None, parts))


@contextlib.contextmanager
def live_progress() -> Iterator[ProgressCallback]:
    console = Console(stderr=True, soft_wrap=True)
    logged = time.monotonic()

    def watch(progress: Progress) -> None:
        nonlocal logged
        if progress.message:
            console.print(Text(printable(progress.message)))
        if live.is_started and progress.phase:
            live.update(Text(status_line(progress)), refresh=True)
        elif progress.phase and time.monotonic() - logged > LOG_EVERY_S:
            console.print(Text(status_line(progress)))
            logged = time.monotonic()

    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    with live if sys.stderr.isatty() else contextlib.nullcontext():
        yield watch
