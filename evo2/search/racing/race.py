"""Which trials to run next, so that few of them find the best variant."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evo2.search.racing.rasch import DifficultyPrior, RaschModel, fit_rasch, strata

DRAWS = 256
CHANCE_POWER = 2.5
VARIANCE_POWER = 3.0
KNOWN_POWER = 0.4
"""The exponents that weigh a variant's chance of being best, its variance, and how well a task is known."""
OPENING_SHARES = (0.6, 0.15, 0.25)
"""Of a new variant's first tasks: the failures that it aims at, its parent's other failures, and its passes."""

Cell = tuple[int, int]
"""A variant's row and a task's column."""


@dataclass(frozen=True)
class Race:
    """The state of a race. It runs nothing: make a new one when outcomes come in."""

    scores: np.ndarray
    """A row for each variant and a column for each task. NaN where it has not run."""
    parents: Sequence[int | None]
    prior: DifficultyPrior
    rng: np.random.Generator
    penalties: Sequence[float] | float = 0.0
    """What the objective takes off each variant's score."""
    aims: Sequence[Sequence[int]] = ()
    """For each variant, the tasks that its edit is meant to fix."""

    @cached_property
    def model(self) -> RaschModel:
        return fit_rasch(self.scores, self.parents, self.prior, self.aims)

    @property
    def leader(self) -> int:
        return int(np.argmax(self.model.scores - self.penalties))

    @property
    def risk(self) -> float:
        """The score that we expect to lose by settling for the leader now."""
        return float((self._draws.max(axis=1) - self._draws[:, self.leader]).mean())

    def first_trials(self, variant: int, count: int) -> list[Cell]:
        """Choose a new variant's first tasks: mostly failures that it aims at, and some passes to catch harm.

        Within each kind, the tasks that the parent ran come first, so that the two can be compared.
        """
        parent, is_open = self.parents[variant], np.isnan(self.scores[variant])
        weights = self._task_weights(variant if parent is None else parent, 0)
        order = np.lexsort((-weights, np.isnan(self.scores[parent or 0]) & (parent is not None)))
        if parent is not None:
            kinds = strata(self.model.cells[parent], self.aims[variant] if self.aims else ())
            turns = np.zeros(len(order))
            for kind, share in zip(kinds, OPENING_SHARES, strict=True):
                waiting = order[(kind & is_open)[order]]
                turns[waiting] = (np.arange(len(waiting)) + (kind & ~is_open).sum() + 0.5) / share
            order = np.argsort(turns, kind="stable")
        return [(variant, int(task)) for task in order[is_open[order]][:count]]

    def next_trials(self, count: int, busy: Sequence[Cell] = ()) -> list[Cell]:
        """Choose up to `count` trials for the close contenders. The `busy` ones are running already."""
        chance = np.bincount(self._draws.argmax(axis=1), minlength=len(self.scores)) / DRAWS
        chance = np.clip(chance, 0.5 / DRAWS, 1 - 0.5 / DRAWS)
        urgency = (chance * (1 - chance)) ** CHANCE_POWER * (self.model.ability_variance + 1e-9) ** VARIANCE_POWER
        planned = np.zeros(self.scores.shape, dtype=bool)
        for cell in busy:
            planned[cell] = True
        free, cells = np.isnan(self.scores) & ~planned, list[Cell]()
        # One that is out of the running gets no trial just because the contenders have run every task.
        urgency *= (chance > 0.5 / DRAWS) | (np.arange(len(chance)) == self._runner_up)
        while len(cells) < count and (turns := urgency * free.any(axis=1) / (planned.sum(axis=1) + 0.5)).any():
            variant = int(turns.argmax())
            task = int((free[variant] * self._task_weights(variant, planned.sum(axis=0))).argmax())
            free[variant, task], planned[variant, task] = False, True
            cells.append((variant, task))
        return cells

    def _task_weights(self, variant: int, planned: np.ndarray | int) -> np.ndarray:
        """Weigh the tasks. One tells most if its outcome is uncertain and its difficulty is well known."""
        known = self.model.known[variant] + planned
        weights = self.model.noise[variant] * self.prior.task_weights * (known / (known + 1)) ** KNOWN_POWER
        return np.asarray(weights * self._tie_breaks + 1e-12)

    @cached_property
    def _runner_up(self) -> int:
        return int(np.argsort(self.penalties - self.model.scores, kind="stable")[:2][-1])

    @cached_property
    def _tie_breaks(self) -> np.ndarray:
        return self.rng.uniform(1, 1 + 1e-6, self.scores.shape[1:])

    @cached_property
    def _draws(self) -> np.ndarray:
        model = self.model
        root = np.linalg.cholesky(model.covariance + 1e-12 * np.eye(len(self.scores)))
        return np.asarray(model.scores - self.penalties + self.rng.standard_normal((DRAWS, len(root))) @ root.T)
