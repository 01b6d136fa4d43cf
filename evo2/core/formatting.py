"""Pieces of text that several summaries share."""

import sys
from collections.abc import Iterator
from pathlib import PurePath

from evo2.core.records import Interval


def aligned(table: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        yield "   ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip()


def interval(value: Interval | None, form: str = "+.1f", scale: float = 100) -> str:
    """Format a mean with its interval. By default it is shown as a gain in points."""
    if value is None:
        return "-"
    return f"{scale * value.mean:{form}} ({scale * value.low:{form}} to {scale * value.high:{form}})"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def dollars(usd: float) -> str:
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def model_name(model: str) -> str:
    """The name to show for a model. For a folder of weights, that is only the last part of its path."""
    return PurePath(model).name if PurePath(model).is_absolute() else model


def printable(text: str) -> str:
    """Replace control characters, so that text from a model or a server cannot steer the terminal."""
    text = "".join(char if char.isprintable() or char == "\n" else " " for char in text)
    return text.encode(sys.stdout.encoding or "utf-8", errors="replace").decode(sys.stdout.encoding or "utf-8")
