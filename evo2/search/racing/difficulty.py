"""How hard tasks are. A variant of ability a passes a task of difficulty d with chance sigmoid(a - d)."""

from dataclasses import dataclass

import numpy as np

from evo2.evaluate.outcome_table import sensitivity

DIFFICULTIES = np.linspace(-9, 9, 19)
LOG_PRIOR = -0.5 * (DIFFICULTIES / 3.5) ** 2
NEAREST = 24
TABLE_WEIGHT = 0.6
"""Another system says less about a task than one of our own variants does."""
SENSITIVITY_WEIGHT = 0.6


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
        passes, seen = np.nan_to_num(scores[nearest]), ~np.isnan(scores[nearest])
        evidence = log_likelihood(passes, seen, pass_chances(ability_for(means[nearest])))
        return cls(LOG_PRIOR + TABLE_WEIGHT * evidence, 1 + SENSITIVITY_WEIGHT * sensitivity(scores[nearest]))


def pass_chances(abilities: np.ndarray) -> np.ndarray:
    """Return each ability's chance to pass, at each difficulty."""
    return np.asarray(1 / (1 + np.exp(DIFFICULTIES - np.clip(abilities, -20, 20)[:, None])))


def log_likelihood(passes: np.ndarray, weights: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Return the log likelihood of each task's outcomes, at each difficulty. A trial that never ran has weight 0."""
    return np.asarray((weights * passes).T @ np.log(chances) + (weights * (1 - passes)).T @ np.log1p(-chances))


def softmax(logs: np.ndarray) -> np.ndarray:
    """Turn log weights into probabilities, along the last axis."""
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def ability_for(means: np.ndarray) -> np.ndarray:
    """Return the abilities that score these means on tasks of which nothing is known."""
    return np.asarray(np.interp(means, pass_chances(DIFFICULTIES) @ softmax(LOG_PRIOR), DIFFICULTIES))
