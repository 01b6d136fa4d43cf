"""`evo2 tasks split`."""

from collections.abc import Sequence
from pathlib import Path

from evo2.core.config import Campaign
from evo2.core.errors import BadInput
from evo2.core.paths import write_whole
from evo2.core.records import Record, Usage
from evo2.evaluate.inputs import Inputs
from evo2.evaluate.outcomes import read_outcomes
from evo2.evaluate.progress import Watcher
from evo2.search.briefing import seeded
from evo2.study.panel import score_panel
from evo2.study.sensitive import FEWEST_SYSTEMS, rate, stratified_split
from evo2.suites import whole
from evo2.suites.split import SplitFile

PANEL = 12


class SplitResult(Record):
    file: str | None
    """None if the budget ended it first."""
    table: str | None = None
    sides: dict[str, list[str]] = {}
    systems: int = 0
    sensitivity: dict[str, float] = {}
    """Of each sensitive task, chosen or not."""
    left_out: dict[str, int] = {}
    warnings: list[str] = []
    usage: Usage = Usage()


def make_split(
    campaign: Campaign,
    to: Path,
    outcomes: Path | None,
    runs: Sequence[Path],
    out: Path | None,
    panel: int,
    watcher: Watcher | None,
) -> SplitResult:
    if bool(outcomes) == bool(runs) or bool(runs) != bool(out):
        raise BadInput("give either --outcomes TABLE, or earlier searches and an --out for their harnesses' trials")
    if to.exists() or not to.absolute().parent.is_dir():
        raise BadInput(f"{to} exists already, or its folder does not; choose another --to")
    if panel < FEWEST_SYSTEMS:
        raise BadInput(f"--harnesses must be {FEWEST_SYSTEMS} or more")
    inputs = Inputs.load(campaign.model_copy(update={"tasks": campaign.tasks.model_copy(update={"split_file": None})}))
    groups, warnings, usage = {task.id: task.group for task in inputs.suite.tasks}, [], Usage()
    if outcomes:
        table = read_outcomes(outcomes)
        warnings = table.mismatch([task.id for task in whole(inputs.suite).tasks], outcomes.name)
        table = table.on(list(groups))
    else:
        assert out
        made, usage = score_panel(inputs, runs, panel, out, watcher)
        if not made:
            return SplitResult(file=None, usage=usage)
        write_whole(outcomes := out / "outcomes.csv", (table := made).as_csv().encode())
    rated, left_out = rate(table)
    if not rated:
        reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.items())
        raise BadInput(f"no task of {outcomes} is sensitive: {reasons}; give more systems, or more varied ones")
    sides = stratified_split(rated, groups, campaign.tasks.split, seeded(campaign, "sensitive split"))
    write_whole(to, SplitFile.model_validate({**sides, "sensitive": True}).model_dump_json(indent=1).encode() + b"\n")
    return SplitResult(
        file=str(to),
        table=str(outcomes),
        sides=sides,
        systems=len(table.systems),
        sensitivity={each.task: each.sensitivity for each in rated},
        left_out=left_out,
        warnings=warnings,
        usage=usage,
    )


def split_summary(result: SplitResult) -> str:
    if not result.file:
        return "The budget was reached before every task was scored; raise it and run this again."
    sides = ", ".join(f"{len(tasks)} {side}" for side, tasks in result.sides.items())
    lines = [f"By the {result.systems} systems of {result.table}, {len(result.sensitivity)} tasks are sensitive."]
    lines += [f"  {count} {reason}" for reason, count in result.left_out.items()]
    lines.append(f"Wrote {sides} tasks to {result.file}. Name it in tasks.split_file.")
    return "\n".join(lines + [f"Warning: {warning}" for warning in result.warnings])
