"""Races of one edit with a known effect."""

import numpy as np

from evo2.search.racing.difficulty import DifficultyPrior
from evo2.search.racing.race import Entrant, Race
from evo2.search.racing.scorer import FIRST

EDITS = {
    # The tasks, the parent's score, the chance to fix an aimed failure, to break a pass, and the share aimed at.
    "changes nothing": (100, 0.5, 0, 0, 1),
    "fixes and breaks 15% by luck": (100, 0.5, 0.15, 0.15, 1),
    "fixes 80% of one cause in four": (100, 0.5, 0.8, 0, 0.25),
    "takes 41% to 78%": (32, 0.41, 0.63, 0, 1),
    "takes 0% to 30%": (64, 0, 0.3, 0, 1),
    "breaks 60% of the passes": (100, 0.6, 0.05, 0.6, 1),
}


def race(edit: tuple[int, float, float, float, float], trials: int, random: np.random.Generator) -> tuple[float, bool]:
    """The estimate's error, and whether the interval holds the truth."""
    tasks, score, fixes, breaks, share = edit
    parent = (random.random(tasks) < score).astype(float)
    failed = np.flatnonzero(parent == 0)
    aims = random.permutation(failed)[: round(share * len(failed))]
    chances = parent * (1 - breaks)
    chances[aims] = fixes
    child, seen = random.random(tasks) < chances, np.array([parent, np.full(tasks, np.nan)])

    def state() -> Race:
        # An edit that leaves the passes alone is one that replays its parent.
        entrants = [Entrant(), Entrant(0, aims.tolist(), repeated=float(not breaks))]
        return Race(seen, entrants, DifficultyPrior.from_table(np.zeros((0, tasks)), score), np.ones(tasks))

    for _, task in state().first_trials(1, FIRST):
        seen[1, task] = child[task]
    for task in random.permutation(np.flatnonzero(np.isnan(seen[1])))[: trials - FIRST]:
        seen[1, task] = child[task]
    (estimate, low, high), truth = (each[1] for each in state().search_scores), child.mean()
    return estimate - truth, low - 1e-9 <= truth <= high + 1e-9


def measure(name: str, trials: int, samples: int) -> tuple[float, float]:
    """The mean absolute error, and the share of intervals that hold the truth."""
    random = np.random.default_rng(1)
    errors, held = zip(*(race(EDITS[name], trials, random) for _ in range(samples)), strict=True)
    return float(np.abs(errors).mean()), float(np.mean(held))
