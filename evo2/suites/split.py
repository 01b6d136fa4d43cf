"""Splitting tasks into search, select (validation) and test sets. Related tasks stay in the same set."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evo2.config.base import Section
from evo2.config.loading import validate
from evo2.config.tasks import SplitSizes, TasksConfig
from evo2.core.episode import Task
from evo2.core.errors import BadInput, one_line
from evo2.core.text import digest, read_text, suggest
from evo2.suites.rows import parse_json

NO_SEARCH_TASKS = (
    "the split has no search tasks; raise tasks.split.search, or load tasks that are not held out for testing"
)


@dataclass(frozen=True)
class Split:
    search: list[Task]
    select: list[Task]
    test: list[Task]
    is_sensitive: bool = False

    def sides(self) -> dict[str, list[Task]]:
        return {"search": self.search, "select": self.select, "test": self.test}

    def ids(self) -> dict[str, list[str]]:
        return {side: [task.id for task in tasks] for side, tasks in self.sides().items()}

    def barred(self, tasks: Sequence[Task]) -> set[str]:
        """Return the ids that no edit or training may learn from: held-out tasks, and `tasks` related to one."""
        groups = {task.group for task in self.select + self.test}
        return {task.id for task in tasks if task.held_out or task.group in groups}


class SplitFile(Section):
    search: list[str] = []
    select: list[str] = []
    test: list[str] = []
    sensitive: bool = False
    """Whether the test tasks, like the others, were picked because they tell harnesses apart."""


def split_tasks(tasks: Sequence[Task], config: TasksConfig, seed: int) -> Split:
    return _read_split(config.split_file, tasks) if config.split_file else random_split(tasks, config.split, seed)


def _read_split(path: Path, tasks: Sequence[Task]) -> Split:
    content = parse_json(read_text(path, "split file", 10), path)
    if not isinstance(content, dict):
        raise BadInput(f"{path} must hold an object with the lists `search`, `select` and `test`")
    listed, known, placed = validate(SplitFile, content, path), {task.id: task for task in tasks}, dict[str, str]()
    sides = {side: list(dict.fromkeys(getattr(listed, side))) for side in ("search", "select", "test")}
    for side, names in sides.items():
        for name in names:
            if name not in known:
                raise BadInput(f"{path}: the suite has no task '{one_line(name, 80)}'; {suggest(name, known)}")
            if known[name].held_out and side != "test":
                raise BadInput(f"{path}: {name} is in `{side}`, and its benchmark keeps it for testing; move it")
            if (other := placed.setdefault(known[name].group, side)) != side:
                raise BadInput(
                    f"{path}: {name} is in `{side}`, and it or a related task in `{other}`; keep them on one"
                )
    search, select, test = ([known[name] for name in names] for names in sides.values())
    return Split(search, select, test, listed.sensitive)


def random_split(tasks: Sequence[Task], sizes: SplitSizes | None, seed: int) -> Split:
    """Split at random, whatever the order of `tasks`. By default test gets half, and the others a quarter."""
    if held := [task for task in tasks if task.held_out]:
        return _split_with_test_set(held, [task for task in tasks if not task.held_out], sizes, seed)
    quarter = max(1, len(tasks) // 4)
    default = [quarter, min(quarter, len(tasks) - quarter), max(0, len(tasks) - 2 * quarter)]
    counts = [sizes.search, sizes.select, sizes.test] if sizes else default
    if not 0 < (total := sum(counts)) <= len(tasks):
        raise BadInput(f"tasks.split asks for {total} tasks, and the suite has {len(tasks)}; ask for 1 to that many")
    search, select, test = _draw_sides(tasks, counts, seed, strict=bool(sizes))
    return Split(search, select, test)


def _split_with_test_set(held: Sequence[Task], rest: Sequence[Task], sizes: SplitSizes | None, seed: int) -> Split:
    """Split a benchmark that has its own test tasks. By default all are used, and select gets a quarter of the rest."""

    def drawn(tasks: Sequence[Task], counts: Sequence[int], sides: str) -> list[list[Task]]:
        if sum(counts) > len(tasks):
            raise BadInput(f"tasks.split asks for {sum(counts)} {sides} tasks, and the suite has {len(tasks)} for that")
        return _draw_sides(tasks, counts, seed, strict=bool(sizes))

    (test,) = drawn(held, [sizes.test if sizes else len(held)], "test")
    tested = {task.group for task in test}
    rest = [task for task in rest if task.group not in tested]
    counts = [sizes.search, sizes.select] if sizes else [len(rest) - len(rest) // 4, len(rest) // 4]
    search, select = drawn(rest, counts, "search and select")
    return Split(search, select, test)


def _draw_sides(tasks: Sequence[Task], sizes: Sequence[int], seed: int, *, strict: bool) -> list[list[Task]]:
    groups, total = defaultdict(list), sum(sizes)
    for task in sorted(tasks, key=lambda task: task.id):
        groups[task.group].append(task)
    free = [groups[name] for name in sorted(groups, key=lambda name: digest(seed, name))]
    sides = [_take_groups(free, size) for size in sizes]
    if strict and sum(map(len, sides)) < total:
        raise BadInput(f"tasks.split cannot be met with related tasks kept on one side; ask for fewer than {total}")
    return sides


def _take_groups(free: list[list[Task]], size: int) -> list[Task]:
    """Take whole groups from `free` while one fits, and then part of a group, whose other tasks go unused."""
    side: list[Task] = []
    while free and (room := size - len(side)):
        fitting = next((index for index, group in enumerate(free) if len(group) <= room), 0)
        side += free.pop(fitting)[:room]
    return side
