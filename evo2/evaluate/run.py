"""`evo2 eval`: score one harness."""

from collections.abc import Sequence
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.core.episode import Task
from evo2.core.errors import BadInput, BudgetReached
from evo2.core.progress import ProgressCallback
from evo2.core.text import suggest
from evo2.evaluate.against import BaseRun, compare_with, store_comparison
from evo2.evaluate.context import RunContext
from evo2.evaluate.inputs import RunInputs
from evo2.evaluate.setup_check import check_setup
from evo2.suites.base import Suite
from evo2.suites.split import split_tasks


def evaluate_harness(
    campaign: Campaign, out: Path, side: str | None, on_progress: ProgressCallback | None, against: Path | None = None
) -> None:
    """Score the campaign's harness. With a base run `against`, replay that run's calls and compare with it."""
    if against:
        campaign = campaign.model_copy(update={"replay_from": [against.absolute(), *campaign.replay_from]})
    inputs = RunInputs.load(campaign)
    tasks = chosen_tasks(campaign, inputs.suite, side)
    base = BaseRun.load(against, out, tasks, inputs.protocol) if against else None
    clauses = inputs.seen_in_training([task.id for task in tasks])
    warnings = [f"the score flatters the agent, as its tasks are not new to it: {clause}" for clause in clauses]
    score_tasks(inputs, tasks, out, "eval", on_progress, warnings + (base.warnings if base else []), base)


def chosen_tasks(campaign: Campaign, suite: Suite, side: str | None) -> list[Task]:
    """Return the tasks of this side of the split, of all its sides, or of the whole suite if there is no split."""
    tasks = list(suite.tasks)
    if campaign.tasks.split or campaign.tasks.split_file or side:
        sides = split_tasks(tasks, campaign.tasks, campaign.seed).sides()
        if side and side not in sides:
            raise BadInput(f"there is no split '{side}'; {suggest(side, sides)}")
        tasks = [task for name in sides if side in (None, name) for task in sides[name]]
        if not tasks:
            raise BadInput(f"the {side} split is empty; raise tasks.split.{side}")
    return tasks


def score_tasks(
    inputs: RunInputs,
    tasks: Sequence[Task],
    out: Path,
    command: str,
    on_progress: ProgressCallback | None,
    warnings: Sequence[str] = (),
    base: BaseRun | None = None,
) -> None:
    with RunContext.open(inputs, out, command, on_progress) as context:
        for warning in warnings:
            context.warn(warning)
        store_comparison(context.run, None)
        context.run.state.tasks = [task.id for task in tasks]
        if command == "eval":
            check_setup(context, tasks)
        context.begin_phase(command)
        try:
            trials = context.evaluator.score(context.inputs.harness, tasks)
        except BudgetReached as cap:
            context.end_run("budget", f"{cap} was reached before every task was scored; raise it and run this again")
        else:
            if base:
                store_comparison(context.run, compare_with(base, context, tasks, trials))
            context.end_run("done", "every task was scored")
