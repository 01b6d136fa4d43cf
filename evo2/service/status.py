"""A lineage as plain records."""

from evo2.service import jobs
from evo2.service.fault_tracker import FaultTracker
from evo2.service.lineage import Lineage
from evo2.service.records import Cycle, GateAttempt, LineageResult, Version, VersionScore, Work
from evo2.service.spending import LineageSpending


def read_status(lineage: Lineage) -> LineageResult:
    ledger = lineage.ledger
    with ledger.held():
        return LineageResult(
            home=str(lineage.home),
            branch=lineage.config.branch,
            mode=lineage.config.mode,
            is_stopped=jobs.is_stopped(lineage.home),
            jobs=jobs.running(lineage.home),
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
