"""`evo2 tasks split`."""

from collections.abc import Sequence
from pathlib import Path

from evo2.config.campaign import Campaign, seeded_rng
from evo2.core.episode import Task
from evo2.core.errors import BadInput
from evo2.core.paths import write_atomically
from evo2.core.progress import ProgressCallback
from evo2.core.records import Record, Usage
from evo2.evaluate.inputs import RunInputs
from evo2.evaluate.outcome_table import read_outcomes
from evo2.study.diverse_harnesses import choose_harnesses, score_harnesses
from evo2.study.sensitive import MIN_SYSTEMS, rate, stratified_split
from evo2.suites.base import unfiltered
from evo2.suites.split import SplitFile, random_split

PANEL = 12


class SplitResult(Record):
    """What `split_tasks` wrote: the task ids on each of the `sides`, from an outcome `table` of so many `systems`."""

    file: str | None
    """The split file. None if the budget ran out first."""
    table: str | None = None
    sides: dict[str, list[str]] = {}
    sensitive_test: bool = False
    """Whether the test tasks were chosen by sensitivity too, and not at random."""
    systems: int = 0
    sensitivity: dict[str, float] = {}
    left_out: dict[str, int] = {}
    """`sensitivity` has each sensitive task, chosen or not. `left_out` counts the others, by reason."""
    warnings: list[str] = []
    usage: Usage = Usage()


def make_split(
    campaign: Campaign,
    to: Path,
    outcomes: Path | None,
    runs: Sequence[Path],
    out: Path | None,
    harness_count: int,
    sensitive_test: bool,
    on_progress: ProgressCallback | None,
) -> SplitResult:
    """Write a split file. The systems may share the seed harness's luck, so by default the test tasks are random."""
    if bool(outcomes) == bool(runs) or bool(runs) != bool(out):
        raise BadInput("give either --outcomes TABLE, or earlier searches and an --out for their harnesses' trials")
    if to.exists() or not to.absolute().parent.is_dir():
        raise BadInput(f"{to} exists already, or its folder does not; choose another --to")
    if harness_count < MIN_SYSTEMS:
        raise BadInput(f"--harnesses must be {MIN_SYSTEMS} or more")
    unsplit = campaign.tasks.model_copy(update={"split_file": None})
    inputs = RunInputs.load(campaign.model_copy(update={"tasks": unsplit}))
    groups, warnings, usage = {task.id: task.group for task in inputs.suite.tasks}, [], Usage()
    harnesses, tasks = choose_harnesses(inputs, runs, harness_count) if runs else ({}, list(inputs.suite.tasks))
    sizes, test = campaign.tasks.split, list[Task]()
    has_own_tests = any(task.held_out for task in tasks)
    if sensitive_test and has_own_tests:
        raise BadInput("this suite has test tasks of its own, so they cannot be chosen; leave --sensitive-test out")
    if not sensitive_test:
        test = random_split(tasks, sizes, campaign.seed).test
        held_out = {task.group for task in test}
        tasks = [task for task in tasks if task.group not in held_out and not task.held_out]
    if outcomes:
        table = read_outcomes(outcomes)
        warnings = table.mismatch([task.id for task in unfiltered(inputs.suite).tasks], outcomes.name)
        table = table.on([task.id for task in tasks])
    else:
        assert out
        made, usage = score_harnesses(inputs, harnesses, tasks, out, on_progress)
        if not made:
            return SplitResult(file=None, usage=usage)
        write_atomically(outcomes := out / "outcomes.csv", (table := made).as_csv().encode())
    rated, left_out = rate(table)
    if not rated:
        reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.items())
        raise BadInput(f"no task of {outcomes} is sensitive: {reasons}; give more systems, or more varied ones")
    sides = stratified_split(rated, groups, sizes, seeded_rng(campaign, "sensitive split"), with_test=sensitive_test)
    sides["test"] += [task.id for task in test]
    file = SplitFile.model_validate({**sides, "sensitive": sensitive_test})
    write_atomically(to, file.model_dump_json(indent=1).encode() + b"\n")
    return SplitResult(
        file=str(to),
        table=str(outcomes),
        sides=sides,
        sensitive_test=sensitive_test,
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
    lines += ["The test tasks were drawn at random."] * (not result.sensitive_test)
    lines.append(f"Wrote {sides} tasks to {result.file}. Name it in tasks.split_file.")
    return "\n".join(lines + [f"Warning: {warning}" for warning in result.warnings])
