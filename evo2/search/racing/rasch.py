"""Scores on one scale for variants that ran different tasks. docs/racing.md explains the model.

A variant of ability a passes a task of difficulty d with chance sigmoid(a - d): the Rasch model. A variant's score is
what it got on the tasks that it ran, and what the model expects on the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evo2.evaluate.outcome_table import sensitivity

DIFFICULTIES = np.linspace(-9, 9, 19)
LOG_PRIOR = -0.5 * (DIFFICULTIES / 3.5) ** 2
SPREADS = np.array([[0.5], [3.0]])
SHARES = np.array([[0.98], [0.02]])
"""Abilities come from a mix of two normal distributions: most edits do little, and a few change everything."""
NEAREST = 24
TABLE_WEIGHT = 0.6
"""Another system says less about a task than one of our own variants does."""
SENSITIVITY_WEIGHT = 0.6
MAX_STEPS = 25
SHIFT_SPREADS = np.array([0.05, 0.5])
LARGE_SHIFTS = (0.75, 0.25, 0.5)
"""The chance that an edit makes a large difference to each of the `strata`."""
OUTCOME_VARIANCE = 0.15
INTERVAL_Z = 1.96


@dataclass(frozen=True)
class DifficultyPrior:
    """What is known of each task before any variant runs it."""

    log_difficulty: np.ndarray
    """A row for each task, over DIFFICULTIES."""
    task_weights: np.ndarray
    """Above 1 for a task that the better systems pass."""

    @classmethod
    def from_table(cls, scores: np.ndarray, level: float) -> "DifficultyPrior":
        """Build a prior from other systems, a row of `scores` each. Those that score nearest to `level` count."""
        means = np.nanmean(scores, axis=1) if len(scores) else np.zeros(0)
        nearest = np.argsort(np.abs(means - level), kind="stable")[:NEAREST]
        evidence = _log_likelihood(scores[nearest], _chances(_ability_for(means[nearest])))
        return cls(LOG_PRIOR + TABLE_WEIGHT * evidence, 1 + SENSITIVITY_WEIGHT * sensitivity(scores[nearest]))


@dataclass(frozen=True)
class RaschModel:
    scores: np.ndarray
    """Each variant's mean over all the tasks. Exact for one that has run them all."""
    cells: np.ndarray
    """Each variant's outcome on each task, or what is expected where it has not run."""
    low: np.ndarray
    high: np.ndarray
    """The interval of each score."""
    covariance: np.ndarray
    ability_variance: np.ndarray
    """The variance of each ability, relative to the mean ability."""
    noise: np.ndarray
    """For each variant and task, the variance of the outcome that would remain if the difficulty were known."""
    known: np.ndarray
    """How many outcomes' worth is known of that difficulty."""


def strata(parent: np.ndarray, aims: Sequence[int]) -> list[np.ndarray]:
    """Return masks of the failures that an edit aims at, its parent's other failures, and its parent's passes.

    An edit that names no aim, or none that fails, aims at every failure.
    """
    failed = parent < max(0.5, parent.mean())
    aimed = failed & np.isin(np.arange(len(parent)), aims)
    aimed = aimed if aimed.any() else failed
    return [aimed, failed & ~aimed, ~failed]


def fit_rasch(
    scores: np.ndarray, parents: Sequence[int | None], prior: DifficultyPrior, aims: Sequence[Sequence[int]] = ()
) -> RaschModel:
    """Fit the model. `scores` has a row for each variant, parents before children, with NaN where it has not run."""
    seen = ~np.isnan(scores)
    run = seen.any(axis=0)
    abilities, covariance = _fit(scores[:, run], prior.log_difficulty[run])
    chances = _chances(abilities)
    weights = _softmax(prior.log_difficulty + _log_likelihood(scores, chances))
    expected, noise = chances @ weights.T, (chances * (1 - chances)) @ weights.T
    cells = np.where(seen, scores, expected)
    # How each cell would move with each ability. A task's difficulty moves with those who ran it, the other way.
    unsure = np.maximum(expected * (1 - expected) - noise, 1e-9)
    pull = seen * np.sqrt(unsure)
    own, shared = ~seen * noise, ~seen * np.sqrt(unsure)
    slopes = np.diag(own.sum(axis=1)) - shared @ pull.T
    luck = own.sum(axis=1)
    held_out = _held_out_expectations(scores, chances, weights)
    offset, spread = np.zeros((2, len(scores)))
    for child, parent in enumerate(parents):
        if parent is not None:
            kept = _shared_luck(scores[[parent, child]], expected[[parent, child]], noise[[parent, child]])
            cells[child] = np.where(seen[child], cells[child], kept * cells[parent] + (1 - kept) * cells[child])
            inherited = own[child].sum() and min(1, own[parent] @ ~seen[child] / max(1e-9, own[parent].sum()))
            slopes[child] = kept * inherited * slopes[parent] + (1 - kept) * slopes[child]
            luck[child] *= 1 - kept
            spread[child] = (kept * inherited) ** 2 * spread[parent]
            surprises = scores[child] - kept * cells[parent] - (1 - kept) * held_out[child]
            for kind, usual in zip(strata(cells[parent], aims[child] if aims else ()), LARGE_SHIFTS, strict=True):
                rest = kind & ~seen[child]
                shift, if_large, variance = _shift(surprises[kind & seen[child]], usual)
                likely, possible = (np.clip(cells[child, rest] + each, 0, 1) for each in (shift, if_large))
                cells[child, rest] = likely
                offset[child] += (possible - likely).sum()
                spread[child] += variance * rest.sum() ** 2
    centred = np.eye(len(scores)) - 1 / len(scores)
    means, count = cells.mean(axis=1), scores.shape[1]
    of_means = (slopes @ covariance @ slopes.T + np.diag(luck)) / count**2
    # The interval does not assume that most edits do little, or it would miss those that do much.
    margin = INTERVAL_Z * np.sqrt(np.maximum(np.diag(of_means), (spread + luck) / count**2))
    least = np.nansum(scores, axis=1) / count
    low, high = np.minimum(means, means + offset / count - margin), np.maximum(means, means + offset / count + margin)
    return RaschModel(
        scores=means,
        cells=cells,
        low=np.maximum(low, least),
        high=np.minimum(high, least + (~seen).mean(axis=1)),
        covariance=of_means,
        ability_variance=np.diag(centred @ covariance @ centred),
        noise=noise,
        known=noise / unsure,
    )


