"""Scores on one scale for variants that ran different tasks: a Rasch model, which docs/racing.md explains.

A variant's ability is its parent's plus the effect of one edit. So a few lucky trials do not make a leader, and each
trial also tells of the variant's relatives and of the task.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evo2.search.racing.difficulty import DifficultyPrior, ability_for, log_likelihood, pass_chances, softmax

MEAN_EFFECT = -0.1
EFFECT_SPREADS = np.array([0.45, 3.0])
EFFECT_SHARES = np.array([0.95, 0.05])
"""An edit's effect, in logits, is a mix of two normal distributions: most do little, and a few change everything."""
SEED_SPREAD = 1.2
"""All edits of the seed harness share an unknown effect of this size, since a weak one is improved by most of them.
Without it, many good children would be taken as proof that the seed harness is as good."""
UNKNOWN_SPREAD = 10.0
MAX_STEPS = 20
INTERVAL_Z = 1.96


@dataclass(frozen=True)
class RaschModel:
    """The fitted model. A row is a variant, and a column a task."""

    logits: np.ndarray
    covariance: np.ndarray
    """Of the logits, less their mean over the trials. Only differences between variants can be measured."""
    expected: np.ndarray
    """Each variant's expected score on new tasks."""
    slopes: np.ndarray
    """How much that score would rise with one more logit."""
    noise: np.ndarray
    """For each variant and task, the variance of the outcome that would remain if the difficulty were known."""
    known: np.ndarray
    """How many outcomes' worth is known of that difficulty."""
    difficulty: np.ndarray
    """For each task, the probability of each difficulty."""
    own_variance: np.ndarray
    """The variance of each logit if it rested on the variant's own trials alone."""


def fit_rasch(
    scores: np.ndarray, parents: Sequence[int | None], prior: DifficultyPrior, replays: Sequence[bool]
) -> RaschModel:
    """Fit the model by Newton's method, with the difficulties summed out.

    `scores` has parents before children, and NaN where a variant has not run. One that `replays` much of its parent's
    episodes shares their luck. So the two are compared task by task, and an outcome that it only repeats counts once.
    """
    seen, passes, count = ~np.isnan(scores), np.nan_to_num(scores), len(scores)
    children = [row for row, parent in enumerate(parents) if parent is not None]
    their_parents = [parents[row] or 0 for row in children]
    edges = np.eye(count)[children] - np.eye(count)[their_parents]
    is_root = np.array([parent is None for parent in parents])
    among_roots = (np.diag(is_root) - np.outer(is_root, is_root) / is_root.sum()) / EFFECT_SPREADS[0] ** 2
    common = seen[children] & seen[their_parents] & np.asarray(replays)[children, None]
    differences = common * (passes[children] - passes[their_parents])
    squares = (differences**2).sum(axis=1) - differences.sum(axis=1) ** 2 / np.maximum(1, common.sum(axis=1))
    paired_precision, weights = 1 / (squares + 1), seen.astype(float)
    weights[children] = np.where(common, np.abs(differences), weights[children])

    logits = np.full(count, ability_for((passes.sum() + 0.5) / (seen.sum() + 1)))
    for _ in range(MAX_STEPS):
        chances = pass_chances(logits)
        difficulty = softmax(prior.log_difficulty + log_likelihood(passes, weights, chances))
        expected, noise = chances @ difficulty.T, (chances * (1 - chances)) @ difficulty.T
        unsure = np.maximum(expected * (1 - expected) - noise, 1e-9)
        # Part of what a trial seems to say about a variant is taken up by the task's difficulty.
        pull = weights * np.sqrt(unsure)
        sureness = np.maximum(1, (weights * noise).sum(axis=0) * (unsure / noise**2).max(axis=0))
        information = np.diag((weights * noise).sum(axis=1)) - (pull / sureness) @ pull.T
        surplus = (weights * (passes - expected)).sum(axis=1)

        paired_slopes = (common * (noise[children] + noise[their_parents])).sum(axis=1) / 2
        paired_surplus = (differences - common * (expected[children] - expected[their_parents])).sum(axis=1)
        paired = paired_slopes**2 * paired_precision
        pushes = paired_slopes * paired_precision * paired_surplus

        effects = edges @ logits - MEAN_EFFECT
        own = 1 / (np.diag(information)[children] + paired + 0.05)
        alone = _precision(effects + (surplus[children] + pushes) * own, own)
        shared = alone * is_root[their_parents]
        tied = np.diag(alone) - np.outer(shared, shared) / (shared.sum() + SEED_SPREAD**-2)
        fixed = among_roots + np.diag(is_root) / UNKNOWN_SPREAD**2
        covariance = np.linalg.inv(information + fixed + edges.T @ (tied + np.diag(paired)) @ edges)
        step = covariance @ (surplus - fixed @ logits + edges.T @ (pushes - tied @ effects))
        logits = logits + step / max(1, np.abs(step).max() / 2)
        if np.abs(step).max() < 0.05:
            break
    own_information = np.diag(information) + np.bincount(np.array(children, dtype=int), paired, count)
    centred = np.eye(count) - (weights.sum(axis=1) + 1e-9) / (weights.sum() + 1e-9 * count)
    chances, usual = pass_chances(logits), difficulty.mean(axis=0)
    return RaschModel(
        logits=logits,
        covariance=centred @ covariance @ centred.T,
        expected=chances @ usual,
        slopes=chances * (1 - chances) @ usual,
        noise=noise,
        known=noise / unsure,
        difficulty=difficulty,
        own_variance=1 / (own_information + EFFECT_SPREADS[1] ** -2),
    )


