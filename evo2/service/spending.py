"""A lineage has one budget, and many run folders spend from it at once."""

import contextlib
import time
from pathlib import Path

from evo2.core.errors import BadInput
from evo2.core.records import Usage
from evo2.service.lineage import Lineage
from evo2.service.records import Work
from evo2.store.run import RunStore

FRESH_S = 0.1


def work_folder(lineage: Lineage, number: int) -> Path:
    return lineage.home / "work" / str(number)


class LineageSpending:
    """Call it for what the lineage has spent in all its run folders but `own`."""

    def __init__(self, lineage: Lineage, own: Path | None = None) -> None:
        self._lineage, self._own = lineage, own
        self._ended, self._counted = Usage(), set[int]()
        self._last: tuple[float, Usage] | None = None

    def __call__(self) -> Usage:
        with self._lineage.ledger.locked():
            if not self._last or time.monotonic() - self._last[0] > FRESH_S:
                total = self._add_up()
                self._last = time.monotonic(), total
            return self._last[1]

    def _add_up(self) -> Usage:
        folders = list((self._lineage.home / "bench").glob("*"))
        for work in self._lineage.ledger.all(Work):
            if work.number in self._counted or (folder := work_folder(self._lineage, work.number)) == self._own:
                continue
            if work.outcome:
                self._ended += work.usage
                self._counted.add(work.number)
            else:
                folders.append(folder)
        total = self._ended
        for folder in folders:
            if folder != self._own:
                with contextlib.suppress(BadInput), RunStore(folder) as run:  # one that is only now being made
                    total += run.usage()
        return total
