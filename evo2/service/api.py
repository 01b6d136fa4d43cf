"""The Python API of an agent in service. Each method is one of its commands."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.core.errors import Evo2Error
from evo2.core.progress import Progress, ProgressCallback
from evo2.core.records import Usage
from evo2.models.providers.vllm.pool import SERVERS
from evo2.service import gate, jobs
from evo2.service.evolve import EvolveResult, evolve
from evo2.service.fault_tracker import FaultTracker, add_note, checked_text
from evo2.service.jobs import StopResult
from evo2.service.lineage import Lineage
from evo2.service.promotion import GateResult, gate_result, promote
from evo2.service.records import Cycle, GateAttempt, LineageResult, TrackedFault, Version, VersionScore, Work
from evo2.service.scoring import score_if_due, score_live
from evo2.service.spending import LineageSpending
from evo2.service.summary import write_lineage_report
from evo2.service.work import WorkResult, run_task


class Service:
    """An agent that does real tasks, and whose harness changes only through the gate: tests, review and approval.

    Its lineage is the history of that harness, kept as a git branch and the folder `lineage.home`. With `begin`, both
    are created if need be; without it, a missing lineage raises BadInput. `on_progress` is called as work goes on.

    A method that calls a model raises Outage if a server or sandbox fails, and resumes when it is called again.
    """

    def __init__(self, campaign: Campaign, *, begin: bool = False, on_progress: ProgressCallback | None = None) -> None:
        self._lineage = Lineage(campaign, begin=begin, on_progress=on_progress)

    def run(self, task: str, repository: str | Path = ".", *, files: Sequence[str] = (), check: str = "") -> WorkResult:
        """Do a task with the live harness on a copy of a git repository, and return its patch and outcome.

        `files` tells the agent where to work, as paths from the repository's top. `check` is a shell command that exits
        with 0 once the task is done. Raises BadInput if the lineage is stopped or its budget is spent.
        """
        with self._updating_report(), jobs.running_job(self._lineage.home) as job:
            return run_task(self._lineage, job, task, Path(repository), files, check)

    def feedback(
        self, note: str, *, work: int | None = None, fault: int | None = None, check: str = ""
    ) -> TrackedFault:
        """Report a problem, and return the fault that it is counted under.

        `work` is the number of the task that it is about, and `fault` that of a known fault. With a `check` command,
        that task becomes a regression task. Raises BadInput for an empty note or an unknown number.
        """
        with self._updating_report():
            return add_note(self._lineage.ledger, note, work, fault, check)

    def evolve(self, *, free: bool = False, cycles: int | None = None, fault: int | None = None) -> EvolveResult:
        """Propose fixes for recurring faults, deploy those that pass the gate, and return each cycle and attempt.

        One cycle works on one objective, and `cycles` is the most to run. `fault` is taken first, even if it is rare.
        With `free`, the evolver goes on with objectives of its own, which raises BadInput with no budget or `cycles`.
        """
        with self._exclusive_job() as job:
            return evolve(self._lineage, job, free, cycles, fault)

    def promote(self, run: str | Path, *, node: str | None = None) -> GateResult:
        """Merge a search's winner, or its variant `node`, onto the live harness, and return what the gate made of it.

        Raises BadInput if the merge conflicts, or if the search used tasks that the lineage holds out.
        """
        with self._exclusive_job() as job:
            return promote(self._lineage, job, Path(run), node)

    def show(self, attempt: int) -> GateResult:
        """Return the attempt of this number, with its diff, evidence and reviews. Raises BadInput if there is none."""
        self._lineage.live()
        return gate_result(self._lineage, self._lineage.ledger.get(GateAttempt, attempt))

    def approve(self, attempt: int) -> GateResult:
        """Deploy an attempt that waits for approval, and return it. It is blocked if its files changed after review.

        Raises BadInput if the attempt is not waiting.
        """
        with self._exclusive_job() as job:
            decided = gate.decide(self._lineage, attempt, None)
            warnings = score_if_due(self._lineage, job) if decided.state == "landed" else []
            return gate_result(self._lineage, decided, warnings)

    def reject(self, attempt: int, why: str) -> GateResult:
        """Block a waiting attempt, and return it. The evolver reads `why`. Raises BadInput if it is not waiting."""
        with self._updating_report():
            return gate_result(self._lineage, gate.decide(self._lineage, attempt, checked_text(why, "reason")))

    def rollback(self, *, to: int | None = None, why: str = "the owner asked for it") -> Version:
        """Restore the previous version, or version `to`, with no review, and return the new live version.

        It is a new commit, whose message holds `why`. Raises BadInput if there is no other version to restore.
        """
        with self._updating_report():
            version, warnings = self._lineage.roll_back(to, why)
        if on_progress := self._lineage.on_progress:
            for warning in warnings:
                on_progress(Progress("", 0, 0, None, Usage(), None, f"Warning: {warning}"))
        return version

    def score(self) -> VersionScore:
        """Return the live version's score on the test tasks. Raises BadInput if there are none, or no budget."""
        with self._exclusive_job() as job:
            return score_live(self._lineage, job)

    def snapshot(self, to: str | Path, *, version: int | None = None) -> Version:
        """Write the live harness, or `version`, to `to`, and return its Version. Raises BadInput if `to` has files."""
        return self._lineage.snapshot(version, Path(to))

    def status(self) -> LineageResult:
        """Return all that the lineage has recorded, and bring its report.html up to date. Calls no model."""
        with self._updating_report():
            return self._status()

    def stop(self) -> StopResult:
        """End the lineage's other processes, refuse new ones until `resume`, and return how many were ended."""
        return jobs.stop(self._lineage.home)

    def resume(self) -> None:
        """Allow work again after `stop`, or more cycles after too many were abandoned in a row."""
        with self._updating_report():
            jobs.resume(self._lineage.home)

    def _status(self) -> LineageResult:
        lineage, ledger = self._lineage, self._lineage.ledger
        with ledger.locked():
            return LineageResult(
                home=str(lineage.home),
                branch=lineage.config.branch,
                mode=lineage.config.mode,
                is_stopped=jobs.is_stopped(lineage.home),
                jobs=jobs.count_running(lineage.home),
                live=lineage.live().number,
                versions=ledger.all(Version),
                work=ledger.all(Work),
                faults=FaultTracker(ledger.entries()).faults,
                cycles=ledger.all(Cycle),
                attempts=ledger.all(GateAttempt),
                scores=ledger.all(VersionScore),
                warnings=lineage.warnings(),
                usage=LineageSpending(lineage)(),
            )

    @contextlib.contextmanager
    def _exclusive_job(self) -> Iterator[jobs.RunningJob]:
        with (
            self._updating_report(),
            jobs.running_job(self._lineage.home) as job,
            self._lineage.evaluation_lock(),
            SERVERS.hold(),
        ):
            yield job

    @contextlib.contextmanager
    def _updating_report(self) -> Iterator[None]:
        """Write report.html after the block. It is only a view of the ledger, so a failure to write it is ignored."""
        yield
        with contextlib.suppress(Evo2Error, OSError):
            write_lineage_report(self._status())
