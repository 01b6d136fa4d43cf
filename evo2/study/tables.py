"""A study's tables: which harness is tested on which suite, and the intervals of the scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from statistics import fmean

from evo2.config.search import SCALING
from evo2.core.records import Interval, Record, Usage
from evo2.evaluate.stats import across_seeds
from evo2.study.design import SEED_ROW, Arm
from evo2.study.runner import HeldOutScores, StudyRunner


class StudyCell(Record):
    score: Interval
    versus_first: Interval | None
    """The paired difference from the table's first row. All such intervals of a table hold together at 95%."""
    tokens_per_task: float | None


class StudyRow(Record):
    name: str
    cells: dict[str, StudyCell]
    tokens: float
    usd: float | None
    """The mean bill of one search. None if a model has no known price."""


class StudyTable(Record):
    name: str
    title: str
    rows: list[StudyRow]


class StudyResult(Record):
    """What `run_study` found over its random `seeds`. The folder `out` has the `tables` as Markdown, CSV and LaTeX."""

    out: str
    seeds: list[int]
    tables: list[StudyTable]
    usage: Usage
    """The bill of all its runs. The borrowed part was billed to a search, and not paid again."""
    warnings: list[str]


@dataclass(frozen=True)
class Column:
    name: str
    source: str
    target: str
    executor: str = ""


def make_tables(runner: StudyRunner) -> Iterator[StudyTable]:
    file, arms = runner.study.file, runner.study.arms
    kinds = ("method", "ablation", "evolver")
    methods, ablations, evolvers = ([arm for arm in arms if arm.kind == kind] for kind in kinds)
    same_suite = [Column(suite, suite, suite) for suite in file.suites]
    other_suite = [Column(f"{a} → {b}", a, b) for a, b in permutations(file.suites, 2) if file.transfer]
    swapped = [Column(f"{suite} with {name}", suite, suite, name) for name in file.executors for suite in file.suites]
    searchers = [arm for arm in methods if arm.name not in SCALING]
    ablated = [arm for arm in methods if arm.name == "evo2"] + ablations if ablations else []
    for name, title, rows, columns in (
        ("main", "Test score at equal budget", methods, same_suite),
        ("transfer", "Evolved on one suite, tested on another", searchers, other_suite),
        ("executors", "Evolved for one executor, tested with another", searchers, swapped),
        ("ablations", "Ablations", ablated, same_suite),
    ):
        if rows and columns:
            yield StudyTable(name=name, title=title, rows=list(_rows(runner, rows, columns)))
    if evolvers:
        title = "Evolvers, by Evo-Bench's protocol"
        yield StudyTable(name="evolvers", title=title, rows=list(_evolver_rows(runner, evolvers)))


def _tests(runner: StudyRunner, arm: Arm, column: Column, *, of_seed: bool = False) -> list[HeldOutScores]:
    searches = {seed: runner.searches[column.source, arm.name, seed] for seed in runner.study.seeds}
    harnesses = {seed: each.seed if of_seed else each.winner for seed, each in searches.items()}
    return [runner.test(harness, column.target, seed, column.executor) for seed, harness in harnesses.items()]


def _rows(runner: StudyRunner, arms: Sequence[Arm], columns: Sequence[Column]) -> Iterator[StudyRow]:
    for arm in [*arms, None]:
        cells = {}
        for column in columns:
            tests = _tests(runner, arm or arms[0], column, of_seed=not arm)
            firsts = None if arm == arms[0] else [_tests(runner, arms[0], column)]
            cells[column.name] = _cell([tests], firsts, len(arms) * len(columns))
        yield _row(runner, arm, cells)


