"""The interface of a task suite, and the wrappers that select or join suites."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from evo2.core.episode import Episode, Grade, Task
from evo2.suites.rows import distinct


class Suite(Protocol):
    @property
    def protocol(self) -> str:
        """What the harness sees and how it is graded. It is printed beside every score."""

    @property
    def tasks(self) -> Sequence[Task]: ...

    def play(self, task: Task, episode: Episode) -> Grade: ...


@dataclass(frozen=True)
class SuiteSubset:
    whole: Suite
    tasks: Sequence[Task]

    @property
    def protocol(self) -> str:
        return self.whole.protocol

    def play(self, task: Task, episode: Episode) -> Grade:
        return self.whole.play(task, episode)


class JoinedSuite:
    """One suite to search on, and another to test on."""

    def __init__(self, own: Suite, other: Suite) -> None:
        self.own, self.other = own, other
        self.protocol = f"{own.protocol}; tested on {other.protocol}"
        tests = [task for task in other.tasks if task.held_out] or other.tasks
        tasks = [*(task for task in own.tasks if not task.held_out), *(replace(task, held_out=True) for task in tests)]
        self.tasks = distinct(("tasks.test_on", task) for task in tasks)

    def play(self, task: Task, episode: Episode) -> Grade:
        return suite_of_task(self, task).play(task, episode)


def unfiltered(suite: Suite) -> Suite:
    """With the tasks that `tasks.ids` leaves out."""
    if isinstance(suite, JoinedSuite):
        known = {
            task.id: task for part in (unfiltered(suite.other), unfiltered(suite.own), suite) for task in part.tasks
        }
        return SuiteSubset(suite, list(known.values()))
    return suite.whole if isinstance(suite, SuiteSubset) else suite


def suite_of_task(suite: Suite, task: Task) -> Suite:
    """The suite that a task came from."""
    return unfiltered((suite.other if task.held_out else suite.own) if isinstance(suite, JoinedSuite) else suite)
