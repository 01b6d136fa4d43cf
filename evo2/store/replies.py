"""The executor's stored replies: this run's, and those of runs that it may replay from."""

import json
from collections.abc import Sequence

from evo2.core.records import Cost
from evo2.core.text import Json
from evo2.store.run import Run


class StoredReplies:
    def __init__(self, run: Run, others: Sequence[Run] = ()) -> None:
        self._run, self._others = run, others

    def find(self, key: str) -> tuple[Json, Cost] | None:
        for run in (self._run, *self._others):
            for response, cost in run.db.rows("SELECT response, cost FROM replies WHERE key = ?", key):
                if run is not self._run:
                    self._run.db.rows("REPLACE INTO replies VALUES (?, ?, ?)", key, response, cost)
                return json.loads(response), Cost.model_validate_json(cost)
        return None

    def pay(self, key: str | None, response: Json, cost: Cost) -> None:
        db = self._run.db
        with db.transaction():
            if key:
                db.rows("INSERT INTO replies VALUES (?, ?, ?)", key, json.dumps(response), cost.model_dump_json())
            self._run.add_usage(executor_calls=1, executor_tokens=cost.tokens, usd=cost.usd)