def _evolver_rows(runner: StudyRunner, arms: Sequence[Arm]) -> Iterator[StudyRow]:
    suites, seeds = list(runner.study.file.suites), runner.study.seeds
    comparisons = 2 * len(arms)

    def tests(arm: Arm | None) -> list[list[HeldOutScores]]:
        return [_tests(runner, arm or arms[0], Column("", suite, suite), of_seed=not arm) for suite in suites]

    def anytime(arm: Arm | None) -> list[float]:
        results = ([runner.searches[suite, (arm or arms[0]).name, seed].result for suite in suites] for seed in seeds)
        return [fmean((each.anytime if arm else each.nodes[0].score) or 0 for each in seed) for seed in results]

    for arm in [*arms, None]:
        is_first = arm == arms[0]
        gaps = [own - first for own, first in zip(anytime(arm), anytime(arms[0]), strict=True)]
        versus = None if is_first else across_seeds(gaps, [], (-1, 1), comparisons)
        during = StudyCell(score=across_seeds(anytime(arm), [], (0, 1)), versus_first=versus, tokens_per_task=None)
        overall = _cell(tests(arm), None if is_first else tests(arms[0]), comparisons)
        yield _row(runner, arm, {"overall": overall, "anytime": during})


def _cell(suites: list[list[HeldOutScores]], firsts: list[list[HeldOutScores]] | None, comparisons: int) -> StudyCell:
    """Average one test for each suite and random seed, with equal weights. The table has `comparisons` differences."""

    def grouped(test: HeldOutScores, other: HeldOutScores | None) -> list[tuple[str, float]]:
        return [(test.groups[task], own - (other.scores[task] if other else 0)) for task, own in test.scores.items()]

    def estimate(others: list[list[HeldOutScores]] | None) -> Interval:
        values = [
            [grouped(test, others[suite][seed] if others else None) for seed, test in enumerate(tests)]
            for suite, tests in enumerate(suites)
        ]
        means = [fmean(fmean(value for _, value in each) for each in seed) for seed in zip(*values, strict=True)]
        pooled = [[pair for each in suite for pair in each] for suite in values]
        return across_seeds(means, pooled, (-1, 1), comparisons) if others else across_seeds(means, pooled, (0, 1))

    tokens = fmean(test.tokens_per_task for tests in suites for test in tests)
    return StudyCell(score=estimate(None), versus_first=estimate(firsts) if firsts else None, tokens_per_task=tokens)


def _row(runner: StudyRunner, arm: Arm | None, cells: dict[str, StudyCell]) -> StudyRow:
    if not arm:
        return StudyRow(name=SEED_ROW, cells=cells, tokens=0, usd=0)
    searches = [each for (_, name, _), each in runner.searches.items() if name == arm.name]
    usd = fmean(each.result.usage.usd for each in searches) if all(each.is_priced for each in searches) else None
    return StudyRow(name=arm.name, cells=cells, tokens=fmean(each.result.usage.tokens for each in searches), usd=usd)


def caveats(runner: StudyRunner) -> Iterator[str]:
    if len(runner.study.seeds) < 2:
        yield "with one random seed, the intervals cover the choice of tasks and not the luck of a search"
    found: dict[str, list[str]] = defaultdict(list)
    for (suite, arm, seed), each in runner.searches.items():
        result, usage, caps = each.result, each.result.usage, each.campaign.budget
        spent = [(usage.tokens, caps.tokens), (usage.usd, caps.usd), (usage.seconds / 3600, caps.hours)]
        share, is_control = max(a / b for a, b in spent if b), result.method in SCALING
        tried_once, ran_out = len(result.nodes) < 2, result.stopped == "iterations"
        problems = {
            "the budget paid for no second try, so the row shows the seed harness": is_control and tried_once,
            "the control spent under half of the budget": is_control and not tried_once and share < 0.5,
            "the budget ended before a verdict, so the leader was tested outside it": not result.verdict.winner,
            "the iterations ended with over a quarter of the budget left": ran_out and not is_control and share < 0.75,
        }
        for problem in [*(problem for problem, holds in problems.items() if holds), *result.warnings]:
            found[problem].append(f"{arm} on {suite}, seed {seed}")
    for problem, where in found.items():
        yield f"{problem} ({where[0]}{f', and {len(where) - 1} more' * (len(where) > 1)})"
