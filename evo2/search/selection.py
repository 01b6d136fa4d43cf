"""From scores to a leader, the finalists and one winner. It runs nothing, so bundles are checked by it too."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from evo2.core.episode import Task
from evo2.core.records import SEED, Node
from evo2.search.objective import Objective

FIRST_ROUND = 4
"""The select tasks of a race's first round. Each later round doubles the total."""
FLATTERY = 0.02
"""So much of a lead on the search tasks is put down to luck, since the best of many is picked there."""
DOUBT = 0.1
OWN_DOUBT = 0.02**2
"""The variance of a lead on the search tasks, which the evolver has seen: this much of the lead, and a little more."""
TASK_VARIANCE = 0.1
"""The variance of one outcome among harnesses of the same ability, until the select tasks have shown it."""
PRIOR_TASKS = 4
"""That variance counts for as much as this many tasks."""
DROP_Z = 1.64
PROBE = 0.05
"""The loss of score over which the objective's slope is measured."""

ScoreOnSplit = Callable[[str, Sequence[Node], Sequence[Task]], Sequence[Mapping[str, float]]]
"""Takes the split's name, nodes and tasks. Gives each node's score on each task."""


@dataclass(frozen=True)
class Ranking:
    """The outcome of the select tasks."""

    seed: Node
    best_first: Sequence[Node]
    scores: dict[str, float]
    """Each one's mean on the select tasks that it ran."""


def standing(node: Node) -> Node:
    """Return a variant with the score by which it is ranked: what a race expects of it, or else its search score."""
    return node if node.expected is None else node.model_copy(update={"score": node.expected})


def _discounted(node: Node, seed: Node) -> Node:
    """Return a variant's standing, without the part of its lead over the seed harness that is `FLATTERY`."""
    if node.expected is None or seed.expected is None or seed.id != SEED:
        return standing(node)
    return node.model_copy(update={"score": node.expected - min(FLATTERY, max(0, node.expected - seed.expected))})


def finalists(nodes: Sequence[Node], count: int, objective: Objective) -> list[Node]:
    """Return the best variants that have beaten the seed harness, `nodes[0]`. Ties among them go to the cheaper."""
    seed, is_race = nodes[0], nodes[0].expected is not None
    scored = (node for node in nodes[1:] if (node.expected if is_race else node.score) is not None)
    scored = (node for node in scored if not node.rejected)
    objective = objective.relative_to(lambda: standing(seed)) if seed.id == SEED else objective
    values = [
        (round(objective.value(_discounted(node, seed)) - objective.value(standing(seed)), 9), node) for node in scored
    ]
    values.sort(key=lambda each: (-each[0], each[1].tokens_per_task or 0))
    return [node for lead, node in values[:count] if lead > 0]


def leader(nodes: Sequence[Node], objective: Objective) -> Node:
    """Return the variant that looks best on the search tasks, or `nodes[0]` if none has beaten it."""
    return next(iter(finalists(nodes, 1, objective)), nodes[0])


def gaps_in_score(
    objective: Callable[[np.ndarray], np.ndarray], scores: np.ndarray, values: np.ndarray, leader: int
) -> np.ndarray:
    """Return about how much score the leader would have to lose, for its value to fall to each of the `values`.

    Under the cost objective that is much less than its lead in value, since a few points cost it the whole saving.
    """
    lowered = scores - PROBE * (np.arange(len(scores)) == leader)
    steepness = round((values[leader] - objective(lowered)[leader]) / PROBE, 6)
    return np.asarray((values[leader] - values) / max(1, steepness))


def rank_finalists(
    seed: Node,
    entrants: Sequence[Node],
    tasks: Sequence[Task],
    score: ScoreOnSplit,
    objective: Objective,
    raced: int | None = None,
) -> Ranking:
    """Rank them and the seed harness by the select `tasks`, and ties by search score. Controls are not ranked.

    Each runs every task, unless they race on at most the first `raced`.
    """
    if any(node.origin == "control" for node in entrants):
        return Ranking(seed, entrants, {})
    nodes, means = [seed, *entrants], {}
    if entrants and raced is not None:
        return _race(nodes, tasks[:raced], score, objective)
    if entrants and tasks:
        means = {node.id: fmean(each.values()) for node, each in zip(nodes, score("select", nodes, tasks), strict=True)}
    on_search = _values(nodes, [standing(node).score or 0 for node in nodes], objective)
    on_select = _values(nodes, list(means.values()), objective).round(9) if means else on_search
    return Ranking(seed, [nodes[row] for row in np.lexsort((-on_search, -on_select))], means)


