"""The agent's recurring faults, worked out from the ledger, and the notes that people add to them."""

import re
from collections.abc import Iterable

from evo2.core.errors import BadInput
from evo2.core.text import single_line, valid_utf8
from evo2.service.ledger import Ledger
from evo2.service.records import Cycle, GateAttempt, LedgerEntry, Note, TrackedFault, Triage, Version, Work

MAX_TEXT = 20_000


class FaultTracker:
    def __init__(self, entries: Iterable[LedgerEntry]) -> None:
        self._faults: dict[int, TrackedFault] = {}
        self._by_name: dict[str, int] = {}
        self._merged: dict[int, int] = {}
        self._of_work: dict[int, int] = {}
        self._of_cycle: dict[int | None, int | None] = {}
        self._of_attempt: dict[int | None, int | None] = {}
        self._of_version: dict[int | None, int | None] = {}
        for entry in entries:
            self._apply(entry)

    @property
    def faults(self) -> list[TrackedFault]:
        """Return the faults, the most pressing first."""
        return sorted(self._faults.values(), key=lambda fault: (-fault.fresh, -fault.count, fault.number))

    def __getitem__(self, number: int) -> TrackedFault:
        while number in self._merged:
            number = self._merged[number]
        if number not in self._faults:
            raise BadInput(f"the lineage has no fault {number}; `evo2 lineage status` lists them")
        return self._faults[number]

    def _apply(self, entry: LedgerEntry) -> None:
        match entry:
            case Work() if entry.fault:
                self._of_work[entry.number] = self._number(entry.fault)
                self._count(self._of_work[entry.number], TrackedFault(number=0, name="", works=[entry.number]))
            case Note():
                number = entry.fault or self._of_work.get(entry.work or 0) or self._number(single_line(entry.text, 120))
                self._count(number, TrackedFault(number=0, name="", notes=[entry.number]))
            case Triage():
                for one, other in entry.same.items():
                    if (merged := self[one]) != (kept := self[other]):
                        self._merged[self._faults.pop(merged.number).number] = kept.number
                        self._count(kept.number, merged, merged.count, merged.fresh)
            case Cycle() if entry.fault:
                self._of_cycle[entry.number] = entry.fault
                fix = entry.why if entry.outcome == "declined" else entry.directive
                closed = {} if entry.outcome == "open" else {"fresh": 0}
                diagnosis = {"cause": entry.cause, "fix": fix} if fix else {}
                self._update(entry.fault, state=entry.outcome, **diagnosis, **closed)
            case GateAttempt():
                self._of_attempt[entry.number] = self._of_cycle.get(entry.cycle)
            case Version():
                self._of_version[entry.number] = self._of_attempt.get(entry.attempt)
                if undone := self._of_version.get(entry.undoes):
                    self._update(undone, state="open")

    def _number(self, name: str) -> int:
        words = " ".join(re.findall(r"\w+", name.casefold())) or name
        if words not in self._by_name:
            number = self._by_name[words] = len(self._by_name) + 1
            self._faults[number] = TrackedFault(number=number, name=name)
        return self._by_name[words]

    def _count(self, number: int, seen: TrackedFault, count: int = 1, fresh: int = 1) -> None:
        fault = self[number]
        self._update(
            number,
            count=fault.count + count,
            fresh=fault.fresh + fresh,
            works=sorted(fault.works + seen.works),
            notes=sorted(fault.notes + seen.notes),
        )

    def _update(self, number: int, **fields: object) -> None:
        fault = self[number]
        self._faults[fault.number] = fault.model_copy(update=fields)


def add_note(ledger: Ledger, text: str, work: int | None, fault: int | None, check: str) -> TrackedFault:
    """Record a note, and return the fault that it is counted under."""
    if check and work is None:
        raise BadInput("a --check needs the task that it is for; add --work N")
    text, check = checked_text(text, "note"), check and checked_text(check, "check")
    if work is not None and not ledger.get(Work, work).outcome:
        raise BadInput(f"work {work} has not ended; run its command again, or leave out --work")
    number = None if fault is None else FaultTracker(ledger.entries())[fault].number
    note = ledger.write(Note(text=text, work=work, fault=number, check=check))
    return next(each for each in FaultTracker(ledger.entries()).faults if note.number in each.notes)


def checked_text(text: str, what: str) -> str:
    text = valid_utf8(text).removeprefix("\ufeff").replace("\r\n", "\n").strip()
    if not text or "\0" in text:
        raise BadInput(f"the {what} is empty, or is not text; write one")
    if len(text) > MAX_TEXT:
        raise BadInput(f"the {what} is over the limit of {MAX_TEXT:,} characters; shorten it")
    return text
