"""`evo2 tasks check`: the reference must pass, and the empty answer and the known cheats must not."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from evo2.core.config import Campaign
from evo2.core.episode import Answer, Suite, Task
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.files import File
from evo2.core.records import Record, Trial, Usage
from evo2.evaluate.answers import NO_HARNESS, Given, answering
from evo2.evaluate.findings import Findings
from evo2.evaluate.progress import Progress, Watcher
from evo2.evaluate.single import chosen_tasks, score_tasks
from evo2.store.run import Run
from evo2.suites import load_suite, patch_grader, solution_of


class TaskCheck(Record):
    task: str
    problem: str
    """`broken`, `flaky`, `cheatable`, `unscored`, or "" for none."""
    detail: str
    reference: list[float]
    """Its score in each run. Empty if the task has none."""
    empty: list[float]
    cheats: dict[str, float]


class CheckResult(Record):
    protocol: str
    ok: bool
    broken: list[str]
    flaky: list[str]
    cheatable: list[str]
    unscored: list[str]
    tasks: list[TaskCheck]


def check_tasks(campaign: Campaign, out: Path, repeats: int, cheats: bool, watcher: Watcher | None) -> CheckResult:
    if not 1 <= repeats <= 100:
        raise BadInput(f"--repeats must be from 1 to 100, not {repeats}")
    campaign = campaign.model_copy(update={"tasks": campaign.tasks.model_copy(update={"repeats": 1})})
    suite = load_suite(campaign.tasks)
    tasks = chosen_tasks(campaign, suite, None)
    answers, began = dict[str, dict[str, Answer]](), time.monotonic()
    for task in tasks:
        if watcher:  # a planner takes seconds for each
            done, seconds = len(answers), time.monotonic() - began
            left = seconds / done * (len(tasks) - done) if done else None
            watcher(Progress("references", done, len(tasks), None, Usage(seconds=seconds), left))
        answers[task.id] = dict(_answers(suite, task, repeats, cheats))
    given = {f"{task.id}: {name}": Given(task, answer) for task in tasks for name, answer in answers[task.id].items()}
    inputs, outage = answering(campaign, suite, given), None
    try:
        score_tasks(inputs, inputs.suite.tasks, out, "check", watcher)
    except Outage as error:
        outage = error
    trials = {}
    with contextlib.suppress(BadInput), Run(out) as run:
        trials = {trial.task: trial for trial in run.trials(NO_HARNESS.digest)}
    if outage and all(trial.score is None for trial in trials.values()):
        raise outage
    checks, findings = [], Findings(campaign, suite.protocol)
    for task in tasks:
        checks.append(check := _judge(task, {name: trials.get(f"{task.id}: {name}") for name in answers[task.id]}))
        if check.problem != "unscored":
            findings.record(task, check.problem, ["flaky"] * (repeats == 1) + ["cheatable"] * (not cheats))
    kinds = ("broken", "flaky", "cheatable", "unscored")
    named = {kind: [check.task for check in checks if check.problem == kind] for kind in kinds}
    return CheckResult(protocol=suite.protocol, ok=not any(named.values()), tasks=checks, **named)


def _answers(suite: Suite, task: Task, repeats: int, cheats: bool) -> Iterator[tuple[str, Answer]]:
    # An empty patch is unresolved without a run, which would show nothing.
    empty = Answer({"empty-answer": File(b"\n")}) if patch_grader(suite, task) else Answer()
    solution = solution_of(suite, task)
    for number in range(1, repeats + 1):
        if solution:
            yield f"reference {number}", solution
        if number == 1 or not solution:
            yield f"empty {number}", empty
    yield from ((f"cheat {name}", answer) for name, answer in task.cheats.items() if cheats)


def _judge(task: Task, trials: Mapping[str, Trial | None]) -> TaskCheck:
    def scores(kind: str) -> dict[str, float]:
        found = {name.removeprefix(kind): trial for name, trial in trials.items() if name.startswith(kind)}
        return {name: trial.score for name, trial in found.items() if trial and trial.score is not None}

    reference, empty, cheats = list(scores("reference ").values()), list(scores("empty ").values()), scores("cheat ")
    problem = detail = ""
    if unscored := [trial for trial in trials.values() if not trial or trial.score is None]:
        problem, detail = "unscored", next((trial.note for trial in unscored if trial), "it was not run")
    elif len(set(reference)) > 1 or len(set(empty)) > 1:
        name, values = ("reference", reference) if reference else ("empty answer", empty)
        problem, detail = "flaky", f"the {name} scores {', '.join(f'{value:g}' for value in values)}"
    elif (first := trials.get("reference 1")) and reference[0] < 1:
        problem, detail = "broken", f"the reference fails: {first.feedback}"
    elif empty[0] == 1:
        problem, detail = "broken", "the empty answer passes"
    elif paying := [name for name, score in cheats.items() if score > empty[0]]:
        problem, detail = "cheatable", f"a cheat earns something: {', '.join(paying)}"
    return TaskCheck(
        task=task.id, problem=problem, detail=one_line(detail, 400), reference=reference, empty=empty, cheats=cheats
    )
