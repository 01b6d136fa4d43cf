"""The interface of a task suite, and the wrappers that select or join suites."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from evo2.core.episode import Answer, Episode, Grade, Task
from evo2.suites.rows import distinct


@runtime_checkable
class Suite(Protocol):
    """Tasks, and the way to grade them. Any object with these three members is a suite.

    `tasks.suite` names such an object, or a class or function that makes one from the `TasksConfig`. A suite may also
    have any of the attributes of `SuiteHooks`.
    """

    @property
    def protocol(self) -> str:
        """What the harness sees and how it is graded. It is printed beside every score."""

    @property
    def tasks(self) -> Sequence[Task]:
        """At least one, each with an id of its own."""

    def play(self, task: Task, episode: Episode) -> Grade:
        """Run one trial: let the harness attempt the task through `episode`, and grade what it did.

        It is called from many threads at once. Raise Outage for a failure that is not the harness's doing, so that
        the trial is run again and not scored.
        """


@dataclass(frozen=True)
class SuiteHooks:
    """The optional attributes of a suite, with the values that hold for a suite that lacks them."""

    needs_judge: bool = False
    """It calls `Episode.judge`, so a campaign with no `judge` is refused at once."""
    grade_patch: Callable[[Task, str, Episode], Grade] | None = None
    """Grades a prediction, where the benchmark takes its answers as patches."""
    solve: Callable[[Task], Answer] | None = None
    """Finds a right answer for `evo2 tasks check`, where that takes too long to do as each task is loaded."""
    source_paths: Sequence[Path] = ()
    """Paths on the host that hold answers. They are hidden from an evolver that is a command."""
    runs_test_command: bool = False
    """It grades with programs of the task's own, so a run first checks that those can start."""
    grading_network: bool | None = None
    """Whether its tests get a network. None if it has no such option."""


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


def hooks(suite: Suite, task: Task) -> SuiteHooks:
    """Those of the suite that a task came from."""
    own = suite_of_task(suite, task)
    return SuiteHooks(**{name: getattr(own, name, default) for name, default in vars(SuiteHooks()).items()})


def needs_judge(suite: Suite) -> bool:
    """Of two joined suites, one has the first task and the other the last."""
    return any(hooks(suite, task).needs_judge for task in (*suite.tasks[:1], *suite.tasks[-1:]))
