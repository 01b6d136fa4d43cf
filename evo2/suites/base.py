"""The interface of a task suite, and the wrappers that select or join suites."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from evo2.core.episode import Answer, Episode, Grade, Task
from evo2.core.errors import BadInput
from evo2.core.text import digest


@runtime_checkable
class Suite(Protocol):
    """Tasks, and the way to grade them. Any object with these three members is a suite.

    `tasks.suite` names such an object, or a class or function that makes one from the `TasksConfig`. A suite may also
    have any of the attributes of `SuiteHooks`.
    """

    @property
    def protocol(self) -> str:
        """A short phrase that says what the harness sees and how it is graded. It is printed beside every score."""

    @property
    def tasks(self) -> Sequence[Task]:
        """The tasks. There must be at least one, and no two may have the same id."""

    def play(self, task: Task, episode: Episode) -> Grade:
        """Run one trial: let the harness attempt the task through `episode`, and grade what it did.

        It is called from many threads at once. Raise Outage for a failure that is not the harness's doing, so that
        the trial is run again and not scored.
        """


@dataclass(frozen=True)
class SuiteHooks:
    """The optional attributes of a suite, with the values that hold for a suite that lacks them."""

    needs_judge: bool = False
    """Whether the suite calls `Episode.judge`. If so, a campaign with no `judge` is refused before any trial."""
    grade_patch: Callable[[Task, str, Episode], Grade] | None = None
    """Grades a prediction, given the task, the patch and an episode. For benchmarks whose answers are patches."""
    solve: Callable[[Task], Answer] | None = None
    """Returns a right answer for `evo2 tasks check`. Use it where setting `Task.solution` on loading is too slow."""
    source_paths: Sequence[Path] = ()
    """Paths on the host that hold answers. They are hidden from an evolver that is a command."""
    runs_test_command: bool = False
    """Whether grading runs a test command of the task's own. If so, a run first checks that the command can start."""
    grading_network: bool | None = None
    """Whether the tests get a network. It is None if the suite has no such option."""
    network_remedy: Callable[[Task], str] | None = None
    """Returns how to give a task the network that it seems to need, or "". A run first tries such a task without."""
    aliases: Callable[[Task], Collection[str]] | None = None
    """Returns names by which another data set's copy of a task is known, so that none is both learnt and tested."""


class SuiteSubset:
    """Some of a suite's tasks, graded by that suite."""

    def __init__(self, whole: Suite, tasks: Sequence[Task]) -> None:
        self.whole, self.tasks, self.protocol, self.play = whole, tasks, whole.protocol, whole.play


class JoinedSuite:
    """One suite to search on, and another to test on."""

    def __init__(self, own: Suite, other: Suite, *, skip_shared: bool = False) -> None:
        self.search_suite, self.test_suite = own, other
        self.protocol = f"{own.protocol}; tested on {other.protocol}"
        tests = [task for task in other.tasks if task.held_out] or other.tasks
        tested = {name: task.id for task in tests for name in _names(other, task)}
        rest = [task for task in own.tasks if not task.held_out]
        shared = {task.id: tested[name] for task in rest for name in sorted(_names(own, task)) if name in tested}
        if shared and not skip_shared:
            name, twin = next(iter(shared.items()))
            raise BadInput(
                f"{len(shared)} tasks are also in tasks.test_on, such as {name}{f' (there {twin})' * (name != twin)}, "
                "so the test would not be new; set tasks.skip_shared=true to keep them only for the test"
            )
        if shared:
            self.protocol += f"; {len(shared)} shared tasks ({digest(sorted(shared))[:8]}) kept only for the test"
        self.tasks = [*(task for task in rest if task.id not in shared), *(replace(t, held_out=True) for t in tests)]

    def play(self, task: Task, episode: Episode) -> Grade:
        return suite_of_task(self, task).play(task, episode)


def _names(suite: Suite, task: Task) -> set[str]:
    aliases = hooks(suite, task).aliases
    return {task.id, *(aliases(task) if aliases else ())}


def unfiltered(suite: Suite) -> Suite:
    """Return the suite with all its tasks, including those that `tasks.ids` leaves out."""
    if isinstance(suite, JoinedSuite):
        parts = (unfiltered(suite.test_suite), unfiltered(suite.search_suite), suite)
        return SuiteSubset(suite, list({task.id: task for part in parts for task in part.tasks}.values()))
    return suite.whole if isinstance(suite, SuiteSubset) else suite


def suite_of_task(suite: Suite, task: Task) -> Suite:
    """Return the suite that a task came from."""
    if isinstance(suite, JoinedSuite):
        suite = suite.test_suite if task.held_out else suite.search_suite
    return unfiltered(suite)


def hooks(suite: Suite, task: Task) -> SuiteHooks:
    """Return the hooks of the suite that a task came from."""
    own = suite_of_task(suite, task)
    return SuiteHooks(**{name: getattr(own, name, default) for name, default in vars(SuiteHooks()).items()})


def needs_judge(suite: Suite) -> bool:
    """Return whether any part needs a judge. Of two joined suites, one has the first task and the other the last."""
    return any(hooks(suite, task).needs_judge for task in (*suite.tasks[:1], *suite.tasks[-1:]))
