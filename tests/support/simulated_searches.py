"""Searches with known true scores, taken through the real choice of a winner and verdict."""

import random
from collections.abc import Sequence
from statistics import fmean

from evo2.config.search import SearchConfig
from evo2.config.tasks import SplitSizes
from evo2.core.episode import Task
from evo2.core.records import SEED, Node, Verdict
from evo2.evaluate.comparison import Outcomes
from evo2.search.objective import Score
from evo2.search.selection import finalists, rank_finalists
from evo2.search.verdict import VerdictRules, judge_winner
from evo2.suites.split import random_split

SIMULATIONS = 400
VARIANTS = 30
BASE = 0.4
SEARCH = SELECT = 50


def as_outcomes(score):
    """Turn a function that scores nodes on a split into the one that a verdict asks."""
    return lambda nodes, tasks: list(map(Outcomes, score("test", nodes, tasks)))


def simulate(seed: int, test: int, better: int = 0, *, replay: bool = False, group: int = 1) -> Verdict:
    """The seed harness passes a task with chance 0.4, and so do the variants, but for `better` of them at 0.5.

    Each harness has luck of its own, the same for the `group` tasks of a group. With `replay`, a variant shares the
    seed harness's luck on four tasks in five, as after an edit that most trials never reach.
    """
    rng = random.Random(seed)
    tasks = [Task(str(number), "", str(number // group)) for number in range(SEARCH + SELECT + test)]
    split = random_split(tasks, SplitSizes(search=SEARCH, select=SELECT, test=test), seed)
    ids = [SEED, *map(str, range(VARIANTS))]
    chance = {name: BASE + 0.1 * (0 < place <= better) for place, name in enumerate(ids)}
    luck: dict[tuple[str, str], float] = {}

    def draw(name: str, task: Task) -> float:
        if (name, task.group) not in luck:
            luck[name, task.group] = (
                draw(SEED, task) if replay and name != SEED and rng.random() < 0.8 else rng.random()
            )
        return luck[name, task.group]

    def scores(name: str, tasks: Sequence[Task]) -> dict[str, float]:
        return {task.id: float(draw(name, task) < chance[name]) for task in tasks}

    nodes = [Node(id=name, harness="", commit="", score=fmean(scores(name, split.search).values())) for name in ids]

    def score(side: str, field: Sequence[Node], tasks: Sequence[Task]) -> list[dict[str, float]]:
        return [scores(node.id, tasks) for node in field]

    entrants = finalists(nodes, SearchConfig().finalists, Score())
    ranking = rank_finalists(nodes[0], entrants, split.select, score, Score())
    return judge_winner(ranking, split.test, as_outcomes(score), VerdictRules(seed, stop_early=True))


def claimed(test: int, better: int = 0, *, replay: bool = False, group: int = 1) -> float:
    return fmean(simulate(seed, test, better, replay=replay, group=group).shown for seed in range(SIMULATIONS))
