"""The run in which a lineage's versions and candidates are evaluated. Each set of scoring settings has its own."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from evo2.core.episode import Episode, Grade, Task
from evo2.core.harness import Harness
from evo2.core.records import SEED, Interval, Node, Trial, Usage, Verdict
from evo2.core.text import Json, digest
from evo2.evaluate.evaluator import task_scores
from evo2.evaluate.hidden_paths import source_paths
from evo2.evaluate.inputs import RunInputs
from evo2.evaluate.stats import paired_gain
from evo2.sandboxes.base import SandboxBackend, SandboxSpec
from evo2.sandboxes.sandbox import Sandbox
from evo2.search.context import SearchContext
from evo2.search.inputs import SearchInputs
from evo2.service.jobs import RunningJob
from evo2.service.lineage import Lineage
from evo2.service.records import Note, Version, VersionScore, Work
from evo2.service.spending import LineageSpending, work_folder
from evo2.service.work_tasks import Workspaces, WorkTasks, lacks_program, work_task
from evo2.store.run import DATABASE
from evo2.suites import load_suite
from evo2.suites.base import Suite

NO_VERDICT = "a lineage has a curve in its place, which `evo2 lineage status` shows"
MAX_DONE = 5


@dataclass(frozen=True)
class RegressionCase:
    """A real task that is run again as a regression test."""

    at: float
    name: str
    work: Work
    check: str


class _SuiteWithWork:
    def __init__(self, suite: Suite, work: WorkTasks) -> None:
        self._suite, self._work, self._ids = suite, work, {task.id for task in work.tasks}
        self.protocol, self.tasks = suite.protocol, [*suite.tasks, *work.tasks]
        self.source_paths = source_paths(suite)

    def play(self, task: Task, episode: Episode) -> Grade:
        return (self._work if task.id in self._ids else self._suite).play(task, episode)


@dataclass(frozen=True)
class _RegressionInputs(SearchInputs):
    """The harness and the tasks from work change within one regression run, so they are no part of its identity."""

    fixed: RunInputs

    def open_backend(self, *private: Path) -> SandboxBackend:
        return self.fixed.open_backend(*private)

    def identity(self, backend: SandboxBackend) -> Json:
        return {key: value for key, value in self.fixed.identity(backend).items() if key != "harness"}


class RegressionRun:
    """An open run with the live version and four `sets` of tasks: failed work, work done, search and select."""

    def __init__(
        self, lineage: Lineage, context: SearchContext, version: Version, work: WorkTasks, done: set[str]
    ) -> None:
        self.lineage, self.context, self.version = lineage, context, version
        self.harness, tree = context.inputs.harness, context.tree
        versions = lineage.ledger.all(Version)[::-1]
        earlier = (node for each in versions for node in tree.nodes() if node.harness == each.harness)
        self.live = tree.holder_of(self.harness) or tree.add(
            f"v{version.number}", next(earlier, tree[SEED]), self.harness, reason=version.why, origin="written"
        )
        own, failed = {task.id for task in work.tasks}, [task for task in work.tasks if task.id not in done]
        self.sets = {
            "work": [task for task in failed if self._fails_before_work(task, work.timeout_s)],
            "done": [task for task in work.tasks if task.id in done],
            "search": [task for task in context.split.search if task.id not in own],
            "select": context.split.select,
        }

    def keep_reserve(self) -> None:
        """Hold back the share of the budget that is reserved for real tasks."""
        caps, share = self.lineage.campaign.budget, self.lineage.config.reserve
        self.context.budget.held_back = Usage(
            usd=share * (caps.usd or 0),
            executor_tokens=int(share * (caps.tokens or 0)),
            seconds=share * 3600 * (caps.hours or 0),
        )

    def evaluate(self, name: str, *nodes: Node) -> list[list[Trial]]:
        self.context.begin_phase(f"{name} tasks")
        return self.context.evaluator.score_all(list(map(self.context.tree.harness, nodes)), self.sets[name])

    def save_score(self, node: Node, **fields: object) -> Node:
        """Store a variant's search score, for the prompts and the viewer."""
        tree = self.context.tree
        tree.forget_outcomes([node])
        scores, tokens = tree.outcomes(node).values(), tree.tokens(node).values()
        found = {"score": fmean(scores), "tasks": len(scores), "tokens_per_task": fmean(tokens)}
        spent = {"spent": self.context.budget.spent()} if tree[node.id].score is None else {}
        return tree.save(tree[node.id].model_copy(update={**found, **spent, **fields}))

    def score(self, version: Version, harness: Harness) -> VersionScore:
        """Return the score of a version on the test tasks, running them unless it is recorded already."""
        context, ledger, tasks = self.context, self.lineage.ledger, self.context.split.test
        scores = [each for each in ledger.all(VersionScore) if each.bench == context.run.folder.name]
        if known := [each for each in scores if each.version == version.number]:
            return known[0]
        context.begin_phase("test")
        context.log(f"Scoring version {version.number} on {len(tasks)} test tasks")
        trials, gain = context.evaluator.score(harness, tasks), None
        now = task_scores(trials)
        if scores:
            groups = {task.id: task.group for task in tasks}
            found = paired_gain(scores[0].by_task, now, groups, context.campaign.seed)
            gain = Interval(mean=found.gain, low=found.low, high=found.high)
        score = VersionScore(
            version=version.number,
            bench=context.run.folder.name,
            by_task=now,
            score=fmean(now.values()),
            tokens_per_task=fmean(trial.tokens for trial in trials),
            usd_per_task=fmean(trial.usd for trial in trials),
            gain=gain,
            spent=context.budget.spent(),
        )
        return ledger.write(score)

    def _fails_before_work(self, task: Task, timeout_s: float) -> bool:
        """Return whether a task's check runs, and fails while the work is not done."""
        context, spec = self.context, SandboxSpec(task.workdir, task.image)
        if (fails := context.run.state.fails_untouched[task.id]) is None:
            with Sandbox(context.backend, spec, context.campaign.sandbox, context.stop) as sandbox:
                sandbox.set_up(task.workspace)
                result = sandbox.run(task.hidden["command"], timeout_s=timeout_s)
            fails = result.exit_code != 0 and not lacks_program(result.exit_code, result.output)
            context.run.state.fails_untouched[task.id] = fails
        return fails


