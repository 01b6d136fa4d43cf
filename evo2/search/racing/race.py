"""Which trials to run next: those that may change the leader, at the least cost in tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evo2.search.racing.difficulty import DifficultyPrior
from evo2.search.racing.rasch import EFFECT_SPREADS, MEAN_EFFECT, RaschModel, fit_rasch, search_scores
from evo2.search.selection import gaps_in_score

CURIOSITY = 0.5
"""What a task that nobody has run counts as known. Its first trial decides little, but it serves all later ones."""
AIMED = 0.5
"""The share of a new variant's first tasks that are failures which its edit aims at."""
REPLAYS = 0.3
"""A variant that repeats this share of its parent's tokens is taken to share its luck."""
LEAST_PAID = 0.02
"""A trial that is wholly replayed still takes a sandbox, and counts as this share of a paid one."""
CHALLENGERS = 6
LEAST_RATE = 0.2
"""A round is not filled up with trials that promise less than this share of its best."""

Cell = tuple[int, int]
"""A variant's row and a task's column."""


@dataclass(frozen=True)
class Entrant:
    """What a race knows of a variant, apart from its trials."""

    parent: int | None = None
    aims: Sequence[int] = ()
    """The tasks that its edit is meant to fix."""
    repeated: float = 0.0
    """The share of its parent's tokens that it repeats, where both ran."""
    paid: float = 1.0
    """The share of its own tokens that are new there."""


