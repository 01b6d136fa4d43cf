"""A paired gain with its interval and p-value. docs/verdict.md gives the method and how often it errs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evo2.core.records import Interval

RESAMPLES = 9999


@dataclass(frozen=True)
class PairedGain:
    gain: float
    low: float
    high: float
    p: float


def paired_gain(
    before: Mapping[str, float], after: Mapping[str, float], groups: Mapping[str, str], seed: int
) -> PairedGain:
    """Compare two sets of scores on the same tasks. Tasks of a group are correlated, so each group counts once."""
    if not before or before.keys() != after.keys():
        raise ValueError("a paired comparison needs the same tasks on both sides")
    differences = defaultdict(list)
    for task in sorted(before):
        differences[groups[task]].append(after[task] - before[task])
    sums = np.array([sum(values) for values in differences.values()])
    sizes = np.array([len(values) for values in differences.values()])
    random = np.random.default_rng(seed)
    gain = float(sums.sum() / sizes.sum())
    largest = max(abs(value) for values in differences.values() for value in values)
    low, high = _interval(sums, sizes, largest or 1.0, random)
    return PairedGain(gain, min(low, gain), max(high, gain), _sign_flip_p(sums[np.abs(sums) > 1e-12], random))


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


def _interval(sums: np.ndarray, sizes: np.ndarray, largest: float, random: np.random.Generator) -> tuple[float, float]:
    """A Bayesian bootstrap over groups. One imagined win and one loss keep it from being too narrow when few differ."""
    sums, sizes = np.append(sums, [largest, -largest]), np.append(sizes, [1, 1])
    # Alike groups are drawn as one, with a weight that is the sum of theirs.
    kinds, counts = np.unique(np.column_stack([sums, sizes]), axis=0, return_counts=True)
    weights = random.standard_gamma(counts, size=(RESAMPLES, len(counts)))
    low, high = np.quantile((weights @ kinds[:, 0]) / (weights @ kinds[:, 1]), [0.025, 0.975])
    return float(low), float(high)


def _sign_flip_p(sums: np.ndarray, random: np.random.Generator) -> float:
    """Return a two-sided p-value. If the harnesses are alike, each group's difference could have either sign."""
    from scipy import stats

    if len(sums) < 2:
        return 1.0
    if np.allclose(np.abs(sums), abs(sums[0])):
        return float(stats.binomtest(int((sums > 0).sum()), len(sums)).pvalue)
    test = stats.permutation_test((sums,), np.sum, permutation_type="samples", n_resamples=RESAMPLES, rng=random)
    return float(test.pvalue)
