"""`evo2 run`: one real task with the live harness, and the automatic rollback of a version that will not run."""

import contextlib
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

from evo2.core.episode import Task
from evo2.core.errors import BadInput, BudgetReached
from evo2.core.files import Files, is_inside
from evo2.core.locks import lock_file
from evo2.core.paths import write_atomically
from evo2.core.records import Record, Trace, Trial
from evo2.core.text import digest
from evo2.evaluate.context import RunContext
from evo2.evaluate.inputs import RunInputs
from evo2.evaluate.trial.run import DryRun
from evo2.service.fault_tracker import checked_text
from evo2.service.jobs import RunningJob
from evo2.service.lineage import Lineage
from evo2.service.records import Version, Work
from evo2.service.repository import UserRepository
from evo2.service.spending import LineageSpending, work_folder
from evo2.service.work_tasks import Workspaces, WorkTasks, work_task, working_tree_files
from evo2.suites.command_suite import NO_PROGRAM, with_error
from evo2.traces.failures import failure_kind

PATCH = "change.patch"


class WorkResult(Record):
    """What `Service.run` did. `work` has the outcome, and whether the check passed."""

    work: Work
    patch: str
    """The agent's changes, for `git apply` in the repository's top folder."""
    run: str
    """A run folder, with the trace and the patch."""
    warnings: list[str]


def run_task(
    lineage: Lineage, job: RunningJob, instruction: str, folder: Path, paths: Sequence[str], check: str
) -> WorkResult:
    instruction, check = checked_text(instruction, "task"), check and checked_text(check, "check")
    paths = [posixpath.normpath(path) for path in paths]
    for path in paths:
        if not is_inside(path) or not path.isprintable():
            raise BadInput(f"--file {path!r} must be a path from the repository's top, such as src/app.py")
    repository = UserRepository.containing(folder)
    files = working_tree_files(repository, lineage.campaign)
    with lineage.ledger.locked():
        workspace = Workspaces(lineage.home).save(files)
    request = Work(instruction=instruction, files=paths, check=check, workspace=workspace, version=0)
    return _TaskRun(lineage, job, repository, files).run(request)


class _TaskRun:
    def __init__(self, lineage: Lineage, job: RunningJob, repository: UserRepository, files: Files) -> None:
        self._lineage, self._job, self._repository, self._files = lineage, job, repository, files
        self._warnings: list[str] = []

    def run(self, request: Work) -> WorkResult:
        lineage, live = self._lineage, self._lineage.live()
        try:
            harness = lineage.harness(live)
        except BadInput as error:
            if not self._roll_back(live, f"it cannot be loaded: {error}"):
                raise
            return self.run(request)
        tasks = lineage.campaign.tasks.model_copy(update={"repeats": 1, "split_file": None})
        campaign = lineage.campaign.model_copy(update={"tasks": tasks})
        inputs = RunInputs(campaign, harness, WorkTasks([], campaign))
        with contextlib.closing(inputs.open_backend()) as backend:
            self._job.record_backend(backend.name)
            image = campaign.sandbox.image if backend.runs_images else ""
            facts = {"version": live.number, "image": image, "terms": digest(inputs.identity(backend))[:12]}
        with self._resume_or_begin(request.model_copy(update=facts)) as work:
            task = work_task(f"work-{work.number}", work, self._files, work.check)
            inputs = RunInputs(campaign, harness, WorkTasks([task], campaign, self._repository.ignored))
            out = work_folder(lineage, work.number)
            with RunContext.open(inputs, out, "run", lineage.on_progress, LineageSpending(lineage, out)) as context:
                trial, trace = self._run_trial(context, task)
                has_started = DryRun(trial, "", None).started
                unstartable = not has_started and self._previous_version_starts(context, live, task)
                work = self._record_outcome(context, work, trial, trace)
        if unstartable and self._roll_back(live, f"it fails to start on work {work.number}, and the one before starts"):
            return self.run(request)
        recent = [each for each in lineage.ledger.all(Work) if each.version == live.number and each.outcome]
        limit = lineage.config.crashes
        if [each.outcome for each in recent[-limit:]] == ["crashed"] * limit:
            self._roll_back(live, f"it crashed on {limit} tasks in a row")
        return WorkResult(work=work, patch=trace.patch or "", run=str(out), warnings=self._warnings)

    @contextlib.contextmanager
    def _resume_or_begin(self, request: Work) -> Iterator[Work]:
        """Lock and yield the same work if it was cut short and no other process has it, or else new work."""
        ledger = self._lineage.ledger
        with contextlib.ExitStack() as stack:

            def claim(work: Work) -> bool:
                (folder := work_folder(self._lineage, work.number)).mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(BlockingIOError):
                    stack.enter_context(lock_file(folder.with_suffix(".lock"), wait=False))
                    return True
                return False

            with ledger.locked():
                same = (each for each in ledger.all(Work) if each.model_copy(update={"number": 0, "at": 0}) == request)
                if not (work := next(filter(claim, same), None)):
                    claim(work := ledger.write(request))
            yield work

    def _run_trial(self, context: RunContext, task: Task) -> tuple[Trial, Trace]:
        context.run.state.tasks = [task.id]
        context.begin_phase("work")
        try:
            (trial,) = context.evaluator.score(context.inputs.harness, [task])
        except BudgetReached as cap:
            raise BadInput(f"the lineage has reached its {cap}; raise it, and run this again to go on") from None
        trace = context.run.trace(trial)
        write_atomically(context.run.folder / PATCH, (trace.patch or "").encode())
        context.end_run("done", "the task was tried")
        return trial, trace

    def _record_outcome(self, context: RunContext, work: Work, trial: Trial, trace: Trace) -> Work:
        fault = failure_kind(trial) if trial.outcome != "finished" or trial.score != 1 else ""
        fault += with_error(trace.output) if trial.outcome == "crashed" else ""
        passed = trial.score == 1 if work.check else None
        if trial.feedback.startswith(NO_PROGRAM):
            self._warnings.append("the check names a program that the sandbox lacks; set sandbox.image to one with it")
            fault, passed = "" if trial.outcome == "finished" else fault, None
        if unchecked := [path for path in trace.left_out if work.check]:
            self._warnings.append(f"the check ran without the agent's change to {', '.join(unchecked[:5])}")
        context.save_clock()
        return self._lineage.ledger.write(
            work,
            outcome=trial.outcome,
            passed=passed,
            fault=fault,
            feedback="\n".join(filter(None, [trial.note, trial.feedback if trial.score != 1 else ""])),
            usage=context.run.usage(),
        )

    def _previous_version_starts(self, context: RunContext, live: Version, task: Task) -> bool:
        """Return whether the previous version starts on this task. If it does not either, the task is to blame."""
        with contextlib.suppress(BadInput):
            earlier = self._lineage.harness(self._lineage.ledger.get(Version, live.back or 0))
            return context.evaluator.dry_runs(earlier, [task])[0].started
        return False

    def _roll_back(self, version: Version, why: str) -> bool:
        """Roll back, and return whether it did. A rollback is never undone, or bad tasks could undo every version."""
        with self._lineage.ledger.locked():
            if not version.back or version.cause == "rollback" or self._lineage.live() != version:
                return False
            _, warnings = self._lineage.roll_back(None, why)
        self._warnings.append(f"version {version.number} was rolled back to version {version.back}, as {why}")
        self._warnings += warnings
        return True
