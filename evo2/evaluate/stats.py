"""A paired gain with its interval and p-value. docs/verdict.md gives the method and how often it errs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evo2.core.records import Interval

RESAMPLES = 9999
ALPHA = 0.05
FEWEST_GROUPS = 6
"""With fewer, even a win on every one has a p-value over 0.05."""


@dataclass(frozen=True)
class PairedGain:
    gain: float
    low: float
    high: float
    p: float


def paired_gain(
    before: Mapping[str, float],
    after: Mapping[str, float],
    groups: Mapping[str, str],
    seed: int,
    weights: Mapping[str, float] | None = None,
    alpha: float = ALPHA,
) -> PairedGain:
    """Compare two sets of scores on the same tasks. Tasks of a group are correlated, so each group counts once.

    `weights` say how much of the suite each task stands for. The interval's level is 1 - `alpha`.
    """
    differences = _differences(before, after)
    sums, sizes = _by_group(groups, weights, differences, dict.fromkeys(before, 1))
    largest = max(map(abs, differences.values())) or 1.0
    if not weights:
        return _paired_ratio(sums, sizes, largest, seed, alpha)
    # Changes in the groups that are seldom drawn can all be missed. By the rule of three, they may come to this much.
    unseen = -math.log(alpha) * largest * _heaviest(weights, before) / len(sums)
    found = _paired_ratio(sums, sizes, 0, seed, alpha)
    low, high = min(found.low, found.gain - unseen), max(found.high, found.gain + unseen)
    return replace(found, low=max(-1.0, low), high=min(1.0, high))


def paired_saving(
    before: Mapping[str, float],
    after: Mapping[str, float],
    groups: Mapping[str, str],
    seed: int,
    weights: Mapping[str, float] | None = None,
) -> PairedGain:
    """Compare two sets of costs on the same tasks. The gain is the share of the total `before` that is saved."""
    mean = float(np.mean(list(before.values())))
    # As shares of the mean, costs of any size are told apart from rounding error.
    saved = {task: difference / mean for task, difference in _differences(after, before).items()}
    sums, sizes = _by_group(groups, weights, saved, {task: cost / mean for task, cost in before.items()})
    found = _paired_ratio(sums, sizes, max(map(abs, saved.values())), seed, ALPHA)
    return replace(found, high=min(1.0, found.high))


def non_inferiority(
    before: Mapping[str, float],
    after: Mapping[str, float],
    groups: Mapping[str, str],
    seed: int,
    margin: float,
    weights: Mapping[str, float] | None = None,
) -> tuple[float, float]:
    """Return the low end of the gain's 95% interval, and a two-sided p-value for a loss of `margin` or more.

    One imagined group that is wholly lost stands for the losses that the sample may have missed. No imagined win
    offsets it, so equal scores on a few tasks prove little. If tasks can only be lost, the bound is Clopper-Pearson.
    """
    sums, sizes = _by_group(groups, weights, _differences(before, after), dict.fromkeys(before, 1))
    lost = sizes.mean() * (_heaviest(weights, before) if weights else 1)
    draws = _bootstrap(np.append(sums, -lost), np.append(sizes, lost), np.random.default_rng(seed))
    p = 2 * (1 + int((draws <= -margin).sum())) / (1 + RESAMPLES)
    return min(float(np.quantile(draws, ALPHA / 2)), float(sums.sum() / sizes.sum())), min(1.0, p)


def groups_for_margin(margin: float) -> int:
    """Return the fewest groups on which equal scores show that the loss is under `margin`."""
    return math.ceil(math.log(ALPHA / 2) / math.log1p(-margin))


def mean_interval(
    sums: Sequence[Sequence[float]], sizes: Sequence[int], seed: int, ends: tuple[float, float] | None = None
) -> Interval:
    """A Bayesian bootstrap over rows and columns at once. A cell of `sums` adds up its column's `sizes` values.

    Half an imagined row at each of the `ends` keeps a share of none or all from looking certain.
    """
    table, counts, random = np.array(sums, dtype=float), np.array(sizes), np.random.default_rng(seed)
    mean, shapes = float(table.sum(axis=1).mean() / counts.sum()), np.ones(len(table))
    if ends:
        table, shapes = np.vstack([table, np.outer(ends, counts)]), np.append(shapes, [0.5, 0.5])
    rows, columns = random.dirichlet(shapes, RESAMPLES), random.dirichlet(np.ones(len(counts)), RESAMPLES)
    low, high = np.quantile(((rows @ table) * columns).sum(axis=1) / (columns @ counts), [0.025, 0.975])
    return Interval(mean=mean, low=min(float(low), mean), high=max(float(high), mean))


def across_seeds(
    means: Sequence[float],
    suites: Sequence[Sequence[tuple[str, float]]],
    ends: tuple[float, float],
    comparisons: int = 1,
) -> Interval:
    """Return the mean over random seeds, with an interval that covers both their luck and the choice of tasks.

    It spans Student's interval over the `means` and a Bayesian bootstrap over groups. Each of the `suites` lists the
    values behind the means, with their groups. No value lies outside the `ends`. The level is 95% for
    that many `comparisons` together, by Bonferroni's correction.
    """
    from scipy import stats

    mean, tail = float(np.mean(means)), 0.025 / comparisons
    half = float(stats.t.ppf(1 - tail, len(means) - 1) * stats.sem(means)) if len(means) > 1 else 0
    bounds, random, draws = [mean - half, mean + half], np.random.default_rng(0), []
    for values in suites:
        groups = defaultdict(list)
        for group, value in values:
            groups[group].append(value)
        sums, sizes = (np.array([measure(each) for each in groups.values()]) for measure in (sum, len))
        # Half an imagined group at each end, as in `mean_interval`.
        weights = random.standard_gamma([*np.ones(len(groups)), 0.5, 0.5], size=(RESAMPLES, len(groups) + 2))
        draws.append(weights @ [*sums, *np.multiply(ends, sizes.mean())] / (weights @ [*sizes, *[sizes.mean()] * 2]))
    bounds += list(np.quantile(np.mean(draws, axis=0), [tail, 1 - tail])) if draws else []
    return Interval(mean=mean, low=max(ends[0], min(bounds)), high=min(ends[1], max(bounds)))


def _differences(before: Mapping[str, float], after: Mapping[str, float]) -> dict[str, float]:
    if not before or before.keys() != after.keys():
        raise ValueError("a paired comparison needs the same tasks on both sides")
    return {task: after[task] - before[task] for task in before}


def _heaviest(weights: Mapping[str, float], tasks: Iterable[str]) -> float:
    """Return the largest weight of these tasks, as a multiple of their mean weight."""
    own = [weights[task] for task in tasks]
    return max(own) * len(own) / sum(own)


def _by_group(
    groups: Mapping[str, str], weights: Mapping[str, float] | None, *columns: Mapping[str, float]
) -> list[np.ndarray]:
    """Return each column's weighted sum for each group. The weights are scaled to a mean of 1."""
    tasks, places = sorted(columns[0]), dict[str, int]()
    rows = [places.setdefault(groups[task], len(places)) for task in tasks]
    factors = np.array([weights[task] if weights else 1 for task in tasks])
    return [np.bincount(rows, factors / factors.mean() * [column[task] for task in tasks]) for column in columns]


