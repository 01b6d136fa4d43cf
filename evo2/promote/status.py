"""A lineage as plain records."""

from evo2.core.lineage import Attempt, Cycle, LineageResult, Score, Version, Work
from evo2.promote import jobs
from evo2.promote.bill import Bill
from evo2.promote.lineage import Lineage
from evo2.promote.register import Register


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
            faults=Register(ledger.entries()).faults,
            cycles=ledger.all(Cycle),
            attempts=ledger.all(Attempt),
            scores=ledger.all(Score),
            warnings=lineage.warnings(),
            usage=Bill(lineage)(),
        )
