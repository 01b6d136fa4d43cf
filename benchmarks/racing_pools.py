"""How well racing picks the best of 16 real systems, beside the usual rules on the same pools.

Usage: racing_pools.py OUTCOMES.csv [POOLS [SEED]]. The racing constants were tuned on seed 77; seed 0 is reported.
"""

import math
import sys
from pathlib import Path

import numpy as np

from evo2.config.search import RacingConfig
from evo2.evaluate.outcome_table import read_outcomes
from evo2.search.racing.race import Race
from evo2.search.racing.rasch import DifficultyPrior

SIZE, WINDOW, TABLE = 16, 40, 12
BUDGETS = (200, 400)


def draw_pool(scores, random):
    """16 of 40 systems of neighbouring rank, and the 12 others whose scores are nearest to the first one's."""
    means = scores.mean(axis=1)
    start = random.integers(len(scores) - WINDOW + 1)
    pool = random.choice(np.argsort(means, kind="stable")[start : start + WINDOW], SIZE, replace=False)
    others = np.setdiff1d(np.arange(len(scores)), pool)
    return scores[pool], scores[others[np.argsort(np.abs(means[others] - means[pool[0]]), kind="stable")[:TABLE]]]


def equal(pool, order, budget):
    return int(pool[:, order[: budget // SIZE]].sum(axis=1).argmax())


def halving(pool, order, budget):
    alive, used = np.arange(SIZE), 0
    for _ in range(rounds := int(math.log2(SIZE))):
        used += budget // rounds // len(alive)
        alive = alive[np.argsort(-pool[alive][:, order[:used]].sum(axis=1), kind="stable")[: len(alive) // 2]]
    return int(alive[0])


def racing(pool, table, random):
    """The leader at each budget. The race sees a pool member's outcome only by paying a trial for it."""
    config, prior = RacingConfig(), DifficultyPrior.from_table(table, pool[0].mean())
    seen = np.full(pool.shape, np.nan)

    def race(entrants=SIZE):
        return Race(seen[:entrants], [None] * entrants, prior, random)

    def pay(cells):
        for cell in cells:
            seen[cell] = pool[cell]
        return len(cells)

    # As in a search, they arrive one by one, and each runs its opening tasks.
    spent = sum(pay(race(member + 1).opening(member, config.first)) for member in range(SIZE))
    for budget in BUDGETS:
        while spent < budget and (paid := pay(race().round(min(config.round, budget - spent)))):
            spent += paid
        assert np.count_nonzero(~np.isnan(seen)) <= budget
        yield budget, race().leader


def losses(scores, seed, number):
    random = np.random.default_rng([seed, number])
    pool, table = draw_pool(scores, random)
    shuffled = random.permutation(pool.shape[1])
    disputed = shuffled[np.argsort(-table.var(axis=0).round(9)[shuffled], kind="stable")]
    picks = {("equal tasks", budget): equal(pool, shuffled, budget) for budget in (*BUDGETS, 1600)}
    picks |= {("halving", budget): halving(pool, shuffled, budget) for budget in BUDGETS}
    picks |= {("halving, table", budget): halving(pool, disputed, budget) for budget in BUDGETS}
    for name, given in (("racing", table[:0]), ("racing, table", table)):
        picks |= {(name, budget): pick for budget, pick in racing(pool, given, random)}
    means = pool.mean(axis=1)
    return {rule: 100 * (means.max() - means[pick]) for rule, pick in picks.items()}


def mean_and_error(values):
    return f"{np.mean(values):.2f} ± {np.std(values) / math.sqrt(len(values)):.2f}"


def main(path, pools=5000, seed=0):
    scores = read_outcomes(Path(path)).scores
    rows = [losses(scores, int(seed), number) for number in range(int(pools))]
    found = {rule: np.array([row[rule] for row in rows]) for rule in rows[0]}
    for (name, budget), values in found.items():
        print(f"{name}, {budget} trials: {mean_and_error(values)} points below the best")
    for ours, theirs in (
        (("racing, table", 400), ("equal tasks", 1600)),
        (("racing, table", 200), ("equal tasks", 1600)),
        (("racing, table", 400), ("halving, table", 400)),
        (("racing", 400), ("halving", 400)),
    ):
        print(f"{ours} less {theirs}: {mean_and_error(found[ours] - found[theirs])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
