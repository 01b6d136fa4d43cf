"""Whether a candidate is really worse than the live version, or only unlucky. docs/gate.md gives the error rates."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import comb, prod
from statistics import fmean

RISK = 0.1
"""The highest chance that a retest confirms a fall that is not there."""
STAKES = (0.2, 0.5, 0.9)
MAX_ROUNDS = 8
GIVE_UP = 0.5
"""Evidence below this speaks for no fall, and more runs are not worth their cost."""
REPEATABLE = 0.8
"""If this share of differences comes again, new runs are taken for copies of the first."""
EPSILON = 1e-9

Losses = Mapping[str, float]
"""For each task, the live version's result minus the candidate's, from -1 to 1."""
RunAgain = Callable[[Sequence[str], int], Losses]
"""Runs both on these tasks. Each round, counted from 0, has samples of its own."""


def is_real_fall(first: Losses, run_again: RunAgain, suite: Iterable[Losses], tolerance: float = 0) -> bool:
    """If the first run shows a fall, run both sides again on the tasks where they differ, until it is clear.

    The first run chooses the tasks, but is no evidence: the live version's results in it are often what selected that
    version, or that task. `suite` gives the first runs on the search and select tasks, and is read only if needed.
    """
    allowed = tolerance * len(first)
    if sum(first.values()) <= allowed + EPSILON:
        return False
    tasks, rounds = _differing(first), list[Losses]()
    for number in range(MAX_ROUNDS):
        rounds.append(run_again(tasks, number))
        evidence = _evidence([each[task] for each in rounds for task in tasks], allowed / len(tasks))
        if evidence < GIVE_UP or evidence >= 1 / RISK:
            break
    if evidence < 1 / RISK:
        return False
    is_copied = _repeats(first, rounds)
    return _sign_test(first) <= RISK or not (is_copied and any(_is_reshuffled(each, run_again) for each in suite))


def _differing(losses: Losses) -> list[str]:
    return [task for task, loss in losses.items() if abs(loss) > EPSILON]


def _evidence(losses: Sequence[float], margin: float) -> float:
    """The wealth from betting that each loss is over the margin: a test martingale, mixed over a few stakes.

    If the mean loss is not over the margin, it reaches 1 / RISK with a chance of at most RISK (Ville's inequality),
    even though it is looked at after every round.
    """
    return fmean(prod(1 + stake * (loss - margin) / (1 + margin) for loss in losses) for stake in STAKES)


def _repeats(first: Losses, rounds: Sequence[Losses]) -> bool:
    return fmean(abs(loss - first[task]) < EPSILON for each in rounds for task, loss in each.items()) >= REPEATABLE


def _is_reshuffled(first: Losses, run_again: RunAgain) -> bool:
    """Return whether the edit only trades some tasks for others, and does the same again in every run.

    Any new wording does so at temperature 0. More runs then prove nothing, and only the number of lost tasks can.
    """
    if not min(first.values()) < 0 < max(first.values()):
        return False
    again = run_again(_differing(first), 0)
    return _repeats(first, [again]) and any(again[task] < 0 and first[task] < 0 for task in again)


def _sign_test(losses: Losses) -> float:
    """Return the chance of so few wins, if a task that differs is as likely won as lost."""
    tasks = _differing(losses)
    wins = sum(losses[task] < 0 for task in tasks)
    return sum(comb(len(tasks), count) for count in range(wins + 1)) / (1 << len(tasks))
