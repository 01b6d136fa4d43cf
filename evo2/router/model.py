"""Learning which pair to use from a task's text, and finding out whether that helps."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_ridge import KernelRidge

from evo2.core.records import TaskCard
from evo2.core.text import digest

WORD = r"[^\W\d]\w+"
MAX_TEXT = 20_000
MAX_WORDS = 5000
FOLDS = 5
PENALTIES = (30.0, 10.0, 3.0, 1.0, 0.3)
"""Strongest first, as the simpler router wins a tie."""


def words(card: TaskCard) -> list[str]:
    """Split a task into features. sandbox/route.py reads a task in the same way."""
    facts = [f"{key}={value[:100]}" for key, value in card.facts.items()]
    return [*re.findall(WORD, card.instruction[:MAX_TEXT].lower()), *facts]


@dataclass(frozen=True)
class Router:
    """Each pair's worth on a task is its `means`, plus the task's TF-IDF vector times `weights`."""

    means: np.ndarray
    vectoriser: TfidfVectorizer | None = None
    """None where reading the task did not help, so that one pair takes all."""
    weights: np.ndarray | None = None

    def choose(self, cards: Sequence[TaskCard]) -> np.ndarray:
        if self.vectoriser is None:
            return np.full(len(cards), self.means.argmax())
        return np.asarray((self.vectoriser.transform(cards) @ self.weights + self.means).argmax(axis=1))


def learn(cards: Sequence[TaskCard], worth: np.ndarray) -> Router:
    """Fit a router to each task's (row's) `worth` for each pair. Cross-validation picks the penalty, or no routing."""
    means = worth.mean(axis=0)
    vectoriser = TfidfVectorizer(analyzer=words, sublinear_tf=True, min_df=2, max_features=MAX_WORDS)
    try:
        features = vectoriser.fit_transform(cards)
    except ValueError:  # no word is in two tasks
        return Router(means)
    kernel, totals = (features @ features.T).toarray(), np.zeros(len(PENALTIES))
    for train, held in _folds(cards):
        for place, penalty in enumerate(PENALTIES):
            expected = kernel[np.ix_(held, train)] @ _fit(kernel[np.ix_(train, train)], worth[train], penalty)
            totals[place] += worth[held, (expected + worth[train].mean(axis=0)).argmax(axis=1)].sum()
    if totals.max() / len(cards) <= means.max() + 1e-9:
        return Router(means)
    return Router(means, vectoriser, features.T @ _fit(kernel, worth, PENALTIES[int(totals.round(9).argmax())]))


def held_out_choices(cards: Sequence[TaskCard], worth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each task, the choice of a router that never saw its group, and the best single pair in that fold."""
    routed, single = np.zeros((2, len(cards)), dtype=int)
    for train, held in _folds(cards):
        router = learn([cards[at] for at in train], worth[train])
        routed[held], single[held] = router.choose([cards[at] for at in held]), router.means.argmax()
    return routed, single


def _fit(kernel: np.ndarray, worth: np.ndarray, penalty: float) -> np.ndarray:
    ridge = KernelRidge(alpha=penalty, kernel="precomputed").fit(kernel, worth - worth.mean(axis=0))
    return np.asarray(ridge.dual_coef_)


def _folds(cards: Sequence[TaskCard]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    order = {group: place for place, group in enumerate(sorted({card.group for card in cards}, key=digest))}
    folds = np.array([order[card.group] % FOLDS for card in cards])
    return ((np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(FOLDS))