@dataclass(frozen=True)
class Race:
    """The state of a race. It runs nothing: make a new one when outcomes come in."""

    scores: np.ndarray
    """A row for each variant and a column for each task. NaN where it has not run."""
    entrants: Sequence[Entrant]
    prior: DifficultyPrior
    costs: np.ndarray
    """The tokens that a trial of each task takes."""
    objective: Callable[[np.ndarray], np.ndarray] = np.asarray
    """Turns the variants' expected scores into their values."""

    @cached_property
    def model(self) -> RaschModel:
        return fit_rasch(self.scores, [each.parent for each in self.entrants], self.prior, self._replays)

    @cached_property
    def search_scores(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each variant's mean over all the tasks, and the two ends of its interval."""
        return search_scores(self.model, self.scores, [each.parent for each in self.entrants], self._replays)

    @cached_property
    def leader(self) -> int:
        return int(np.argmax(self._values))

    @property
    def risk(self) -> float:
        """The score that we expect to lose by settling for the leader now, to its closest challenger."""
        return float(self.model.slopes[self.leader] * _expected_gain(self._gaps, self._spreads).max())

    def first_trials(self, variant: int, count: int) -> list[Cell]:
        """Choose a new variant's first tasks: some that it aims at, and those that tell most for their cost.

        Tasks that its parent has run come first, since there the two can be compared, and calls may replay.
        """
        entrant, is_open = self.entrants[variant], np.isnan(self.scores[variant])
        order = np.lexsort((-self._information(variant) / self.costs, np.isnan(self.scores[entrant.parent or 0])))
        order = order[is_open[order]].tolist()
        aimed = [task for task in order if task in entrant.aims]
        if len(aimed) > count:
            # The tasks that tell most are those that earlier edits fixed, and this one may fix others.
            is_unsolved = np.nansum(self.scores, axis=0) == 0
            aimed = list(dict.fromkeys([*[task for task in aimed if is_unsolved[task]][: -(-count // 4)], *aimed]))
        aimed = aimed[: int(np.ceil(AIMED * count))]
        return [(variant, task) for task in list(dict.fromkeys(aimed + order))[:count]]

    def free_trials(self, variant: int) -> list[Cell]:
        """Return the trials that should cost nothing, since the variant has so far made only its parent's calls."""
        return [
            (variant, task)
            for task in np.flatnonzero(np.isnan(self.scores[variant]) & (self._paid(variant) == 0)).tolist()
        ]

    def next_trials(self, count: int, busy: Sequence[Cell] = (), bar: float = 0) -> list[Cell]:
        """Choose up to `count` trials that promise a gain per token above the `bar`. The `busy` ones are running."""
        free = np.isnan(self.scores)
        for cell in busy:
            free[cell] = False
        promise = _expected_gain(self._gaps, self._spreads)
        challengers = [row for row in np.argsort(-promise, kind="stable")[:CHALLENGERS].tolist() if row != self.leader]
        plans = [self._plan(row, free[row], [row]) for row in challengers]
        plans += [self._plan(self.leader, free[self.leader], challengers)] if challengers else []
        bar = max([bar, *(LEAST_RATE * rate for rate, _ in plans)])
        turns = [
            (-rate / (turn + 1) ** 0.5, cell) for rate, cells in plans if rate > bar for turn, cell in enumerate(cells)
        ]
        cells: dict[Cell, None] = {}
        for _, (row, task) in sorted(turns):
            if len(cells) < count:
                # A parent whose calls the variant replays costs little more, and the two then differ only by the edit.
                rows = [self.entrants[row].parent or 0, row] if self._replays[row] else [row]
                cells |= {(each, task): None for each in rows if free[each, task]}
        return list(cells)

    def _plan(self, row: int, free: np.ndarray, challengers: Sequence[int]) -> tuple[float, list[Cell]]:
        """Return the highest expected gain per token that more trials of one variant offer, and those trials."""
        if not free.any():
            return 0, []
        covariance, leader = self.model.covariance, self.leader
        tasks, information, costs = _best_first(
            self._information(row), self.costs * (self._paid(row) + LEAST_PAID), free
        )
        # The trials measure the variant against all who ran those tasks, or against the parent that it replays.
        measured = covariance[row].copy()
        variance = measured[row]
        if self._replays[row]:
            measured -= covariance[parent := self.entrants[row].parent]
            variance = measured[row] - measured[parent]
        moves = np.abs(measured[challengers] - measured[leader])[:, None] / np.sqrt(variance + 1 / information)
        rates = _expected_gain(self._gaps[challengers, None], moves).max(axis=0) / costs
        return float(rates.max()), [(row, task) for task in tasks[: rates.argmax() + 1].tolist()]

    def new_edit_rate(self, edit_tokens: float) -> float:
        """Return the gain per token to expect from one more edit of the leader, which takes `edit_tokens` to write."""
        anywhere, variance = np.ones(len(self.costs), dtype=bool), EFFECT_SPREADS[0] ** 2
        _, information, costs = _best_first(self._unpaired_information(self.leader), self.costs, anywhere)
        moves = variance / np.sqrt(variance + 1 / information)
        return float((_expected_gain(np.array(-MEAN_EFFECT), moves) / (costs + edit_tokens)).max())

    def _information(self, row: int) -> np.ndarray:
        """Return what a trial of each task would add to the precision of a variant's ability."""
        if not self._replays[row]:
            return self._unpaired_information(row)
        noise = self.model.noise[row]
        differences = np.abs(self.scores[row] - self.scores[self.entrants[row].parent])
        common = ~np.isnan(differences)
        by_chance = 2 * noise[common].sum()
        return np.asarray(noise * self.prior.task_weights * (by_chance + 1) / (differences[common].sum() + 1) / 2)

    def _unpaired_information(self, row: int) -> np.ndarray:
        """A task tells most if its outcome is uncertain and its difficulty is well known."""
        known = self.model.known[row] + CURIOSITY
        return np.asarray(self.model.noise[row] * self.prior.task_weights * known / (known + 1) + 1e-12)

    def _paid(self, row: int) -> np.ndarray:
        """Return the share of each task's cost that a trial would be billed, with any of its parent's that it needs."""
        entrant = self.entrants[row]
        if entrant.parent is None or not self._replays[row]:
            return np.ones(len(self.costs))
        return np.asarray(entrant.paid + np.isnan(self.scores[entrant.parent]) * self._paid(entrant.parent))

    @cached_property
    def _values(self) -> np.ndarray:
        return self.objective(self.model.expected)

    @cached_property
    def _replays(self) -> list[bool]:
        return [each.parent is not None and each.repeated >= REPLAYS for each in self.entrants]

    @cached_property
    def _gaps(self) -> np.ndarray:
        """How far each variant's value is behind the leader's, in logits."""
        gaps = gaps_in_score(self.objective, self.model.expected, self._values, self.leader)
        return np.asarray(gaps / self.model.slopes[self.leader])

    @cached_property
    def _spreads(self) -> np.ndarray:
        covariance, leader = self.model.covariance, self.leader
        return np.asarray(np.sqrt(np.abs(np.diag(covariance) + covariance[leader, leader] - 2 * covariance[leader])))


def _best_first(information: np.ndarray, costs: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, ...]:
    """Order the free tasks by information per token. Return them, and the running totals of both."""
    order = np.argsort(-information / costs, kind="stable")
    order = order[free[order]]
    return order, information[order].cumsum(), costs[order].cumsum()


def _expected_gain(gaps: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Return the mean of max(0, x), where x has these spreads around minus the gaps. It is taken to be logistic."""
    scales = 0.576 * spreads + 1e-12
    return np.asarray(scales * np.log1p(np.exp(-gaps / scales)))
