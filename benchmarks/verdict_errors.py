"""How often the verdict claims a gain or a saving, through the product's own code. docs/figures.md has the method.

python benchmarks/verdict_errors.py searches
python benchmarks/verdict_errors.py gains OUTCOMES.csv
python benchmarks/verdict_errors.py cost OUTCOMES.csv COSTS.csv
"""

import argparse
import csv
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from evo2.core.records import Verdict
from evo2.evaluate.outcome_table import OutcomeTable, read_outcomes
from support.simulated_searches import VARIANTS, claimed
from support.simulated_verdicts import Design, pairs_apart, simulate

SMALL_GAIN = (0.04, 0.08)
MARGIN = 0.05
COST_NOISE = 0.5
"""The standard deviation of the log of one run's cost on a task. It is assumed: each task has one recorded run."""
RUNAWAY_CHANCE = 0.02

Rows = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""Takes one row for the seed harness, and gives the winner's."""


def searches() -> None:
    """Whole searches on made-up scores."""
    rows = {
        "none; independent luck": (0, False, 1),
        "none; tasks in groups of 5 that share their luck": (0, False, 5),
        "all 30; independent luck": (VARIANTS, False, 1),
        "all 30; luck shared by replay": (VARIANTS, True, 1),
        "1 of 30; independent luck": (1, False, 1),
        "1 of 30; luck shared by replay": (1, True, 1),
    }
    sizes = (50, 100, 200, 500)
    print("| Variants that are 10 points better | " + " | ".join(f"{size} test tasks" for size in sizes) + " |")
    for name, (better, replay, group) in rows.items():
        shares = (claimed(size, better, replay=replay, group=group) for size in sizes)
        print(f"| {name} | " + " | ".join(f"{share:.1%}" for share in shares) + " |", flush=True)


def gains(table: OutcomeTable, count: int) -> None:
    """The power, false claims and coverage of each design, on pairs of real systems."""
    everyone, plain = len(table.systems) - 2, Design(stop_early=False)
    weighted = Design(systems=everyone)
    rows = [
        (SMALL_GAIN, plain, 5, 0),
        (SMALL_GAIN, weighted, 5, 0),
        (SMALL_GAIN, Design(systems=24), 2, 0),
        ((-0.004, 0), Design(), 1, 0),
        ((-0.004, 0), weighted, 1, 0),
        (SMALL_GAIN, weighted, 1, 20),
        ((0.15, 0.25), Design(), 1, 0),
        ((0.4, 0.6), Design(), 1, 0),
        ((0.4, 0.6), weighted, 1, 0),
    ]
    print("| True gain | Systems in the table | Shown | Covered | Bias | Tasks run | Times the first |")
    first = None
    for (low, high), design, times, swaps in rows:
        verdicts, truths = [], []
        for seed, pair in enumerate(_drawn(table, low, high, times * count)):
            scores = _swapped(table, pair[1], swaps) if swaps else table.scores[pair]
            verdicts.append(simulate(table, pair, scores, design, seed))
            truths.append(float(np.diff(scores.mean(axis=1))[0]))
        shown = np.array([verdict.shown for verdict in verdicts])
        first = shown if first is None else first
        bias = fmean(verdict.gain - truth for verdict, truth in zip(verdicts, truths, strict=True))
        name = f"0, by {swaps} swaps" if swaps else f"{100 * low:g} to {100 * high:g}"
        cells = [
            name,
            design.systems or "none",
            f"{shown.mean():.1%}",
            _covered(verdicts, truths),
            f"{100 * bias:+.1f}",
        ]
        cells += [
            round(fmean(each.tasks for each in verdicts)),
            _ratio(shown, first[: len(shown)]) if times > 1 else "",
        ]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def _swapped(table: OutcomeTable, system: int, swaps: int) -> np.ndarray:
    """The worst case for the sampling: an edit that fixes the most disputed tasks and breaks as many settled ones."""
    before, means = table.scores[system], table.scores.mean(axis=1)
    by_dispute = np.argsort(table.scores[np.abs(means - means[system]) <= 0.1].var(axis=0), kind="stable")
    after = before.copy()
    after[by_dispute[before[by_dispute] == 1][:swaps]], after[by_dispute[before[by_dispute] == 0][-swaps:]] = 0, 1
    return np.array([before, after])


