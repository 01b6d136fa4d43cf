"""The executor's stored replies: this run's, and those of runs that it may replay from."""

import json
from collections.abc import Iterable, Mapping, Sequence

from evo2.core.records import Cost
from evo2.core.text import Json
from evo2.store.run import RunStore

WITHDRAWN = "null"
"""Stands in for a reply that must be paid for again, and hides those of other runs."""


class StoredReplies:
    def __init__(
        self, run: RunStore, others: Sequence[RunStore] = (), *, billed: bool = False, payer: str = "executor"
    ) -> None:
        """If `billed`, a reply from one of the others counts as paid for."""
        self._run, self._others, self._lenders = run, [] if billed else others, others if billed else []
        self._payer = payer

    def of(self, payer: str) -> "StoredReplies":
        """The same replies, for a helper. What another run paid a helper for is never billed again."""
        return StoredReplies(self._run, [*self._others, *self._lenders], payer=payer)

    def find(self, key: str) -> tuple[Json, Cost] | None:
        for run in (self._run, *self._others):
            for response, cost in run.db.rows("SELECT response, cost FROM replies WHERE key = ?", key):
                if response == WITHDRAWN:
                    return None
                if run is not self._run:
                    self._run.db.rows("REPLACE INTO replies VALUES (?, ?, ?)", key, response, cost)
                return json.loads(response), Cost.model_validate_json(cost)
        return None

    def borrow(self, key: str) -> Json | None:
        runs = [self._run, *self._lenders] if self._lenders else []
        rows = (row for run in runs for row in run.db.rows("SELECT response FROM replies WHERE key = ?", key))
        found: Json | None = next((json.loads(response) for (response,) in rows), None)
        return found

    def pay(self, key: str | None, response: Json, cost: Cost, *, borrowed: bool = False) -> None:
        db = self._run.db
        with db.transaction():
            if key:
                db.rows("REPLACE INTO replies VALUES (?, ?, ?)", key, json.dumps(response), cost.model_dump_json())
            self._bill(cost.tokens, cost.usd)
            if borrowed:
                self._run.add_usage(borrowed_tokens=cost.tokens, borrowed_usd=cost.usd)

    def pay_all(self, replies: Mapping[str, tuple[Json, Cost]]) -> None:
        db, costs = self._run.db, [cost for _, cost in replies.values()]
        with db.transaction():
            for key, (response, cost) in replies.items():
                db.rows("REPLACE INTO replies VALUES (?, ?, ?)", key, json.dumps(response), cost.model_dump_json())
            self._bill(sum(cost.tokens for cost in costs), sum(cost.usd for cost in costs))

    def forget(self, keys: Iterable[str]) -> None:
        """For replies that nothing will ask for again."""
        with self._run.db.transaction():
            for key in keys:
                self._run.db.rows("DELETE FROM replies WHERE key = ?", key)

    def withdraw(self, keys: Iterable[str]) -> None:
        with self._run.db.transaction():
            for key in keys:
                self._run.db.rows("REPLACE INTO replies VALUES (?, ?, '{}')", key, WITHDRAWN)

    def notes(self, key: str) -> list[str]:
        return list(self._run.get(key, []))

    def add_note(self, key: str, note: str) -> None:
        self._run.set(**{key: [*self.notes(key), note]})

    def _bill(self, tokens: int, usd: float) -> None:
        calls = {"executor_calls": 1} if self._payer == "executor" else {}
        self._run.add_usage(**calls, **{f"{self._payer}_tokens": tokens}, usd=usd)
