"""Evo-Bench's split: the tasks that tell harnesses apart, at every difficulty."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from evo2.config.tasks import SplitSizes
from evo2.core.errors import BadInput
from evo2.evaluate.outcome_table import OutcomeTable, sensitivity

STRATA = 5
MIN_SYSTEMS = 3
"""Any two points lie on a line, so their correlation says nothing."""


@dataclass(frozen=True)
class RatedTask:
    task: str
    sensitivity: float
    difficulty: float


def rate(table: OutcomeTable) -> tuple[list[RatedTask], dict[str, int]]:
    """Return the sensitive tasks, and how many others were left out for each reason."""
    scores, found = table.scores, sensitivity(table.scores)
    is_thin = (~np.isnan(scores)).sum(axis=0) < MIN_SYSTEMS
    is_constant = ~is_thin & (np.fmax.reduce(scores, initial=0) == np.fmin.reduce(scores, initial=1))
    is_kept = ~is_thin & (found > 0)
    reasons = {
        f"have under {MIN_SYSTEMS} outcomes": is_thin,
        "have the same outcome for every system": is_constant,
        "do not favour the better systems": ~(is_thin | is_constant | is_kept),
    }
    kept = [RatedTask(table.tasks[at], found[at], 1 - np.nanmean(scores[:, at])) for at in np.flatnonzero(is_kept)]
    return kept, {reason: int(flags.sum()) for reason, flags in reasons.items() if flags.any()}


def stratified_split(
    rated: list[RatedTask], groups: dict[str, str], sizes: SplitSizes | None, rng: Random, *, with_test: bool = True
) -> dict[str, list[str]]:
    """Cut the tasks into equal strata by difficulty, and deal each stratum's most sensitive ones out at random."""
    share = len(rated) // (4 if with_test else 2)
    wanted = (sizes or SplitSizes(search=share, select=share, test=len(rated) - 2 * share)).model_dump()
    wanted["test"] *= with_test
    if not 0 < (total := sum(wanted.values())) <= len(rated):
        raise BadInput(f"tasks.split asks for {total} tasks, and {len(rated)} are sensitive; ask for 1 to that many")
    # The sides' slots are evenly interleaved, so that any run of them holds each side's share.
    slots = [side for _, side in sorted(((n + 0.5) / size, side) for side, size in wanted.items() for n in range(size))]
    by_difficulty = sorted(rated, key=lambda each: (each.difficulty, each.task))
    sides: dict[str, list[str]] = {side: [] for side in wanted}
    side_of: dict[str, str] = {}
    free: list[str] = []

    def deal(candidates: Sequence[RatedTask]) -> list[RatedTask]:
        """Fill the free slots, and return the candidates that got none."""
        rng.shuffle(free)
        left = []
        for each in sorted(candidates, key=lambda each: -each.sensitivity):
            if free and (side := side_of.setdefault(groups[each.task], free[0])) in free:
                free.remove(side)
                sides[side].append(each.task)
            else:
                left.append(each)
        return left

    spare = []
    for stratum in range(STRATA):
        free += slots[stratum * total // STRATA : (stratum + 1) * total // STRATA]
        spare += deal(by_difficulty[stratum * len(rated) // STRATA : (stratum + 1) * len(rated) // STRATA])
    deal(spare)
    if free and sizes:
        raise BadInput(f"tasks.split cannot be met with related tasks kept on one side; ask for fewer than {total}")
    for tasks in sides.values():
        rng.shuffle(tasks)
    return sides
