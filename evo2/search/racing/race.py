"""Which trials to run next, so that few of them find the best variant."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evo2.search.racing.rasch import DifficultyPrior, RaschModel, fit_rasch, strata

DRAWS = 256
CLOSENESS = 2.5
DOUBT = 3.0
SHARING = 0.4
"""The powers that weigh a variant's chance of being best, the doubt about it, and how well a task is known."""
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
    random: np.random.Generator
    penalties: Sequence[float] | float = 0.0
    """Taken off the scores."""
    aims: Sequence[Sequence[int]] = ()
    """For each variant, the tasks that its edit is meant to fix."""

    @cached_property
    def standings(self) -> RaschModel:
        return fit_rasch(self.scores, self.parents, self.prior, self.aims)

    @property
    def leader(self) -> int:
        return int(np.argmax(self.standings.scores - self.penalties))

    @property
    def risk(self) -> float:
        """The score that we expect to lose by settling for the leader now."""
        return float((self._draws.max(axis=1) - self._draws[:, self.leader]).mean())

    def opening(self, variant: int, count: int) -> list[Cell]:
        """A new variant's next tasks: mostly failures that it aims at, and some of its parent's passes to catch harm.

        Within each kind, those that the parent ran come first, so that the two can be compared.
        """
        parent, is_open = self.parents[variant], np.isnan(self.scores[variant])
        worth = self._worth(variant if parent is None else parent, 0)
        order = np.lexsort((-worth, np.isnan(self.scores[parent or 0]) & (parent is not None)))
        if parent is not None:
            kinds = strata(self.standings.cells[parent], self.aims[variant] if self.aims else ())
            turns = np.zeros(len(order))
            for kind, share in zip(kinds, OPENING_SHARES, strict=True):
                waiting = order[(kind & is_open)[order]]
                turns[waiting] = (np.arange(len(waiting)) + (kind & ~is_open).sum() + 0.5) / share
            order = np.argsort(turns, kind="stable")
        return [(variant, int(task)) for task in order[is_open[order]][:count]]

    def round(self, count: int, busy: Sequence[Cell] = ()) -> list[Cell]:
        """Up to `count` trials for the close contenders. The `busy` ones are running already."""
        chance = np.bincount(self._draws.argmax(axis=1), minlength=len(self.scores)) / DRAWS
        chance = np.clip(chance, 0.5 / DRAWS, 1 - 0.5 / DRAWS)
        urgency = (chance * (1 - chance)) ** CLOSENESS * (self.standings.doubt + 1e-9) ** DOUBT
        planned = np.zeros(self.scores.shape, dtype=bool)
        for cell in busy:
            planned[cell] = True
        free, cells = np.isnan(self.scores) & ~planned, list[Cell]()
        # One that is out of the running gets no trial just because the contenders have run every task.
        urgency *= (chance > 0.5 / DRAWS) | (np.arange(len(chance)) == self._runner_up)
        while len(cells) < count and (turns := urgency * free.any(axis=1) / (planned.sum(axis=1) + 0.5)).any():
            variant = int(turns.argmax())
            task = int((free[variant] * self._worth(variant, planned.sum(axis=0))).argmax())
            free[variant, task], planned[variant, task] = False, True
            cells.append((variant, task))
        return cells

    def _worth(self, variant: int, planned: np.ndarray | int) -> np.ndarray:
        """A task tells most if the outcome is open, and if others have run it, so that its difficulty is known."""
        known = self.standings.known[variant] + planned
        worth = self.standings.noise[variant] * self.prior.worth * (known / (known + 1)) ** SHARING
        return np.asarray(worth * self._tie_breaks + 1e-12)

    @cached_property
    def _runner_up(self) -> int:
        return int(np.argsort(self.penalties - self.standings.scores, kind="stable")[:2][-1])

    @cached_property
    def _tie_breaks(self) -> np.ndarray:
        return self.random.uniform(1, 1 + 1e-6, self.scores.shape[1:])

    @cached_property
    def _draws(self) -> np.ndarray:
        standings = self.standings
        root = np.linalg.cholesky(standings.covariance + 1e-12 * np.eye(len(self.scores)))
        return np.asarray(standings.scores - self.penalties + self.random.standard_normal((DRAWS, len(root))) @ root.T)
