"""Racing among pools of real systems from an outcome table, beside the usual rules."""

import math

import numpy as np

from evo2.config.search import RacingConfig
from evo2.search.racing.difficulty import DifficultyPrior
from evo2.search.racing.race import Entrant, Race
from evo2.search.racing.scorer import FIRST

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


def racing(pool, table):
    """The leader at each budget. The race sees a pool member's outcome only by paying a trial for it."""
    config, prior = RacingConfig(), DifficultyPrior.from_table(table, pool[0].mean())
    seen = np.full(pool.shape, np.nan)

    def race(entrants=SIZE):
        return Race(seen[:entrants], [Entrant()] * entrants, prior, np.ones(pool.shape[1]))

    def pay(cells):
        for cell in cells:
            seen[cell] = pool[cell]
        return len(cells)

    # As in a search, they arrive one by one, and each runs its opening tasks.
    spent = sum(pay(race(member + 1).first_trials(member, FIRST)) for member in range(SIZE))
    for budget in BUDGETS:
        while spent < budget and (paid := pay(race().next_trials(min(config.round, budget - spent)))):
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
        picks |= {(name, budget): pick for budget, pick in racing(pool[:, shuffled], given[:, shuffled])}
    means = pool.mean(axis=1)
    return {rule: 100 * (means.max() - means[pick]) for rule, pick in picks.items()}
