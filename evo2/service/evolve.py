"""`evo2 evolve`: cycles that each fix one recurring fault, or follow one of the evolver's own objectives."""

from itertools import takewhile
from typing import Literal

from evo2.core.errors import BadInput, BudgetReached
from evo2.core.records import Decision, Iteration, Node, Record, Refusal
from evo2.core.text import single_line
from evo2.search.component import Refused
from evo2.search.evolver.base import load_evolver
from evo2.service import gate, planning
from evo2.service.fault_tracker import FaultTracker
from evo2.service.jobs import RunningJob
from evo2.service.lineage import Lineage
from evo2.service.records import Cycle, GateAttempt, StopOrder, TrackedFault, Version
from evo2.service.regression_run import RegressionRun, open_regression_run
from evo2.service.scoring import score_if_due

Ending = Literal["idle", "cycles", "approval", "failures", "budget"]


class EvolveResult(Record):
    """What one call of `Service.evolve` did: its cycles, their attempts, and why it stopped."""

    cycles: list[Cycle]
    attempts: list[GateAttempt]
    live: int
    """The number of the version that is live now."""
    stopped: Ending
    stopped_because: str
    warnings: list[str]


def evolve(lineage: Lineage, job: RunningJob, free: bool, cycles: int | None, fault: int | None) -> EvolveResult:
    caps = lineage.campaign.budget
    if cycles is not None and cycles < 1:
        raise BadInput("--cycles must be 1 or more")
    if free and not (cycles or caps.usd or caps.tokens or caps.hours):
        raise BadInput("free evolution needs an end; set a `budget`, or give --cycles")
    lineage.check_can_land()
    evolution = _Evolution(lineage, job, free, fault)
    try:
        stopped, because = evolution.run(cycles)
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
    def __init__(self, lineage: Lineage, job: RunningJob, free: bool, fault: int | None) -> None:
        self._lineage, self._ledger, self._job, self._free = lineage, lineage.ledger, job, free
        self._first_fault = None if fault is None else FaultTracker(self._ledger.entries())[fault]
        self.cycles: list[int] = []
        self.warnings = lineage.warnings()

    def run(self, max_cycles: int | None) -> tuple[Ending, str]:
        """Run cycles, and return why they stopped. Each pass starts from the ledger, so resuming is no special case."""
        lineage, limit = self._lineage, self._lineage.config.failures
        while True:
            lineage.live()
            for attempt in self._ledger.all(GateAttempt):
                if attempt.state == "passed":
                    gate.land(lineage, attempt)
                elif attempt.state == "waiting":
                    return "approval", f"attempt {attempt.number} waits for a person; see `evo2 lineage show`"
            self.warnings += score_if_due(lineage, self._job)
            closed = [each for each in self._ledger.all(Cycle) if each.number in self.cycles and each.outcome != "open"]
            if self._abandoned_in_a_row() >= limit and not self._first_fault:
                return "failures", f"{limit} cycles in a row were abandoned; `evo2 lineage resume` allows more"
            if closed and closed[-1].outcome == "declined" and not closed[-1].fault:
                return "idle", "the evolver sees nothing more to improve"
            if max_cycles and len(closed) >= max_cycles:
                return "cycles", f"{max_cycles} of {max_cycles} cycles are done"
            if not (self._open_cycle() or self._next_fault() or self._free or planning.needs_triage(self._ledger)):
                return "idle", f"no fault has been seen {lineage.config.recurs} times since it was last dealt with"
            with open_regression_run(lineage, self._job) as regression:
                gate.check_settings(regression)
                regression.keep_reserve()
                self._run_cycle(regression)

    def _abandoned_in_a_row(self) -> int:
        """Count the latest abandoned cycles, since the last new version, stop or resume."""
        latest = takewhile(lambda entry: not isinstance(entry, Version | StopOrder), self._ledger.entries()[::-1])
        outcomes = (entry.outcome for entry in latest if isinstance(entry, Cycle) and entry.outcome != "open")
        return len(list(takewhile("abandoned".__eq__, outcomes)))

    def _open_cycle(self) -> Cycle | None:
        return next((cycle for cycle in self._ledger.all(Cycle) if cycle.outcome == "open"), None)

    def _next_fault(self) -> TrackedFault | None:
        faults = FaultTracker(self._ledger.entries()).faults
        return self._first_fault or next((each for each in faults if each.fresh >= self._lineage.config.recurs), None)

    def _run_cycle(self, regression: RegressionRun) -> None:
        """Run one cycle, or as much of it as can be done from this version."""
        regression.context.evolver_model.start(regression.context.evolver_model.policy.adapter)
        if not (cycle := self._open_cycle()):
            if planning.needs_triage(self._ledger):
                planning.triage(regression)
            if not (fault := self._next_fault()) and not self._free:
                return
            cycle, self._first_fault = self._ledger.write(Cycle(fault=fault.number if fault else None)), None
        if cycle.number not in self.cycles:
            self.cycles.append(cycle.number)
        for name in ("work", "search"):
            regression.evaluate(name, regression.live)
        regression.save_score(regression.live)
        if not cycle.directive:
            cycle = planning.plan(regression, cycle)
            regression.context.log(f"Cycle {cycle.number}: {single_line(cycle.directive or cycle.why, 300)}")
        while cycle.outcome == "open":
            service = planning.service_facts(regression, cycle)
            if len(service.blocked) >= self._lineage.config.tries:
                cycle = self._ledger.write(cycle, outcome="abandoned", why=service.blocked[-1].objections[0])
                continue
            attempt = self._attempt(regression, cycle, service)
            why = "".join(f": {single_line(each, 300)}" for each in attempt.objections[:1])
            regression.context.log(f"Attempt {attempt.number}: {attempt.state}{why}")
            if attempt.state != "blocked":
                return

    def _attempt(self, regression: RegressionRun, cycle: Cycle, service: planning.ServiceFacts) -> GateAttempt:
        context, fault = regression.context, service.fault
        origin = [f"The evolver's own objective: {cycle.objective}"]
        if fault:
            origin = [f"For fault {fault.number} of the register, seen {fault.count} times: {fault.name}"]
        origin += [f"The cause, by the evolver: {cycle.cause}"] * bool(cycle.cause)
        origin += [f"Written by the model {context.campaign.evolver_model.model or 'command'}."]
        opened = (each for each in self._ledger.all(GateAttempt) if each.cycle == cycle.number and each.state == "open")
        attempt = next(opened, None) or self._ledger.write(
            GateAttempt(version=regression.version.number, cycle=cycle.number, origin=origin)
        )
        candidate = self._retryable_candidate(regression, cycle) or self._propose(regression, cycle, attempt.number)
        attempt = attempt.model_copy(update={"reason": candidate.reason})
        if isinstance(candidate, Refusal):
            return gate.block(self._lineage, attempt, "edit", [candidate.detail])
        if objection := self._repeat_objection(candidate.harness):
            return gate.block(self._lineage, attempt, "edit", [objection])
        return gate.submit(regression, attempt, context.tree.harness(candidate).files, service.must_fix, service.notes)

    def _propose(self, regression: RegressionRun, cycle: Cycle, number: int) -> Node | Refusal:
        candidate: Node | Refusal
        try:
            decision = Decision(action="revise", directive=cycle.directive)
            candidate = load_evolver(regression.context).propose(number, regression.live, decision)
        except Refused as refused:
            candidate = refused.refusal
        refusal = candidate if isinstance(candidate, Refusal) else None
        regression.context.run.save_iteration(
            Iteration(number=number, parent=regression.live.id, diagnosis=cycle.directive, refusal=refusal, done=True)
        )
        return candidate

    def _retryable_candidate(self, regression: RegressionRun, cycle: Cycle) -> Node | None:
        """Return the cycle's last candidate, if it still fits and was stopped through no fault of its own."""
        for last in [each for each in self._ledger.all(GateAttempt) if each.cycle == cycle.number][-2:-1]:
            fits = self._ledger.get(Version, last.version).harness == regression.version.harness
            if fits and (last.state == "void" or (last.stage == "review" and not last.is_refused)):
                return next((node for node in regression.context.tree.nodes() if node.harness == last.harness), None)
        return None

    def _repeat_objection(self, harness: str) -> str:
        """Object to a harness that was refused or live before, so that it is not resubmitted until reviewers agree."""
        earlier = [f"version {each.number}" for each in self._ledger.all(Version) if each.harness == harness]
        refused = (each for each in self._ledger.all(GateAttempt) if each.harness == harness and each.is_refused)
        earlier += [f"attempt {each.number}, which was refused" for each in refused]
        return f"the edit gives the same harness as {earlier[-1]}" if earlier else ""