def cost(table: OutcomeTable, tokens: np.ndarray, count: int) -> None:
    """How often "cheaper and within the margin" is claimed. It is false in all but the last two rows."""

    def lose(row: np.ndarray, random: np.random.Generator) -> np.ndarray:
        lost = random.permutation(np.flatnonzero(row))[: round(MARGIN * len(row))]
        return np.where(np.isin(np.arange(len(row)), lost), 0, row)

    def same(row: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return row

    def run_away(row: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return row * np.where(random.random(len(row)) < RUNAWAY_CHANCE, 10, 1)

    rows: list[tuple[str, tuple[float, float], Rows | None, Rows, float]] = [
        ("half the cost, another system 5 points worse", (-0.054, -MARGIN), None, same, 0.5),
        ("half the cost, the same outcomes less 5 points", (0.1, 1), lose, same, 0.5),
        ("the same cost and outcomes", (0.1, 1), same, same, 1),
        ("the same cost and outcomes, cheaper but for runaways", (0.1, 1), same, run_away, 1),
        ("half the cost, another system as good", (-0.004, 0.004), None, same, 0.5),
        ("half the cost, the same outcomes", (0.1, 1), same, same, 0.5),
    ]
    print("| The winner | Shown | Gain covered | Saving covered |")
    for name, (low, high), outcomes, spread, share in rows:
        verdicts, truths = [], []
        for seed, pair in enumerate(_drawn(table, low, high, count)):
            random, scores = np.random.default_rng([seed, 2]), table.scores[pair]
            if outcomes:  # the better of the pair has tasks to lose
                scores = np.array([scores[1], outcomes(scores[1], random)])
            before, after = tokens * random.lognormal(0, COST_NOISE, (2, len(tokens)))
            after = spread(after, random)
            costs = before, after * share * before.sum() / after.sum()
            verdicts.append(simulate(table, pair, scores, Design(margin=MARGIN), seed, costs))
            truths.append(float(np.diff(scores.mean(axis=1))[0]))
        shown = fmean(each.shown for each in verdicts)
        savings = fmean(each.cost.low <= 1 - share <= each.cost.high for each in verdicts)
        print(f"| {name} | {shown:.1%} | {_covered(verdicts, truths)} | {savings:.1%} |", flush=True)


def _drawn(table: OutcomeTable, low: float, high: float, count: int) -> Iterator[np.ndarray]:
    yield from np.random.default_rng(0).choice(pairs_apart(table, low, high), count)


def _covered(verdicts: list[Verdict], truths: list[float]) -> str:
    return f"{fmean(each.low <= truth <= each.high for each, truth in zip(verdicts, truths, strict=True)):.1%}"


def _ratio(shown: np.ndarray, first: np.ndarray) -> str:
    """Format how many times as often a gain is shown, with a bootstrap interval over the simulations."""
    places = np.random.default_rng(0).integers(len(shown), size=(1000, len(shown)))
    low, high = np.quantile(shown[places].mean(axis=1) / first[places].mean(axis=1), [0.025, 0.975])
    return f"{shown.mean() / first.mean():.2f} ({low:.2f} to {high:.2f})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=["searches", "gains", "cost"], nargs="?", default="searches")
    parser.add_argument("outcomes", type=Path, nargs="?", help="an outcome table with no gaps")
    parser.add_argument("costs", type=Path, nargs="?", help="each task's tokens, by instance_id")
    parser.add_argument("--count", type=int, default=400, help="simulations for a cell; a ratio gets more")
    arguments = parser.parse_args()
    if arguments.table == "searches":
        searches()
    elif not arguments.outcomes or (arguments.table == "cost" and not arguments.costs):
        parser.error("a file is missing")
    elif arguments.table == "gains":
        gains(read_outcomes(arguments.outcomes), arguments.count)
    else:
        outcome_table = read_outcomes(arguments.outcomes)
        with arguments.costs.open() as file:
            runs = list(csv.DictReader(file))
        used = {run["instance_id"]: int(run["input_tokens"]) + int(run["output_tokens"]) for run in runs}
        cost(outcome_table, np.array([used[task] for task in outcome_table.tasks]), arguments.count)
