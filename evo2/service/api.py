"""What the commands for an agent in service do, as one class."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.core.errors import Evo2Error
from evo2.core.progress import Progress, ProgressCallback
from evo2.core.records import Usage
from evo2.service import jobs, promotion
from evo2.service.evolve import EvolveResult, evolve
from evo2.service.fault_tracker import add_note
from evo2.service.jobs import StopResult
from evo2.service.lineage import Lineage
from evo2.service.promotion import GateResult
from evo2.service.records import GateAttempt, LineageResult, TrackedFault, Version, VersionScore
from evo2.service.status import read_status
from evo2.service.summary import write_lineage_report
from evo2.service.test_scores import score_live
from evo2.service.work import WorkResult, do_work


class Service:
    """A campaign's lineage. With `begin`, its branch and its folder are made if they are not there."""

    def __init__(self, campaign: Campaign, *, begin: bool = False, on_progress: ProgressCallback | None = None) -> None:
        self._lineage, self._on_progress = Lineage(campaign, begin=begin), on_progress

    def run(self, task: str, repository: str | Path = ".", *, files: Sequence[str] = (), check: str = "") -> WorkResult:
        """Do a task on a copy of a repository, in the `files` if any are named.

        `check` is a shell command that ends well once it is done.
        """
        with self._reporting():
            return do_work(self._lineage, task, Path(repository), files, check, self._on_progress)

    def feedback(
        self, note: str, *, work: int | None = None, fault: int | None = None, check: str = ""
    ) -> TrackedFault:
        """Add a note to the register. With a `check`, that `work` becomes a regression task."""
        with self._reporting():
            return add_note(self._lineage.ledger, note, work, fault, check)

    def evolve(self, *, free: bool = False, cycles: int | None = None, fault: int | None = None) -> EvolveResult:
        """Mend the faults that recur, `fault` first. If `free`, go on with the evolver's own objectives."""
        with self._reporting():
            return evolve(self._lineage, free, cycles, fault, self._on_progress)

    def promote(self, run: str | Path, *, node: str | None = None) -> GateResult:
        """Send a search's winner, or its variant `node`, through the gate."""
        with self._reporting():
            return promotion.promote(self._lineage, Path(run), node, self._on_progress)

    def show(self, attempt: int) -> GateResult:
        self._lineage.live()
        return promotion.gate_result(self._lineage, self._lineage.ledger.get(GateAttempt, attempt))

    def approve(self, attempt: int) -> GateResult:
        with self._reporting():
            return promotion.approve(self._lineage, attempt, self._on_progress)

    def reject(self, attempt: int, why: str) -> GateResult:
        with self._reporting():
            return promotion.reject(self._lineage, attempt, why)

    def rollback(self, *, to: int | None = None, why: str = "the owner asked for it") -> Version:
        """Restore the version before, or version `to`, at once. Gives the new live version."""
        with self._reporting():
            version, warnings = self._lineage.roll_back(to, why)
        if self._on_progress:
            for warning in warnings:
                self._on_progress(Progress("", 0, 0, None, Usage(), None, f"Warning: {warning}"))
        return version

    def score(self) -> VersionScore:
        """Score the live version on the test tasks."""
        with self._reporting(), jobs.running_job(self._lineage.home) as job, self._lineage.turn():
            return score_live(self._lineage, job, self._on_progress)

    def snapshot(self, to: str | Path, *, version: int | None = None) -> Version:
        """Write a version as a harness folder, for a benchmark or a search."""
        return self._lineage.snapshot(version, Path(to))

    def status(self) -> LineageResult:
        with self._reporting():
            return read_status(self._lineage)

    def stop(self) -> StopResult:
        """End every other process that works for the lineage, and refuse new ones until `resume`."""
        return jobs.stop(self._lineage.home)

    def resume(self) -> None:
        with self._reporting():
            jobs.resume(self._lineage.home)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """The report is a view of the ledger, so a failure to write it loses nothing."""
        yield
        with contextlib.suppress(Evo2Error, OSError):
            write_lineage_report(read_status(self._lineage))
