"""Telling a broken test setup from a weak agent, by grading a task's own reference or its untouched workspace.

No harness takes part in those runs, so none can bring the stop about.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Sequence

from evo2.config.campaign import Campaign
from evo2.core.episode import Episode, Grade, Task
from evo2.core.errors import BadInput, Outage, SandboxLost, one_line
from evo2.core.images import image_name
from evo2.evaluate.answers import empty_answer, grade_in_fresh_sandboxes
from evo2.evaluate.context import RunContext
from evo2.evaluate.unfit_tasks import UnfitTasks
from evo2.suites.base import Suite, hooks
from evo2.suites.setup_faults import NO_NETWORK, missing_runner

MAX_ENVIRONMENTS = 4
"""Those with the most tasks are tried at the start. Any other is tried when a trial's tests seem unable to start."""
TRIES = 3
SKIP_HINT = "If only some tasks are at fault, `evo2 tasks check` marks them; tasks.skip_broken=false scores them anyway"


class SetupCheck:
    """Wraps a suite, and investigates each score of 0 whose tests seem not to have started."""

    def __init__(self, campaign: Campaign, suite: Suite) -> None:
        self.protocol, self.tasks = suite.protocol, suite.tasks
        self._suite, self._campaign = suite, campaign
        self._findings = UnfitTasks(campaign, suite.protocol)
        self._cleared: set[str] = set()

    def play(self, task: Task, episode: Episode) -> Grade:
        grade = self._suite.play(task, episode)
        self.confirm(task, grade, episode)
        return grade

    def covers(self, task: Task) -> bool:
        """Whether to check this task: it runs a test command of its own, and is not already known to be unfit."""
        runs_command = hooks(self._suite, task).runs_test_command
        return runs_command and self._campaign.tasks.skip_broken and not self._findings.unfit([task])

    def confirm(self, task: Task, grade: Grade, episode: Episode) -> None:
        """Raise BadInput or Outage if the fault that an answer met is there without that answer too."""
        if not grade.score and task.id not in self._cleared and setup_fault(task, grade.output) and self.covers(task):
            self.stop_on_fault(task, self.baseline(task, episode))
            if not self._has_network(task):  # a network may fail at any time
                self._cleared.add(task.id)
            return
        is_in_doubt = task.solution and self._has_network(task) and _lost_network(grade) and self.covers(task)
        if is_in_doubt and _lost_network(self.baseline(task, episode)):
            raise Outage(
                f"a download fails in the tests of {task.id}, also with its reference. "
                f"{self._network_hint(task)}. {SKIP_HINT}"
            )

    def baseline(self, task: Task, episode: Episode) -> Grade:
        timeout_s = task.limits.get("timeout_s", self._campaign.sandbox.timeout_s)
        answer = task.solution or empty_answer(self._suite, task)
        try:
            return grade_in_fresh_sandboxes(self._suite, task, answer, episode, timeout_s)
        except SandboxLost as lost:
            return Grade(0, str(lost))

    def missing_network(self, task: Task) -> str:
        """Return how to give the task a network, if it seems to need one and gets none. Otherwise return ""."""
        remedy = hooks(self._suite, task).network_remedy
        return remedy(task) if remedy and self._campaign.tasks.skip_broken and not self._is_online(task) else ""

    def stop_on_fault(self, task: Task, baseline: Grade) -> None:
        """Raise BadInput or Outage if this grade of the task's baseline shows that the setup is broken."""
        is_unsolvable = not baseline.score and (task.solution or setup_fault(task, baseline.output))
        if is_unsolvable and (remedy := self.missing_network(task)):
            sign = setup_fault(task, baseline.output) or one_line(baseline.feedback, 200)
            raise BadInput(
                f"{task.id} seems to download, and cannot pass with no network ({sign}); {remedy}. {SKIP_HINT}"
            )
        if baseline.score or not (fault := setup_fault(task, baseline.output)):
            return
        message = f"the tests of {task.id} cannot start, even with no agent at work: {fault}"
        has_network, is_offline = self._has_network(task), NO_NETWORK.search(baseline.output)
        if is_offline and has_network:
            raise Outage(f"{message}. {self._network_hint(task)}")
        fix = "Install what they need in the task's image, or in the host's /usr under bubblewrap"
        if has_network is False and task.needs.internet != "no":
            fix += ", or set sandbox.internet=true if they download it"
        elif has_network is False:
            fix += ", or set tasks.options.grading_network=true if they download it"
        raise BadInput(f"{message}. {fix}. {SKIP_HINT}")

    def _has_network(self, task: Task) -> bool | None:
        """Whether the task's tests get a network, or None if its suite has no such option."""
        return self._is_online(task) or hooks(self._suite, task).grading_network

    def _is_online(self, task: Task) -> bool:
        return self._campaign.sandbox.internet and task.needs.internet != "no"

    def _network_hint(self, task: Task) -> str:
        return (
            "Check the internet connection" if self._is_online(task) else "Check the network that sandbox.network names"
        )


