"""`evo2 evolve`: cycles that mend the register's recurring faults, or that follow the evolver's own objectives."""

from itertools import takewhile
from typing import Literal

from evo2.core.errors import BadInput, BudgetReached
from evo2.core.progress import ProgressCallback
from evo2.core.records import Decision, Iteration, Node, Record, Refusal
from evo2.core.text import single_line
from evo2.search.component import Refused
from evo2.search.evolver.base import load_evolver
from evo2.service import gate, planning
from evo2.service.fault_tracker import FaultTracker
from evo2.service.jobs import RunningJob, running_job
from evo2.service.lineage import Lineage
from evo2.service.records import Cycle, GateAttempt, StopOrder, TrackedFault, Version
from evo2.service.regression_run import RegressionRun, open_regression_run
from evo2.service.test_scores import score_if_due

Ending = Literal["idle", "cycles", "approval", "failures", "budget"]


class EvolveResult(Record):
    cycles: list[Cycle]
    attempts: list[GateAttempt]
    """Those of these cycles."""
    live: int
    stopped: Ending
    stopped_because: str
    warnings: list[str]


def evolve(
    lineage: Lineage, free: bool, cycles: int | None, fault: int | None, on_progress: ProgressCallback | None
) -> EvolveResult:
    caps = lineage.campaign.budget
    if cycles is not None and cycles < 1:
        raise BadInput("--cycles must be 1 or more")
    if free and not (cycles or caps.usd or caps.tokens or caps.hours):
        raise BadInput("free evolution needs an end; set a `budget`, or give --cycles")
    with running_job(lineage.home) as signed, lineage.turn():
        lineage.check_open()
        evolution = _Evolution(lineage, signed, on_progress, free, fault)
        try:
            stopped, because = evolution.go_on(cycles)
        except BudgetReached as cap:
            stopped, because = "budget", f"{cap} was reached, but for lineage.reserve; raise it and run this again"
    ledger = lineage.ledger
    return EvolveResult(
        cycles=[ledger.get(Cycle, number) for number in evolution.cycles],
        attempts=[each for each in ledger.all(GateAttempt) if each.cycle in evolution.cycles],
        live=lineage.live().number,
        stopped=stopped,
        stopped_because=because,
        warnings=list(dict.fromkeys(evolution.warnings)),
    )


