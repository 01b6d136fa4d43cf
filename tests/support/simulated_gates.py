"""Edits with known effects, taken through the gate's test for a fall in score."""

from itertools import pairwise

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from evo2.service.sequential_test import MAX_ROUNDS, is_real_fall

DONE = 5


def draw_chances(random, count):
    return random.beta(0.25, 0.25, count).clip(1e-4, 1 - 1e-4)


def shift(points):
    """Every task gets easier or harder, so that the mean score moves by this much."""
    sample = logit(draw_chances(np.random.default_rng(0), 20_000))
    step = brentq(lambda step: (expit(sample + step) - expit(sample)).mean() - points / 100, -30, 30)
    return lambda chances, random: expit(logit(chances) + step)


def crash(share):
    return lambda chances, random: chances * (random.random(len(chances)) >= share)


EDITS = {
    "changes nothing but the wording": shift(0),
    "gains 5 points": shift(5),
    "loses 5 points": shift(-5),
    "loses 10 points": shift(-10),
    "loses 20 points": shift(-20),
    "crashes on 1 task in 10": crash(0.1),
    "crashes on 1 task in 4": crash(0.25),
}


def one_gate(random, edit, tasks, is_greedy):
    """Whether any set falls, whether the gate blocks, and the trials that it runs again."""
    pool = draw_chances(random, 10 * DONE)
    live = np.concatenate([pool[random.random(len(pool)) < pool][:DONE], draw_chances(random, 2 * tasks)])
    candidate, rerun = edit(live, random), set()
    before, after = (random.random((1 + MAX_ROUNDS, len(live))) < chances for chances in (live, candidate))
    before[0, :DONE] = True
    losses = (before.astype(float) - after).tolist()

    def run_again(chosen, number):
        rerun.update((task, number) for task in chosen)
        return {task: losses[0 if is_greedy else 1 + number][task] for task in chosen}

    bounds = (0, DONE, DONE + tasks, len(live))
    sets = [{task: losses[0][task] for task in range(start, stop)} for start, stop in pairwise(bounds)]
    is_blocked = any(is_real_fall(first, run_again, sets[1:]) for first in sets)
    return any(sum(first.values()) > 0 for first in sets), is_blocked, 2 * len(rerun)


def simulate(edit, tasks, gates, *, is_greedy=False):
    random = np.random.default_rng(0)
    return np.mean([one_gate(random, edit, tasks, is_greedy) for _ in range(gates)], axis=0)
