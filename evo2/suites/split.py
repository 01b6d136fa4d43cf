"""The three-way split. Related tasks stay on one side."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from evo2.core.config import SplitSizes
from evo2.core.episode import Task
from evo2.core.errors import BadInput
from evo2.core.text import digest


@dataclass(frozen=True)
class Split:
    search: list[Task]
    select: list[Task]
    test: list[Task]

    def ids(self) -> dict[str, list[str]]:
        return {side: [task.id for task in tasks] for side, tasks in vars(self).items()}

    def barred(self, tasks: Sequence[Task]) -> set[str]:
        """The ids that must shape no edit and no weights: the held-out tasks, and those of `tasks` related to one."""
        groups = {task.group for task in self.select + self.test}
        return {task.id for task in tasks if task.group in groups}


def split_tasks(tasks: Sequence[Task], sizes: SplitSizes | None, seed: int) -> Split:
    """By default a quarter to search, a quarter to select, and half to test. The order of `tasks` does not matter."""
    quarter = max(1, len(tasks) // 4)
    wanted = sizes or SplitSizes(
        search=quarter, select=min(quarter, len(tasks) - quarter), test=max(0, len(tasks) - 2 * quarter)
    )
    total = wanted.search + wanted.select + wanted.test
    if not 0 < total <= len(tasks):
        raise BadInput(f"tasks.split asks for {total} tasks, and the suite has {len(tasks)}; ask for 1 to that many")
    groups = defaultdict(list)
    for task in sorted(tasks, key=lambda task: task.id):
        groups[task.group].append(task)
    free = [groups[name] for name in sorted(groups, key=lambda name: digest(seed, name))]
    sides = [_take(free, size) for size in (wanted.search, wanted.select, wanted.test)]
    if sizes and sum(map(len, sides)) < total:
        raise BadInput(f"tasks.split cannot be met with related tasks kept on one side; ask for fewer than {total}")
    return Split(*sides)


def _take(free: list[list[Task]], size: int) -> list[Task]:
    """Whole groups while one fits; then part of a group, whose other tasks go unused."""
    side: list[Task] = []
    while free and (room := size - len(side)):
        fitting = next((index for index, group in enumerate(free) if len(group) <= room), 0)
        side += free.pop(fitting)[:room]
    return side
