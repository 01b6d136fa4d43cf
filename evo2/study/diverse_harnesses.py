"""Making an outcome table by running diverse harnesses from earlier searches on every candidate task."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from evo2.core.episode import Task
from evo2.core.errors import BadInput
from evo2.core.harness import Harness
from evo2.core.progress import ProgressCallback
from evo2.core.records import Usage
from evo2.evaluate.context import RunContext
from evo2.evaluate.evaluator import task_scores
from evo2.evaluate.inputs import RunInputs
from evo2.evaluate.outcome_table import OutcomeTable
from evo2.search.tree import Tree
from evo2.store.run import RunStore
from evo2.study.sensitive import MIN_SYSTEMS
from evo2.suites.base import unfiltered
from evo2.train.common import record_ending


def medoids(distances: np.ndarray, count: int) -> list[int]:
    """Choose k-medoids, by greedy choice and then swaps."""

    def best_addition(chosen: list[int]) -> int:
        costs = np.minimum(distances, distances[chosen].min(axis=0)).sum(axis=1)
        costs[chosen] = np.inf
        return int(costs.argmin())

    chosen = [int(distances.sum(axis=1).argmin())]
    while len(chosen) < min(count, len(distances)):
        chosen.append(best_addition(chosen))
    for place in [*range(len(chosen))] * 3 * (len(chosen) > 1):
        chosen[place] = best_addition(chosen[:place] + chosen[place + 1 :])
    return sorted(chosen)


def choose_harnesses(inputs: RunInputs, sources: Sequence[Path], count: int) -> tuple[dict[str, Harness], list[Task]]:
    """Return diverse harnesses by name, and the tasks that did not shape them and are related to none that did.

    The seed harness is left out: tasks picked for its failures would flatter whatever is later compared with it.
    """
    found, seen = dict[str, tuple[str, Harness]](), set[str]()
    for path in sources:
        with RunStore(path) as run:
            tree = Tree(run)
            seen.update(run.state.tasks_seen)
            for node in tree.scored():
                found.setdefault(node.harness, (f"{path.name}/{node.id}", tree.harness(node)))
    found.pop(inputs.harness.digest, None)
    if len(found) < MIN_SYSTEMS:
        raise BadInput(f"these runs hold {len(found)} harnesses besides the seed harness; {MIN_SYSTEMS} are needed")
    for name, harness in (named := list(found.values())):
        if harness.dependencies != inputs.harness.dependencies:
            raise BadInput(f"{name} has other dependencies than this campaign's harness; leave that run out")
    seen_groups = {task.group for task in unfiltered(inputs.suite).tasks if task.id in seen}
    if not (tasks := [task for task in inputs.suite.tasks if task.group not in seen_groups]):
        raise BadInput("these runs searched on every task of this campaign; evolve them on other tasks")
    # Two harnesses are as far apart as the share of source lines that only one of them has.
    lines = [{(path, line) for path in each.files for line in each.files[path].data.splitlines()} for _, each in named]
    distances = np.array([[len(one ^ other) / len(one | other) for other in lines] for one in lines])
    chosen = [named[at] for at in medoids(distances, count)]
    return {f"{number}:{name}": harness for number, (name, harness) in enumerate(chosen, 1)}, tasks


def score_harnesses(
    inputs: RunInputs, harnesses: dict[str, Harness], tasks: list[Task], out: Path, on_progress: ProgressCallback | None
) -> tuple[OutcomeTable | None, Usage]:
    """Run each harness on each task, and return the table and the bill. There is no table if the budget runs out."""
    ids, table = [task.id for task in tasks], None
    with RunContext.open(inputs, out, "split", on_progress) as context:
        context.run.state.tasks = ids
        context.begin_phase("eval")
        with record_ending(context, goal="every task was scored", done="every task was scored"):
            scores = map(task_scores, context.evaluator.score_all(list(harnesses.values()), tasks))
            table = OutcomeTable(list(harnesses), ids, np.array([[each[task] for task in ids] for each in scores]))
        return table, context.budget.spent()