def _paired_ratio(sums: np.ndarray, sizes: np.ndarray, largest: float, seed: int, alpha: float) -> PairedGain:
    """One imagined win and one loss, of the `largest` size, keep the interval from being too narrow when few differ."""
    random, gain = np.random.default_rng(seed), float(sums.sum() / sizes.sum())
    draws = _bootstrap(np.append(sums, [largest, -largest]), np.append(sizes, [1, 1]), random)
    low, high = map(float, np.quantile(draws, [alpha / 2, 1 - alpha / 2]))
    return PairedGain(gain, min(low, gain), max(high, gain), _sign_flip_p(sums[np.abs(sums) > 1e-12], random))


def _bootstrap(sums: np.ndarray, sizes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw the ratio of the totals by a Bayesian bootstrap over groups."""
    # Alike groups are drawn as one, with a weight that is the sum of theirs.
    kinds, counts = np.unique(np.column_stack([sums, sizes]), axis=0, return_counts=True)
    weights = random.standard_gamma(counts, size=(RESAMPLES, len(counts)))
    return np.asarray((weights @ kinds[:, 0]) / (weights @ kinds[:, 1]))


def _sign_flip_p(sums: np.ndarray, random: np.random.Generator) -> float:
    """Return a two-sided p-value. If the harnesses are alike, each group's difference could have either sign."""
    from scipy import stats

    if len(sums) < 2:
        return 1.0
    if np.allclose(np.abs(sums), abs(sums[0])):
        return float(stats.binomtest(int((sums > 0).sum()), len(sums)).pvalue)
    test = stats.permutation_test((sums,), np.sum, permutation_type="samples", n_resamples=RESAMPLES, rng=random)
    return float(test.pvalue)
