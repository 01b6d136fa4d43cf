"""Pieces of text that several summaries share."""

from collections.abc import Iterator

from evo2.core.training import Estimate, WarmStart


def aligned(table: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        yield "   ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip()


def interval(value: Estimate | None, form: str = "+.1f", scale: float = 100) -> str:
    """By default a gain, in points."""
    if value is None:
        return "-"
    return f"{scale * value.mean:{form}} ({scale * value.low:{form}} to {scale * value.high:{form}})"


def warm_start_line(warm: WarmStart, examples: str) -> str:
    loss = f" The loss went from {warm.losses[0]:.3g} to {warm.losses[-1]:.3g}." if warm.losses else ""
    return f"Warm start: {examples}, written by {', '.join(warm.teachers)}.{loss}"
