"""Two variants side by side on each split: their scores, and the tasks that one fixed and broke."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import fmean

from evo2.core.records import Node, Trial
from evo2.evaluate.comparison import fixed_and_broken
from evo2.store.run import RunStore

ByTask = Mapping[str, Mapping[int, Trial]]
"""Scored trials, by task and repeat."""


@dataclass(frozen=True)
class TaskChange:
    """A task whose mean score changed, with the repeat that shows it best."""

    task: str
    repeat: int


@dataclass(frozen=True)
class Side:
    """One variant on one split. The means are over the tasks that both ran, or over its own if they share none."""

    ran: int
    score: float | None
    tokens: float | None


@dataclass(frozen=True)
class SplitComparison:
    """`shared` counts the split's tasks that both variants ran."""

    split: str
    shared: int
    before: Side
    after: Side
    fixed: list[TaskChange]
    broken: list[TaskChange]


def compare_variants(run: RunStore, before: Node, after: Node) -> list[SplitComparison]:
    """Compare two variants on each split that either has run. Later repeats belong to training, and do not count."""
    repeats, found = run.state.config.tasks.repeats, []
    trials = [[each for each in run.trials(node.harness) if each.repeat < repeats] for node in (before, after)]
    for split, tasks in run.state.split:
        old, new = (_by_task(each, set(tasks)) for each in trials)
        if old or new:
            shared = sorted(old.keys() & new.keys())
            fixed, broken = fixed_and_broken(*({task: _score(side[task]) for task in shared} for side in (old, new)))
            changes = _changes(old, new, fixed, 1), _changes(old, new, broken, -1)
            found.append(SplitComparison(split, len(shared), _side(old, shared), _side(new, shared), *changes))
    return found


def _by_task(trials: list[Trial], tasks: Collection[str]) -> ByTask:
    found = defaultdict[str, dict[int, Trial]](dict)
    for trial in trials:
        if trial.task in tasks and trial.score is not None:
            found[trial.task][trial.repeat] = trial
    return dict(found)


def _score(repeats: Mapping[int, Trial]) -> float:
    return fmean(trial.score or 0 for trial in repeats.values())


def _side(trials: ByTask, shared: list[str]) -> Side:
    if not (counted := [trials[task] for task in shared or trials]):
        return Side(0, None, None)
    tokens = fmean(fmean(trial.tokens for trial in repeats.values()) for repeats in counted)
    return Side(len(trials), fmean(map(_score, counted)), tokens)


def _changes(old: ByTask, new: ByTask, tasks: list[str], sign: int) -> list[TaskChange]:
    """Pair each task with the repeat that moved furthest in the direction of `sign`."""
    found = []
    for task in tasks:
        before, after = old[task], new[task]
        moves = {n: sign * ((after[n].score or 0) - (before[n].score or 0)) for n in after if n in before}
        found.append(TaskChange(task, max(moves, key=moves.__getitem__, default=min(after))))
    return found
