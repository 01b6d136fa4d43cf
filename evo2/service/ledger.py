"""ledger.jsonl: an append-only log that any number of processes share. Each line's hash covers all lines before it."""

import codecs
import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from evo2.core.errors import BadInput, Outage
from evo2.core.locks import lock_file
from evo2.core.text import digest
from evo2.service.records import Cycle, GateAttempt, LedgerEntry, Note, StopOrder, Triage, Version, VersionScore, Work

FORMAT = 1
KINDS: dict[str, type[LedgerEntry]] = {
    "version": Version,
    "work": Work,
    "note": Note,
    "triage": Triage,
    "cycle": Cycle,
    "attempt": GateAttempt,
    "score": VersionScore,
    "order": StopOrder,
}
"""These names are stored, so they must never change."""
KIND_NAMES = {kind: name for name, kind in KINDS.items()}

E = TypeVar("E", bound=LedgerEntry)


class Ledger:
    def __init__(self, path: Path) -> None:
        self._path, self._lock, self._is_locked = path, threading.RLock(), False
        self._entries: list[LedgerEntry] = []
        self._latest: dict[type[LedgerEntry], dict[int, LedgerEntry]] = {kind: {} for kind in KINDS.values()}
        self._hash, self._offset, self._ends_line = "", 0, True

    def entries(self) -> list[LedgerEntry]:
        """Return every entry, in the order of writing."""
        with self._lock:
            self._read_new_lines()
            return list(self._entries)

    def all(self, kind: type[E]) -> list[E]:
        """Return the latest state of each entry of this kind, oldest first."""
        with self._lock:
            self._read_new_lines()
            return [entry for entry in self._latest[kind].values() if isinstance(entry, kind)]

    def get(self, kind: type[E], number: int) -> E:
        known = self.all(kind)
        if not 0 < number <= len(known):
            hint = f"they go from 1 to {len(known)}" if known else "there is none yet"
            raise BadInput(f"the lineage has no {KIND_NAMES[kind]} {number}; {hint}")
        return known[number - 1]

    def write(self, entry: E, **changes: object) -> E:
        """Append the entry with these `changes`, and return it with its number once it is on the disk."""
        with self.locked():
            self._read_new_lines()
            number = entry.number or len(self._latest[type(entry)]) + 1
            entry = entry.model_copy(update={**changes, "number": number, "at": round(time.time(), 3)})
            body = {"format": FORMAT, "kind": KIND_NAMES[type(entry)], **entry.model_dump(mode="json")}
            line = "\n" * (not self._ends_line) + json.dumps({**body, "hash": digest(self._hash, body)}) + "\n"
            try:
                with self._path.open("ab") as file:
                    file.truncate(self._offset)  # only what a crash left of a line
                    file.write(line.encode())
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise Outage(f"cannot write to {self._path}: {error.strerror}; free some space") from error
            return entry

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from writing while the block lasts. Keep it short, as a rollback waits for it."""
        with self._lock:
            if self._is_locked:
                yield
                return
            with lock_file(self._path):
                self._is_locked = True
                try:
                    yield
                finally:
                    self._is_locked = False

    def _read_new_lines(self) -> None:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if text := line.removeprefix(codecs.BOM_UTF8).strip():
                    try:
                        body = json.loads(text)
                    except (ValueError, RecursionError):
                        if not line.endswith(b"\n"):
                            return
                        body = None
                    self._add(body)
                self._offset, self._ends_line = self._offset + len(line), line.endswith(b"\n")

    def _add(self, body: object) -> None:
        if not isinstance(body, dict) or body.pop("hash", None) != (expected := digest(self._hash, body)):
            raise BadInput(f"{self._path} was changed at entry {len(self._entries) + 1}; restore it from a copy")
        if (found := body.pop("format")) > FORMAT:
            raise BadInput(f"{self._path} has format {found}, and this version reads up to {FORMAT}; upgrade evo2")
        try:
            entry = KINDS[body.pop("kind")].model_validate(body)
        except (KeyError, ValueError):
            number = len(self._entries) + 1
            raise BadInput(f"entry {number} of {self._path} is of another version of evo2; upgrade evo2") from None
        self._entries.append(entry)
        self._latest[type(entry)][entry.number], self._hash = entry, expected
