"""Whether 50 sensitive tasks rank unseen systems better than 50 random ones. Usage: sensitive_subset.py OUTCOMES.csv

Each draw builds the subset from some systems, and ranks the others by it. Their true ranks come from the 450 tasks
outside the subset, so that no subset is compared with itself.
"""

import random
import sys
from pathlib import Path

import numpy as np
from scipy import stats

from evo2.config.tasks import SplitSizes
from evo2.evaluate.outcome_table import OutcomeTable, read_outcomes
from evo2.study.sensitive import rate, stratified_split

SIZE, DRAWS = 50, 500


def correlations(table, builders, window, rng):
    """`window` limits the draw to systems of neighbouring rank, as variants of one harness would be."""
    ranked = np.argsort(table.scores.mean(axis=1), kind="stable").tolist()
    start = rng.randrange(len(ranked) - window + 1)
    rows = rng.sample(ranked[start : start + window], window)
    known, unseen = rows[:builders], table.scores[rows[builders:]]
    rated, _ = rate(OutcomeTable([table.systems[row] for row in known], table.tasks, table.scores[known]))
    chosen = stratified_split(rated, {task: task for task in table.tasks}, SplitSizes(search=SIZE), rng)["search"]
    subsets = [np.isin(table.tasks, tasks) for tasks in (chosen, rng.sample(table.tasks, SIZE))]
    return [stats.spearmanr(unseen[:, each].mean(axis=1), unseen[:, ~each].mean(axis=1))[0] for each in subsets]


if __name__ == "__main__":
    table = read_outcomes(Path(sys.argv[1]))
    for builders, window in ((12, len(table.systems)), (len(table.systems) // 2, len(table.systems)), (12, 40)):
        found = np.array([correlations(table, builders, window, random.Random(draw)) for draw in range(DRAWS)])
        sensitive, at_random = found.mean(axis=0)
        gaps = found[:, 0] - found[:, 1]
        print(
            f"built from {builders} of {window} systems: sensitive {sensitive:.3f}, random {at_random:.3f}; "
            f"difference {gaps.mean():+.3f} ± {stats.sem(gaps):.3f}, better in {(gaps > 0).mean():.0%} of draws"
        )
