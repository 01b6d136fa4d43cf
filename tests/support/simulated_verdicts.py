"""Verdicts on pairs of real systems, whose outcomes on the whole suite are known, through the product's own code."""

from dataclasses import dataclass

import numpy as np

from evo2.core.episode import Task
from evo2.core.records import SEED, Node, Verdict
from evo2.evaluate.comparison import Outcomes
from evo2.evaluate.outcome_table import OutcomeTable
from evo2.search.selection import Ranking
from evo2.search.verdict import VerdictRules, judge_winner
from evo2.search.weighted_sample import sample_by_dispute

BEFORE, AFTER = (Node(id=name, harness=name, commit="") for name in (SEED, "winner"))


@dataclass(frozen=True)
class Design:
    """How the test tasks are chosen and run. `used` tasks go to the search and select splits first."""

    test: int = 200
    used: int = 100
    known: int = 30
    """How many of those the seed harness has run, since racing spares it the rest."""
    systems: int = 0
    """How many other systems the outcome table holds. With none, the test tasks are drawn with equal chances."""
    stop_early: bool = True
    margin: float | None = None


def judge(before, after, tasks=None, **rules) -> Verdict:
    """Judge two harnesses' Outcomes, on the given task ids or on all. Every task is a group of its own."""
    sides = {SEED: before, AFTER.id: after}

    def run(nodes, part):
        def on_part(values):
            return values and {task.id: values[task.id] for task in part}

        return [Outcomes(*map(on_part, vars(sides[node.id]).values())) for node in nodes]

    test = [Task(name, "", name) for name in tasks or before.scores]
    return judge_winner(Ranking(BEFORE, [AFTER, BEFORE], {}), test, run, VerdictRules(**{"rng_seed": 0, **rules}))


def pairs_apart(table: OutcomeTable, low: float, high: float) -> np.ndarray:
    """Return the ordered pairs of different systems whose true gain lies from `low` to `high`."""
    means = table.scores.mean(axis=1)
    gains = np.round(means - means[:, None], 9)
    return np.argwhere((gains >= low) & (gains <= high) & ~np.eye(len(means), dtype=bool))


def simulate(table: OutcomeTable, pair, scores, design: Design, seed: int, costs=((), ())) -> Verdict:
    """Judge two rows of `scores`. The systems in `pair`, which they come from, are left out of the table."""
    random = np.random.default_rng([seed, 1])
    order = [table.tasks[place] for place in random.permutation(len(table.tasks))]
    before, after = (
        Outcomes(*(dict(zip(table.tasks, map(float, row), strict=False)) for row in rows))
        for rows in zip(scores, costs, strict=True)
    )
    used, pool, weights = order[: design.used], order[design.used :], None
    if design.systems:
        rows = [row for row in random.permutation(len(table.systems)) if row not in pair][: design.systems]
        others = OutcomeTable([table.systems[row] for row in rows], table.tasks, table.scores[rows])
        known = {task: before.scores[task] for task in used[: design.known]}
        weights = sample_by_dispute([Task(task, "", task) for task in pool], design.test, others, known, random)
    rules = {"rng_seed": seed, "weights": weights, "stop_early": design.stop_early, "margin": design.margin}
    return judge(before, after, list(weights or pool[: design.test]), **rules)