def _race(nodes: Sequence[Node], tasks: Sequence[Task], score: ScoreOnSplit, objective: Objective) -> Ranking:
    """Start from what the search expects of each, correct that by rounds of tasks, and drop those clearly behind."""
    before = np.array([_discounted(node, nodes[0]).score or 0 for node in nodes])
    # A lead that earns nothing, as under the cost objective, is dropped, since doubting it could only harm a variant.
    level = np.minimum(before, before[0])
    earns = _values(nodes, before.tolist(), objective) > _values(nodes, level.tolist(), objective)
    before = np.where(earns, before, level)
    leads = np.abs(before - before[0])
    doubt = DOUBT * np.minimum.outer(leads, leads) + OWN_DOUBT * np.eye(len(nodes))
    rounds, alive, done = list[tuple[list[int], np.ndarray]](), list(range(len(nodes))), 0
    outcomes, dropped = {node.id: list[float]() for node in nodes}, list[int]()
    values = _values(nodes, before.tolist(), objective)
    while len(alive) > 1 and (batch := tasks[done : max(FIRST_ROUND, 2 * done)]):
        found = score("select", [nodes[row] for row in alive], batch)
        rounds.append((alive, np.array([[each[task.id] for task in batch] for each in found])))
        for row, each in zip(alive, found, strict=True):
            outcomes[nodes[row].id] += each.values()
        means, covariance = _posterior(before, doubt, rounds)
        values, done = _values(nodes, means.tolist(), objective), done + len(batch)
        best = max(alive, key=values.__getitem__)
        spreads = np.sqrt(np.abs(np.diag(covariance) + covariance[best, best] - 2 * covariance[best]))
        gaps = gaps_in_score(lambda scores: _values(nodes, scores.tolist(), objective), means, values, best)
        out = [row for row in alive if gaps[row] > DROP_Z * spreads[row]]
        alive, dropped = [row for row in alive if row not in out], dropped + out
    order = [row for rows in (alive, dropped) for row in sorted(rows, key=lambda row: -round(values[row], 9))]
    return Ranking(
        nodes[0], [nodes[row] for row in order], {name: fmean(each) for name, each in outcomes.items() if each}
    )


def _posterior(
    before: np.ndarray, doubt: np.ndarray, rounds: Sequence[tuple[list[int], np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and covariance of the scores, after each round's outcomes of the rows that ran it.

    Only differences on the same task count, since the select tasks may be easier or harder than the search tasks.
    Finalists are often near copies, so their noise is correlated, and three of them do not outvote the seed harness.
    """
    information, surplus = np.zeros_like(doubt), np.zeros_like(before)
    for rows, scores in rounds:
        pooled = np.hstack([each[np.isin(ran, rows)] for ran, each in rounds if set(rows) <= set(ran)])
        centre = np.eye(len(rows)) - 1 / len(rows)
        residuals = centre @ (pooled - pooled.mean(axis=1, keepdims=True))
        squares = PRIOR_TASKS * TASK_VARIANCE * np.eye(len(rows)) + residuals @ residuals.T
        precision = (PRIOR_TASKS + pooled.shape[1] - 1) * centre @ np.linalg.inv(squares) @ centre
        information[np.ix_(rows, rows)] += scores.shape[1] * precision
        surplus[rows] += precision @ scores.sum(axis=1)
    covariance = np.linalg.inv(np.linalg.inv(doubt) + information)
    return before + covariance @ (surplus - information @ before), covariance


def _values(nodes: Sequence[Node], scores: Sequence[float], objective: Objective) -> np.ndarray:
    """Return the values that they would have with these scores. The first is the seed harness."""
    scored = [node.model_copy(update={"score": each}) for node, each in zip(nodes, scores, strict=True)]
    return np.array(list(map(objective.relative_to(lambda: scored[0]).value, scored)))
