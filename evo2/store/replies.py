"""The executor's stored replies: this run's, and those of runs that it may replay from."""

import json
from collections.abc import Iterable, Sequence

from evo2.core.records import Cost
from evo2.core.text import Json
from evo2.store.run import RunStore

WITHDRAWN = "null"
"""Stands in for a reply that must be paid for again, and hides those of other runs."""


class StoredReplies:
    def __init__(self, run: RunStore, others: Sequence[RunStore] = (), *, billed: bool = False) -> None:
        """If `billed`, a reply from one of the others counts as paid for."""
        self.run, self._free_runs, self._billed_runs = run, [] if billed else others, others if billed else []

    def for_helpers(self) -> "StoredReplies":
        """Return these replies for a helper model, such as a judge, whose replays are never billed again."""
        return StoredReplies(self.run, [*self._free_runs, *self._billed_runs])

    def find(self, key: str) -> tuple[Json, Cost] | None:
        """Return a reply to replay for free, with its original cost. One from another run is copied into this run."""
        for run in (self.run, *self._free_runs):
            for response, cost in run.db.rows("SELECT response, cost FROM replies WHERE key = ?", key):
                if response == WITHDRAWN:
                    return None
                if run is not self.run:
                    self.run.db.rows("REPLACE INTO replies VALUES (?, ?, ?)", key, response, cost)
                return json.loads(response), Cost.model_validate_json(cost)
        return None

    def borrow(self, key: str) -> Json | None:
        """With `billed`, return another run's reply. It spares the call, but the caller must bill it."""
        runs = [self.run, *self._billed_runs] if self._billed_runs else []
        rows = (row for run in runs for row in run.db.rows("SELECT response FROM replies WHERE key = ?", key))
        return next((json.loads(response) for (response,) in rows), None)

    def save(self, key: str, response: Json, cost: Cost) -> None:
        self.run.db.rows("REPLACE INTO replies VALUES (?, ?, ?)", key, json.dumps(response), cost.model_dump_json())

    def forget(self, keys: Iterable[str]) -> None:
        """Delete replies that nothing will ask for again."""
        with self.run.db.transaction():
            for key in keys:
                self.run.db.rows("DELETE FROM replies WHERE key = ?", key)

    def withdraw(self, keys: Iterable[str]) -> None:
        with self.run.db.transaction():
            for key in keys:
                self.run.db.rows("REPLACE INTO replies VALUES (?, ?, '{}')", key, WITHDRAWN)