def _held_out_expectations(scores: np.ndarray, chances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What each variant was expected to score on each task, from the other variants' outcomes on it."""
    passes, by_variant = np.nan_to_num(scores)[:, :, None], chances[:, None, :]
    own = ~np.isnan(scores)[:, :, None] * (passes * np.log(by_variant) + (1 - passes) * np.log1p(-by_variant))
    return np.asarray((_softmax(np.log(weights + 1e-300) - own) * by_variant).sum(axis=2))


def _shift(surprises: np.ndarray, chance_of_large: float) -> tuple[float, float, float]:
    """How much better than expected an edit does on one kind of task; the same if that is large, and its variance.

    An edit often fixes or breaks one kind and leaves the rest, which a single ability cannot express.
    """
    priors, shares = SHIFT_SPREADS**2, np.array([1 - chance_of_large, chance_of_large])
    if not (count := len(surprises)):
        return 0, 0, float(shares @ priors)
    noise = (surprises.var() * count + OUTCOME_VARIANCE * 2) / (count + 1) / count
    kinds = _softmax(np.log(shares) - 0.5 * (np.log(priors + noise) + surprises.mean() ** 2 / (priors + noise)))
    trust = priors / (priors + noise)
    return float(kinds @ trust * surprises.mean()), float(trust[1] * surprises.mean()), float(trust[1] * noise)


def _shared_luck(scores: np.ndarray, expected: np.ndarray, noise: np.ndarray) -> float:
    """On what share of tasks a child does just what its parent does, as under replay: they differ less than chance."""
    both = ~np.isnan(scores).any(axis=0)
    by_chance = (noise.sum(axis=0) + (expected[0] - expected[1]) ** 2)[both].sum()
    return max(0.0, float(by_chance - ((scores[0] - scores[1])[both] ** 2).sum()) / float(by_chance + 0.5))


def _fit(scores: np.ndarray, log_difficulty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest abilities and their covariance, by Newton's method, with the difficulties summed out."""
    seen, passed = ~np.isnan(scores), np.nansum(scores, axis=1)
    centre = np.median(_ability_for((passed + 0.5) / (seen.sum(axis=1) + 1)))
    abilities = np.full(len(scores), centre)
    for _ in range(MAX_STEPS):
        chances = _chances(abilities)
        weights = _softmax(log_difficulty + _log_likelihood(scores, chances))
        expected = seen * (chances @ weights.T)
        spread = (seen[:, :, None] * chances[:, None, :] * np.sqrt(weights)).reshape(len(scores), -1)
        information = (
            np.diag(expected.sum(axis=1) - (spread**2).sum(axis=1)) - spread @ spread.T + expected @ expected.T
        )
        surplus, variance = passed - expected.sum(axis=1), 1 / np.maximum(np.diag(information), 0.05)
        tied = _precision(abilities - centre + surplus * variance, variance)
        prior = np.diag(tied + 0.01) - np.outer(tied, tied) / (tied.sum() + 0.1)
        sizes, directions = np.linalg.eigh(information + prior)
        covariance = directions / np.maximum(sizes, 0.01) @ directions.T
        step = covariance @ (surplus - prior @ abilities)
        abilities = abilities + step / max(1, np.abs(step).max() / 2)
        centre = tied @ abilities / tied.sum()
        if np.abs(step).max() < 0.05:
            break
    return abilities, covariance


def _precision(distances: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """How firmly each ability is held to the centre, given how far from it the variant's own outcomes would put it."""
    variances = SPREADS**2 + variance
    kinds = _softmax((np.log(SHARES) - 0.5 * (np.log(variances) + distances**2 / variances)).T)
    return np.asarray(kinds @ SPREADS[:, 0] ** -2)


def _chances(abilities: np.ndarray) -> np.ndarray:
    return np.asarray(1 / (1 + np.exp(DIFFICULTIES - abilities[:, None])))


def _log_likelihood(scores: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Return the log likelihood of each task's outcomes, at each difficulty."""
    seen = ~np.isnan(scores)
    passes = np.where(seen, scores, 0)
    return np.asarray(passes.T @ np.log(chances) + (seen - passes).T @ np.log1p(-chances))


def _softmax(logs: np.ndarray) -> np.ndarray:
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _ability_for(means: np.ndarray) -> np.ndarray:
    return np.asarray(np.interp(means, _chances(DIFFICULTIES) @ _softmax(LOG_PRIOR), DIFFICULTIES))
