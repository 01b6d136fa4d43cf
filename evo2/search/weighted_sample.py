"""Importance sampling of the test tasks: those on which systems like the seed harness differ are drawn more often."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from evo2.core.episode import Task
from evo2.core.records import Record
from evo2.evaluate.outcome_table import OutcomeTable
from evo2.store.run import RunStore

KEY = "test sample"
LIKENESS = 0.09
"""Systems count less the further their score is from the seed harness's, by a bell curve of this width."""
PRIOR_SYSTEMS = 0.2
"""Each task starts with this much of a system that passes half the time, so an unknown one counts as disputed."""
MAX_ODDS = 4
"""A disputed task is drawn up to this many times as often as a settled one. Any more, and a sample misses too many of
the settled tasks that an edit breaks."""
DISPUTED = 0.2
"""The variance at which a task is fully disputed. It is that of a task which 28% or 72% of the systems pass."""


class WeightedSample(Record):
    """A run's test tasks. They are drawn once, before any of them runs."""

    weights: dict[str, float]
    """By task, the inverse of its chance to be drawn."""


def stored_weights(run: RunStore) -> dict[str, float] | None:
    """Return the weights of the run's test tasks, or None if they were not sampled by an outcome table."""
    sample = run.record(WeightedSample, KEY)
    return sample.weights if sample else None


def sample_by_dispute(
    pool: Sequence[Task], count: int, table: OutcomeTable, seed_scores: Mapping[str, float], random: np.random.Generator
) -> dict[str, float]:
    """Draw `count` tasks in whole groups, and return their weights. `seed_scores` are on tasks outside the `pool`.

    The draw is Rosén's Pareto sampling, which meets unequal chances in a sample of fixed size.
    """
    pool = sorted(pool, key=lambda task: task.id)
    variances, groups = _variances(table, [task.id for task in pool], seed_scores), defaultdict(list)
    for place, task in enumerate(pool):
        groups[task.group].append(place)
    members = list(groups.values())
    dispute = np.minimum(1, np.array([variances[places].mean() for places in members]) / DISPUTED)
    odds = 1 + (MAX_ODDS - 1) * dispute**1.5
    chances, luck = _chances(odds, np.array(list(map(len, members))), count), random.random(len(members))
    order = np.argsort(luck * (1 - chances) / ((1 - luck) * chances), kind="stable")
    drawn = [(pool[place].id, float(1 / chances[group])) for group in order for place in members[group]]
    return dict(drawn[:count])


def _variances(table: OutcomeTable, tasks: Sequence[str], seed_scores: Mapping[str, float]) -> np.ndarray:
    """Return the variance of each task's score among systems as good as the seed harness."""
    scores, own = table.on([*seed_scores, *tasks]).scores, np.array(list(seed_scores.values()))
    is_seen, filled, known = ~np.isnan(scores), np.nan_to_num(scores), len(own)
    gaps = ((filled[:, :known] - own) * is_seen[:, :known]).sum(axis=1) / np.maximum(1, is_seen[:, :known].sum(axis=1))
    likeness = np.exp(-((gaps / LIKENESS) ** 2) / 2)
    means, squares = (
        (likeness @ each + PRIOR_SYSTEMS / 2) / (likeness @ is_seen + PRIOR_SYSTEMS) for each in (filled, filled**2)
    )
    return np.asarray(squares - means**2)[known:]


def _chances(odds: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    """Return chances in proportion to `odds` and at most 1, under which `count` tasks are drawn on average."""
    chances = np.zeros(len(odds))
    while (is_open := chances < 1).any():
        scale = (count - sizes[~is_open].sum()) / (odds * sizes)[is_open].sum()
        chances[is_open] = scale * odds[is_open]
        if chances.max() <= 1:
            break
        chances = np.minimum(chances, 1)
    return chances
