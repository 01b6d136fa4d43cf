"""Scores by type of task, or by type of question where a task has many."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean

from evo2.core.records import Trial

ALL_ITEMS = "all questions"


def by_kind(trials: Iterable[Trial], kinds: Mapping[str, str]) -> dict[str, tuple[float, int]]:
    """Return each type's mean and count, or nothing if there is one type. `seen/pick` also counts under `seen`."""
    scores = defaultdict[str, list[float]](list)
    for trial in trials:
        if trial.score is None:
            continue
        parts = [(name.rpartition("/")[0], score) for name, score in trial.items.items() if "/" in name]
        if parts:
            scores[ALL_ITEMS] += [score for _, score in parts]
        for kind, score in parts or [(kinds.get(trial.task, ""), trial.score)]:
            for name in {kind, kind.partition("/")[0]}:
                scores[name].append(score)
    return {name: (fmean(scores[name]), len(scores[name])) for name in sorted(scores) if len(scores) > 1}