def search_scores(
    model: RaschModel, scores: np.ndarray, parents: Sequence[int | None], replays: Sequence[bool]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each variant's mean over all the tasks, and the two ends of its 95% interval.

    The mean has the variant's outcomes where it ran, and what the model expects elsewhere. The interval does not assume
    that most edits do little, or it would miss those that do much.
    """
    seen, count = ~np.isnan(scores), scores.shape[1]
    expected = pass_chances(model.logits) @ model.difficulty.T
    cells = np.where(seen, scores, expected)
    for row, parent in enumerate(parents):
        if parent is not None and replays[row]:
            inherited = np.clip(cells[parent] + expected[row] - expected[parent], 0, 1)
            cells[row] = np.where(seen[row], cells[row], inherited)
    means, least = cells.mean(axis=1), np.nansum(scores, axis=1) / count
    step = np.nansum(scores - expected, axis=1) * model.own_variance
    reach, luck = INTERVAL_Z * np.sqrt(model.own_variance), np.sqrt((~seen * model.noise).sum(axis=1)) / count
    low, high = (
        least
        + (~seen * (pass_chances(model.logits + step + side * reach) @ model.difficulty.T)).mean(axis=1)
        + side * luck
        for side in (-1, 1)
    )
    # An edit may also fix or break one kind of task and leave the rest, which a single ability cannot express.
    for row, parent in enumerate(parents):
        if parent is not None and (ran := seen[row].sum()):
            changes, rest = (cells[row] - cells[parent])[seen[row]], count - ran
            total = least[row] * count + cells[parent, ~seen[row]].sum() + rest * changes.mean()
            margin = INTERVAL_Z * np.sqrt((changes.var() + 1 / (ran + 1)) / ran * rest * count)
            low[row], high[row] = min(low[row], (total - margin) / count), max(high[row], (total + margin) / count)
    return means, np.clip(low, least, means), np.clip(high, means, least + (~seen).mean(axis=1))


def _precision(effects: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """How firmly each ability is held to its parent's, given the effect that the variant's own trials would show."""
    variances = EFFECT_SPREADS**2 + variance[:, None]
    kinds = softmax(np.log(EFFECT_SHARES) - 0.5 * (np.log(variances) + effects[:, None] ** 2 / variances))
    trust = (kinds * EFFECT_SPREADS**2 / variances).sum(axis=1)
    return np.asarray((1 - trust) / (trust * variance))