def check_setup(context: RunContext, tasks: Sequence[Task]) -> None:
    """Try a sample of the tasks before a run's first paid call, and watch the grades of all from then on."""
    check = SetupCheck(context.campaign, context.inputs.suite)
    if not any(check.covers(task) or check.missing_network(task) for task in tasks):
        return
    if not context.run.has_paid():
        with contextlib.suppress(Outage):  # the trials will meet it too, and they know how to wait
            try_sample(context, tasks)
    context.suite = check


def try_sample(context: RunContext, tasks: Sequence[Task]) -> str:
    """Try tasks of each environment until a reference passes. Return what was found, or raise BadInput."""
    check, environments = SetupCheck(context.campaign, context.inputs.suite), defaultdict(list)
    _try_offline(context, check, list(filter(check.missing_network, tasks)))
    for task in sorted(filter(check.covers, tasks), key=lambda task: not task.solution):
        environments[_environment(task)].append(task)
    if not (waiting := sorted(environments.values(), key=len, reverse=True)[:MAX_ENVIRONMENTS]):
        return ""
    context.log("Checking that the tests can run")
    failed, passed, started = list[tuple[Task, Grade]](), 0, 0
    for number in range(TRIES):
        sample, groups, waiting = [group[number] for group in waiting], waiting, []
        for group, task, grade in zip(groups, sample, _baselines(context, check, sample), strict=True):
            check.stop_on_fault(task, grade)
            started += not task.solution
            passed += bool(task.solution and grade.score)
            if task.solution and not grade.score:
                failed.append((task, grade))
                if number + 1 == TRIES:
                    raise _references_fail(task, grade, f"all {TRIES} that were tried in its environment")
                waiting += [group] * any(each.solution for each in group[number + 1 :])
    if failed and not passed:
        raise _references_fail(*failed[0], "every one that was tried")
    for task, grade in failed:
        context.warn(f"the reference of {task.id} fails ({one_line(grade.feedback, 150)}); run `evo2 tasks check`")
    return f"of the tasks tried, {passed} pass with their reference, {len(failed)} fail, and {started} have none"


def _try_offline(context: RunContext, check: SetupCheck, tasks: Sequence[Task]) -> None:
    """Try every task that seems to download. The first goes alone, since most often it settles the matter."""
    if tasks:
        context.log(f"Checking that {len(tasks)} tasks which seem to download can pass with no network")
    step = context.campaign.sandbox.workers
    for batch in filter(None, [tasks[:1], *(tasks[at : at + step] for at in range(1, len(tasks), step))]):
        for task, grade in zip(batch, _baselines(context, check, batch), strict=True):
            check.stop_on_fault(task, grade)


def _lost_network(grade: Grade) -> bool:
    return grade.score < 1 and NO_NETWORK.search(grade.output) is not None


def _references_fail(task: Task, grade: Grade, which: str) -> BadInput:
    words = one_line(grade.output.strip()[-500:], 500) or "nothing"
    return BadInput(
        f"the reference of {task.id} fails, like {which}, so the setup is likely at fault "
        f"({one_line(grade.feedback, 200)}). The tests print: {words}. {SKIP_HINT}"
    )


def _baselines(context: RunContext, check: SetupCheck, tasks: Sequence[Task]) -> list[Grade]:
    """Grade each task's baseline in the evaluator's workers, as dry runs that call no model and are not stored."""
    grades: dict[str, Grade] = {}

    class Baselines:
        protocol, tasks = check.protocol, check.tasks

        def play(self, task: Task, episode: Episode) -> Grade:
            grades[task.id] = check.baseline(task, episode)
            return grades[task.id]

    suite, context.suite = context.suite, Baselines()
    try:
        context.evaluator.dry_runs(context.inputs.harness, tasks)
    finally:
        context.suite = suite
    return [grades[task.id] for task in tasks]


def _environment(task: Task) -> object:
    """Return a key that tasks with the same setup share. SWE-bench's images are all alike within a repository."""
    last_line = str(task.hidden.get("command", "")).strip().rpartition("\n")[2]
    runner = [word for word in last_line.split()[:3] if re.fullmatch(r"-m|[a-z][a-z0-9]*", word)]
    return task.public.get("repo") or (task.image and image_name(task.image), *runner)


def setup_fault(task: Task, output: str) -> str:
    """Return the sign in the output that the tests could not start, or an empty string.

    With no reference, only a missing runner counts, since a service that does not answer may be the task itself.
    """
    own_words = "" if task.solution else " ".join([task.instruction, *task.public.get("files", []), *task.workspace])
    return missing_runner(output, str(task.hidden.get("command", "")), own_words, or_network=bool(task.solution))