@contextlib.contextmanager
def open_regression_run(lineage: Lineage, job: RunningJob, replay: Sequence[Path] = ()) -> Iterator[RegressionRun]:
    """Open the run with the version that is live now. The caller must hold the lineage's `evaluation_lock`."""
    version, campaign = lineage.live(), lineage.campaign
    search = campaign.search.model_copy(update={"method": "evo2", "options": {}, "crossover": False, "variants": None})
    campaign = campaign.model_copy(update={"search": search})
    fixed = RunInputs(campaign, lineage.harness(version), load_suite(campaign.tasks))
    inputs = _RegressionInputs.of(fixed, fixed=fixed)
    with contextlib.closing(fixed.open_backend()) as backend:
        job.record_backend(backend.name)
        identity = inputs.identity(backend)
    failed, done = _cases(lineage, has_images=backend.runs_images)
    store, cases = Workspaces(lineage.home), [*failed, *done]
    work = WorkTasks([work_task(c.name, c.work, store.load(c.work.workspace), c.check) for c in cases], campaign)
    out = lineage.home / "bench" / digest(identity)[:8]
    runs = [*(work_folder(lineage, case.work.number) for case in cases), *out.parent.glob("*"), *replay]
    runs = [*campaign.replay_from, *(run for run in runs if run != out and (run / DATABASE).exists())]
    inputs = dataclasses.replace(
        inputs,
        campaign=campaign.model_copy(update={"replay_from": runs, "bill_replayed": False}),
        suite=_SuiteWithWork(fixed.suite, work),
        split=dataclasses.replace(inputs.split, search=[*inputs.split.search, *work.tasks]),
    )
    with SearchContext.open(inputs, out, "lineage", lineage.on_progress, LineageSpending(lineage, out)) as context:
        context.allows_repeats = True
        context.run.state.verdict = Verdict(note=NO_VERDICT)
        context.evolver_model.policy = context.evolver_model.load(inputs.adapter)
        yield RegressionRun(lineage, context, version, work, {case.name for case in done})
        context.end_run("done", "nothing is being tried")


def _cases(lineage: Lineage, *, has_images: bool) -> tuple[list[RegressionCase], list[RegressionCase]]:
    """Return the newest tasks that failed their check or were given one by a note, and the newest that went well."""
    ledger, limit = lineage.ledger, lineage.config.regression_tasks
    works, notes = ledger.all(Work), ledger.all(Note)
    noted = {note.work for note in notes}

    def case(work: Work) -> RegressionCase:
        return RegressionCase(work.at, f"work-{work.number}", work, work.check)

    failed = [case(work) for work in works if work.passed is False]
    for note in notes:
        if note.check and note.work:
            failed.append(RegressionCase(note.at, f"note-{note.number}", works[note.work - 1], note.check))
    succeeded = [work for work in works if work.outcome and not work.fault and (work.passed or not work.check)]
    done = [case(work) for work in succeeded if work.number not in noted]

    def newest(cases: list[RegressionCase]) -> list[RegressionCase]:
        distinct = {
            (case.work.instruction, case.work.workspace, case.check, *case.work.files): case
            for case in sorted(cases, key=lambda case: case.at)
            if has_images or not case.work.image
        }
        return list(distinct.values())[::-1]

    return newest(failed)[:limit], newest(done)[: min(limit, MAX_DONE)]
