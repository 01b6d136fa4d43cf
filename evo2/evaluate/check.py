"""`evo2 tasks check`: the reference must pass, and the empty answer and the known cheats must not."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.core.episode import Answer, Task
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.progress import Progress, ProgressCallback
from evo2.core.records import Record, Trial, Usage
from evo2.core.text import Json, clip
from evo2.evaluate.answers import NO_HARNESS, GivenAnswer, empty_answer, inputs_for_answers
from evo2.evaluate.run import chosen_tasks, score_tasks
from evo2.evaluate.setup_check import setup_fault
from evo2.evaluate.unfit_tasks import UnfitTasks
from evo2.store.run import RunStore
from evo2.suites import load_suite
from evo2.suites.base import Suite, hooks

MAX_OUTPUT = 4000


class TaskCheck(Record):
    task: str
    problem: str
    """`broken`, `flaky`, `cheatable`, `unscored`, or "" for none."""
    detail: str
    reference: list[float]
    """The reference answer's score in each repeat. It is empty if the task has no reference."""
    empty: list[float]
    cheats: dict[str, float]
    output: str = ""
    """What the tests printed in the run that shows the problem."""


class CheckResult(Record):
    """The result of `check_tasks`. It is `ok` if the four lists of task ids are empty; `tasks` has the details.

    A task is `broken` if its reference fails, its empty answer passes or its tests cannot start; `flaky` if repeats
    differ; `cheatable` if a known cheat beats the empty answer; and `unscored` after an outage.
    """

    protocol: str
    ok: bool
    broken: list[str]
    flaky: list[str]
    cheatable: list[str]
    unscored: list[str]
    tasks: list[TaskCheck]


def check_tasks(
    campaign: Campaign, out: Path, repeats: int, cheats: bool, on_progress: ProgressCallback | None
) -> CheckResult:
    if not 1 <= repeats <= 100:
        raise BadInput(f"--repeats must be from 1 to 100, not {repeats}")
    campaign = campaign.model_copy(update={"tasks": campaign.tasks.model_copy(update={"repeats": 1})})
    suite = load_suite(campaign.tasks)
    tasks = chosen_tasks(campaign, suite, None)
    answers, began = dict[str, dict[str, Answer]](), time.monotonic()
    for task in tasks:
        if on_progress:  # a suite may need seconds to solve each task
            done, seconds = len(answers), time.monotonic() - began
            left = seconds / done * (len(tasks) - done) if done else None
            on_progress(Progress("references", done, len(tasks), None, Usage(seconds=seconds), left))
        answers[task.id] = dict(_answers(suite, task, repeats, cheats))
    given = {
        f"{task.id}: {name}": GivenAnswer(task, answer) for task in tasks for name, answer in answers[task.id].items()
    }
    inputs, outage = inputs_for_answers(campaign, suite, given), None
    try:
        score_tasks(inputs, inputs.suite.tasks, out, "check", on_progress)
    except Outage as error:
        outage = error
    trials = {}
    with contextlib.suppress(BadInput), RunStore(out) as run:
        trials = {trial.task: trial for trial in run.trials(NO_HARNESS.digest)}
    if outage and all(trial.score is None for trial in trials.values()):
        raise outage

    def output_of(trial: Trial) -> str:
        with RunStore(out) as run:
            return clip(run.trace(trial).grader_output, MAX_OUTPUT)

    checks, findings = [], UnfitTasks(campaign, suite.protocol)
    for task in tasks:
        tried = {name: trials.get(f"{task.id}: {name}") for name in answers[task.id]}
        checks.append(check := _diagnose(task, tried, output_of))
        if check.problem != "unscored":
            findings.record(task, check.problem, ["flaky"] * (repeats == 1) + ["cheatable"] * (not cheats))
    kinds = ("broken", "flaky", "cheatable", "unscored")
    named = {kind: [check.task for check in checks if check.problem == kind] for kind in kinds}
    return CheckResult(protocol=suite.protocol, ok=not any(named.values()), tasks=checks, **named)


def _answers(suite: Suite, task: Task, repeats: int, cheats: bool) -> Iterator[tuple[str, Answer]]:
    empty = empty_answer(suite, task)
    solve = hooks(suite, task).solve
    solution = task.solution or (solve and solve(task))
    for number in range(1, repeats + 1):
        if solution:
            yield f"reference {number}", solution
        if number == 1 or not solution:
            yield f"empty {number}", empty
    yield from ((f"cheat {name}", answer) for name, answer in task.cheats.items() if cheats)


def _diagnose(task: Task, trials: Mapping[str, Trial | None], output_of: Callable[[Trial], str]) -> TaskCheck:
    def scores(kind: str) -> dict[str, float]:
        found = {name.removeprefix(kind): trial for name, trial in trials.items() if name.startswith(kind)}
        return {name: trial.score for name, trial in found.items() if trial and trial.score is not None}

    reference, empty, cheats = list(scores("reference ").values()), list(scores("empty ").values()), scores("cheat ")
    problem, detail, shown = "", "", None
    if unscored := [trial for trial in trials.values() if not trial or trial.score is None]:
        problem, detail = "unscored", next((trial.note for trial in unscored if trial), "it was not run")
    elif len(set(reference)) > 1 or len(set(empty)) > 1:
        name, values = ("reference", reference) if reference else ("empty", empty)
        problem, detail = "flaky", f"the {name} answer scores {', '.join(f'{value:g}' for value in values)}"
        shown = trials[f"{name} {values.index(min(values)) + 1}"]
    elif (first := trials.get("reference 1")) and reference[0] < 1:
        problem, detail, shown = "broken", f"the reference fails: {first.feedback}", first
    elif empty[0] == 1:
        problem, detail, shown = "broken", "the empty answer passes", trials["empty 1"]
    elif scoring_cheats := [name for name, score in cheats.items() if score > empty[0]]:
        problem, detail = "cheatable", f"a cheat earns something: {', '.join(scoring_cheats)}"
        shown = trials[f"cheat {scoring_cheats[0]}"]
    elif not reference and (first := trials["empty 1"]) and (fault := setup_fault(task, output_of(first))):
        problem, detail, shown = "broken", f"the tests cannot start: {fault}", first
    output = output_of(shown) if shown else ""
    scored: Json = {"reference": reference, "empty": empty, "cheats": cheats}
    return TaskCheck(task=task.id, problem=problem, detail=one_line(detail, 400), output=output, **scored)
