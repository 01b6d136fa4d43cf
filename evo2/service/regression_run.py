"""The bench: the run folder in which a lineage's versions and candidates are tried. Other terms get another bench."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from evo2.core.episode import Episode, Grade, Task
from evo2.core.harness import Harness
from evo2.core.progress import ProgressCallback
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
from evo2.service.records import Note, PairedResult, Version, VersionScore, Work
from evo2.service.spending import LineageSpending, work_folder
from evo2.service.work_tasks import Workspaces, WorkTasks, lacks_program, work_task
from evo2.store.run import DATABASE
from evo2.suites import load_suite
from evo2.suites.base import Suite
from evo2.traces.failures import fixed_and_broken

NO_VERDICT = "a lineage has a curve in its place, which `evo2 lineage status` shows"
MAX_DONE = 5


@dataclass(frozen=True)
class RegressionCase:
    """Real work that is run again."""

    at: float
    name: str
    work: Work
    check: str


class _WithWork:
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
    def __init__(
        self,
        lineage: Lineage,
        context: SearchContext,
        version: Version,
        work: WorkTasks,
        done: set[str],
        barred: set[str],
    ) -> None:
        self.lineage, self.context, self.version, self.barred = lineage, context, version, barred
        self.harness = context.inputs.harness
        tree = context.tree
        earlier = (
            node for each in lineage.ledger.all(Version)[::-1] for node in tree.nodes() if node.harness == each.harness
        )
        self.live = tree.holder_of(self.harness) or tree.add(
            f"v{version.number}", next(earlier, tree[SEED]), self.harness, reason=version.why, origin="written"
        )
        own = {task.id for task in work.tasks}
        self.sets = {
            "work": [task for task in work.tasks if task.id not in done and self._can_tell(task, work.timeout_s)],
            "done": [task for task in work.tasks if task.id in done],
            "search": [task for task in context.split.search if task.id not in own],
            "select": context.split.select,
        }

    def keep_reserve(self) -> None:
        """For daily work."""
        caps, share = self.lineage.campaign.budget, self.lineage.config.reserve
        self.context.budget.held_back = Usage(
            usd=share * (caps.usd or 0),
            executor_tokens=int(share * (caps.tokens or 0)),
            seconds=share * 3600 * (caps.hours or 0),
        )

    def try_on(self, name: str, *nodes: Node) -> list[list[Trial]]:
        self.context.begin(f"{name} tasks")
        return self.context.evaluator.score_all(list(map(self.context.tree.harness, nodes)), self.sets[name])

    def note_score(self, node: Node, **fields: object) -> Node:
        """For the prompts and the viewer."""
        tree = self.context.tree
        tree.forget_outcomes([node])
        scores, tokens = tree.outcomes(node).values(), tree.tokens(node).values()
        found = {"score": fmean(scores), "tasks": len(scores), "tokens_per_task": fmean(tokens)}
        spent = {"spent": self.context.budget.spent()} if tree[node.id].score is None else {}
        return tree.save(tree[node.id].model_copy(update={**found, **spent, **fields}))

    def score(self, version: Version, harness: Harness) -> VersionScore:
        """On the test tasks, from the commit and so frozen."""
        context, ledger, tasks = self.context, self.lineage.ledger, self.context.split.test
        scores = [each for each in ledger.all(VersionScore) if each.bench == context.run.folder.name]
        if known := [each for each in scores if each.version == version.number]:
            return known[0]
        context.begin("test")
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

    def _can_tell(self, task: Task, timeout_s: float) -> bool:
        """Whether its check runs, and fails while the work is not done."""
        run, context = self.context.run, self.context
        if (fails := run.state.fails_untouched[task.id]) is None:
            with Sandbox(
                context.backend, SandboxSpec(task.workdir, task.image), context.campaign.sandbox, context.stop
            ) as box:
                box.set_up(task.workspace)
                ran = box.run(task.hidden["command"], timeout_s=timeout_s)
            fails = ran.exit_code != 0 and not lacks_program(ran.exit_code, ran.output)
            run.state.fails_untouched[task.id] = fails
        return bool(fails)


def pair(before: Sequence[Trial], after: Sequence[Trial]) -> PairedResult:
    old, new = task_scores(before), task_scores(after)
    fixed, broken = fixed_and_broken(old, new)
    return PairedResult(
        tasks=len(old),
        before=fmean(old.values()),
        after=fmean(new.values()),
        fixed=len(fixed),
        broken=len(broken),
        tokens_before=fmean(trial.tokens for trial in before),
        tokens_after=fmean(trial.tokens for trial in after),
    )


@contextlib.contextmanager
def open_regression_run(
    lineage: Lineage, job: RunningJob, on_progress: ProgressCallback | None, replay: Sequence[Path] = ()
) -> Iterator[RegressionRun]:
    """With the version that is live now. Hold the lineage's turn."""
    version, campaign = lineage.live(), lineage.campaign
    search = campaign.search.model_copy(update={"method": "evo2", "options": {}, "crossover": False, "variants": None})
    fixed = RunInputs(
        campaign.model_copy(update={"search": search}), lineage.harness(version), load_suite(campaign.tasks)
    )
    plan = _RegressionInputs.of(fixed, fixed=fixed)
    with contextlib.closing(fixed.open_backend()) as backend:
        job.uses(backend.name)
        terms = plan.identity(backend)
    cases = _cases(lineage, has_images=backend.runs_images)
    store = Workspaces(lineage.home)
    every = [*cases["work"], *cases["done"]]
    work = WorkTasks([work_task(c.name, c.work, store.load(c.work.workspace), c.check) for c in every], campaign)
    out = lineage.home / "bench" / digest(terms)[:8]
    runs = [*(work_folder(lineage, case.work.number) for case in every), *out.parent.glob("*"), *replay]
    runs = [*campaign.replay_from, *(run for run in runs if run != out and (run / DATABASE).exists())]
    campaign = fixed.campaign.model_copy(update={"replay_from": runs, "bill_replayed": False})
    plan = dataclasses.replace(
        plan,
        campaign=campaign,
        suite=_WithWork(fixed.suite, work),
        split=dataclasses.replace(plan.split, search=[*plan.split.search, *work.tasks]),
    )
    with SearchContext.open(plan, out, "lineage", on_progress, LineageSpending(lineage, out)) as context:
        context.allows_repeats = True
        context.run.state.verdict = Verdict(note=NO_VERDICT)
        context.evolver_model.policy = context.evolver_model.load(plan.adapter)
        yield RegressionRun(lineage, context, version, work, {case.name for case in cases["done"]}, plan.barred)
        context.end("done", "nothing is being tried")


def _cases(lineage: Lineage, *, has_images: bool) -> dict[str, list[RegressionCase]]:
    """The newest work that failed its check, or to which a note has given one; and the newest that went well."""
    ledger, most = lineage.ledger, lineage.config.regression_tasks
    works, notes = ledger.all(Work), ledger.all(Note)
    failed = [
        RegressionCase(work.at, f"work-{work.number}", work, work.check) for work in works if work.passed is False
    ]
    failed += [
        RegressionCase(n.at, f"note-{n.number}", works[n.work - 1], n.check) for n in notes if n.check and n.work
    ]
    noted = {note.work for note in notes}
    well = [work for work in works if work.outcome and not work.fault and (work.passed or not work.check)]
    done = [
        RegressionCase(work.at, f"work-{work.number}", work, work.check) for work in well if work.number not in noted
    ]

    def newest(cases: list[RegressionCase]) -> list[RegressionCase]:
        distinct = {
            (case.work.instruction, case.work.workspace, case.check, *case.work.files): case
            for case in sorted(cases, key=lambda case: case.at)
            if has_images or not case.work.image
        }
        return list(distinct.values())[::-1]

    return {"work": newest(failed)[:most], "done": newest(done)[: min(most, MAX_DONE)]}