class _Evolution:
    def __init__(
        self, lineage: Lineage, signed: RunningJob, on_progress: ProgressCallback | None, free: bool, fault: int | None
    ) -> None:
        self._lineage, self._ledger, self._job, self._on_progress = lineage, lineage.ledger, signed, on_progress
        self._free = free
        self._asked_for = None if fault is None else FaultTracker(self._ledger.entries())[fault]
        self.cycles: list[int] = []
        self.warnings = lineage.warnings()

    def go_on(self, most: int | None) -> tuple[Ending, str]:
        """Each turn of the loop starts from the ledger, so a resume is no different."""
        lineage, limit = self._lineage, self._lineage.config.failures
        while True:
            lineage.live()
            for attempt in self._ledger.all(GateAttempt):
                if attempt.state == "passed":
                    gate.land(lineage, attempt)
                elif attempt.state == "waiting":
                    return "approval", f"attempt {attempt.number} waits for a person; see `evo2 lineage show`"
            self.warnings += score_if_due(lineage, self._job, self._on_progress)
            closed = [each for each in self._ledger.all(Cycle) if each.number in self.cycles and each.outcome != "open"]
            if self._failures() >= limit and not self._asked_for:
                return "failures", f"{limit} cycles in a row were abandoned; `evo2 lineage resume` allows more"
            if closed and closed[-1].outcome == "declined" and not closed[-1].fault:
                return "idle", "the evolver sees nothing more to improve"
            if most and len(closed) >= most:
                return "cycles", f"{most} of {most} cycles are done"
            if not (self._unfinished() or self._fault() or self._free or planning.needs_triage(self._ledger)):
                return "idle", f"no fault has been seen {lineage.config.recurs} times since it was last dealt with"
            with open_regression_run(lineage, self._job, self._on_progress) as bench:
                gate.check_gate(bench)
                bench.keep_reserve()
                self._step(bench)

    def _failures(self) -> int:
        """Over all starts, since the last new version or the owner's last order."""
        latest = takewhile(lambda entry: not isinstance(entry, Version | StopOrder), self._ledger.entries()[::-1])
        outcomes = (entry.outcome for entry in latest if isinstance(entry, Cycle) and entry.outcome != "open")
        return len(list(takewhile("abandoned".__eq__, outcomes)))

    def _unfinished(self) -> Cycle | None:
        return next((cycle for cycle in self._ledger.all(Cycle) if cycle.outcome == "open"), None)

    def _fault(self) -> TrackedFault | None:
        faults = FaultTracker(self._ledger.entries()).faults
        return self._asked_for or next((each for each in faults if each.fresh >= self._lineage.config.recurs), None)

    def _step(self, bench: RegressionRun) -> None:
        """One cycle, or as much of it as can be done from this version."""
        bench.context.evolver_model.start(bench.context.evolver_model.policy.adapter)
        if not (cycle := self._unfinished()):
            if planning.needs_triage(self._ledger):
                planning.triage(bench)
            if not (fault := self._fault()) and not self._free:
                return
            cycle, self._asked_for = self._ledger.write(Cycle(fault=fault.number if fault else None)), None
        self.cycles += [cycle.number] * (cycle.number not in self.cycles)
        for name in ("work", "search"):
            bench.try_on(name, bench.live)
        bench.note_score(bench.live)
        if not cycle.directive:
            cycle = planning.plan(bench, cycle)
            bench.context.log(f"Cycle {cycle.number}: {single_line(cycle.directive or cycle.why, 300)}")
        while cycle.outcome == "open":
            service = planning.service_facts(bench, cycle)
            if len(service.blocked) >= self._lineage.config.tries:
                cycle = self._ledger.write(cycle, outcome="abandoned", why=service.blocked[-1].objections[0])
                continue
            attempt = self._attempt(bench, cycle, service)
            why = "".join(f": {single_line(each, 300)}" for each in attempt.objections[:1])
            bench.context.log(f"Attempt {attempt.number}: {attempt.state}{why}")
            if attempt.state != "blocked":
                return

    def _attempt(self, bench: RegressionRun, cycle: Cycle, service: planning.ServiceFacts) -> GateAttempt:
        context, fault = bench.context, service.fault
        origin = [f"The evolver's own objective: {cycle.objective}"]
        if fault:
            origin = [f"For fault {fault.number} of the register, seen {fault.count} times: {fault.name}"]
        origin += [f"The cause, by the evolver: {cycle.cause}"] * bool(cycle.cause)
        origin += [f"Written by the model {bench.context.campaign.evolver_model.model or 'command'}."]
        begun = (each for each in self._ledger.all(GateAttempt) if each.cycle == cycle.number and each.state == "open")
        attempt = next(begun, None) or self._ledger.write(
            GateAttempt(version=bench.version.number, cycle=cycle.number, origin=origin)
        )
        made = self._unjudged(bench, cycle) or self._propose(bench, cycle, attempt.number)
        attempt = attempt.model_copy(update={"reason": made.reason})
        if isinstance(made, Refusal):
            return gate.block(self._lineage, attempt, "edit", [made.detail])
        if judged := self._judged(made.harness):
            return gate.block(self._lineage, attempt, "edit", [judged])
        return gate.submit(bench, attempt, context.tree.harness(made).files, service.must_fix, service.notes)

    def _propose(self, bench: RegressionRun, cycle: Cycle, number: int) -> Node | Refusal:
        made: Node | Refusal
        try:
            decision = Decision(action="revise", directive=cycle.directive)
            made = load_evolver(bench.context).propose(number, bench.live, decision)
        except Refused as refused:
            made = refused.refusal
        refusal = made if isinstance(made, Refusal) else None
        bench.context.run.save_iteration(
            Iteration(number=number, parent=bench.live.id, diagnosis=cycle.directive, refusal=refusal, done=True)
        )
        return made

    def _unjudged(self, bench: RegressionRun, cycle: Cycle) -> Node | None:
        """The cycle's last candidate, if it still fits and was stopped through no fault of its own."""
        for last in [each for each in self._ledger.all(GateAttempt) if each.cycle == cycle.number][-2:-1]:
            fits = self._ledger.get(Version, last.version).harness == bench.version.harness
            if fits and (last.state == "void" or (last.stage == "review" and not last.is_refused)):
                return next((node for node in bench.context.tree.nodes() if node.harness == last.harness), None)
        return None

    def _judged(self, harness: str) -> str:
        """An author may not ask until the reviewers agree, or bring back what was rolled back."""
        said = [f"version {each.number}" for each in self._ledger.all(Version) if each.harness == harness]
        refused = (each for each in self._ledger.all(GateAttempt) if each.harness == harness and each.is_refused)
        said += [f"attempt {each.number}, which was refused" for each in refused]
        return f"the edit gives the same harness as {said[-1]}" if said else ""
