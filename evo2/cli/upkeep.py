"""The command that frees the disk."""

from pathlib import Path
from typing import Annotated

import typer

import evo2
from evo2.cli.options import AsJson
from evo2.cli.output import answer, exits


def clean(
    runs: Annotated[list[Path] | None, typer.Argument(metavar="[RUN]...", help="Searches, not running.")] = None,
    days: Annotated[float, typer.Option(metavar="N", help="Keep what was written or used in so many days.")] = 7,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove unused images and caches; or, from runs, the traces of variants that lost."""
    with exits(as_json):
        result = evo2.clean_up(runs or [], days=days, dry_run=dry_run)
        lines = [f"{each.bytes / 1e6:10,.1f} MB  {each.what}" for each in result.removed]
        total = f"{'This would free' if dry_run else 'Freed'} {result.bytes / 1e6:,.1f} MB."
        lines.append(total if lines else f"Nothing that can go is older than {days:g} days.")
        answer(result.model_dump() if as_json else "\n".join([*lines, *(f"Note: {note}." for note in result.notes)]))
