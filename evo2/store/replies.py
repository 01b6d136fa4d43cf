"""The executor's stored replies: this run's, and those of runs that it may replay from."""

import json
from collections.abc import Iterable, Sequence

from evo2.core.records import Cost, Record
from evo2.core.text import Json
from evo2.store.run import RunStore

WITHDRAWN = "null"
"""Stands in for a reply that must be paid for again, and hides those of other runs."""


class ReplyLink(Record):
    """Leads from a key that leaves out volatile text to a stored reply. models/replay_keys.py has the method."""

    key: str
    quoted: dict[int, str]
    """The left-out values that the reply repeats, by their position among all of them."""
    seconds: list[float]
    """The left-out durations."""


class StoredReplies:
    """Finds replies by their keys, and stores new ones in `run`."""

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

    def links(self, masked_key: str) -> list[ReplyLink]:
        """Return the links from a masked key in every run, oldest first. The reply of one may be gone."""
        runs = (self.run, *self._free_runs, *self._billed_runs)
        return [link for run in runs for link in run.records(ReplyLink, f"reply/{masked_key}")]

    def save_link(self, masked_key: str, link: ReplyLink) -> None:
        self.run.save_record(f"reply/{masked_key}/{link.key}", link)

    def forget(self, keys: Iterable[str]) -> None:
        """Delete replies that nothing will ask for again, and the links to them."""
        with self.run.db.transaction():
            for key in keys:
                self.run.db.rows("DELETE FROM replies WHERE key = ?", key)
            is_link, is_dead = "key > 'reply/' AND key < 'reply0'", "substr(key, -32) NOT IN (SELECT key FROM replies)"
            self.run.db.rows(f"DELETE FROM records WHERE {is_link} AND {is_dead}")

    def withdraw(self, keys: Iterable[str]) -> None:
        with self.run.db.transaction():
            for key in keys:
                self.run.db.rows("REPLACE INTO replies VALUES (?, ?, '{}')", key, WITHDRAWN)
