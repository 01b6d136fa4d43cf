"""A run folder. One process writes it; any number may read it meanwhile."""

import contextlib
import json
import re
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from pydantic import ValidationError

from evo2.core.errors import BadInput, Outage
from evo2.core.locks import is_locked, lock_file
from evo2.core.paths import make_private, write_atomically
from evo2.core.records import EvolverCall, Iteration, Node, Record, Trace, Trial, Usage
from evo2.core.text import digest
from evo2.store import traces
from evo2.store.database import Database
from evo2.store.harnesses import HarnessRepo
from evo2.store.state import RunState

DATABASE = "run.db"
LOCK = "run.lock"

R = TypeVar("R", bound=Record)


class RunStore:
    def __init__(self, folder: str | Path, *, writable: bool = False) -> None:
        self.folder = Path(folder)
        self._writable = writable
        with contextlib.ExitStack() as stack:
            if writable:
                stack.enter_context(self._take_lock())
            elif not (self.folder / DATABASE).is_file():
                raise BadInput(
                    f"{folder} is not a run folder (it has no {DATABASE}); give the --out of an earlier command"
                )
            self.db = Database(self.folder / DATABASE, writable=writable)
            self._locks = stack.pop_all()
        self.state = RunState(self.db)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.db.close()
        self._locks.close()

    @cached_property
    def harnesses(self) -> HarnessRepo:
        return HarnessRepo(self.folder / "harnesses.git", writable=self._writable)

    def keep_writers_out(self) -> None:
        """Lock a read-only store until it is closed. Unlike opening it to write, this works on a full disk."""
        self._locks.enter_context(self._take_lock())

    def is_live(self) -> bool:
        return is_locked(self.folder / LOCK)

    def usage(self) -> Usage:
        return Usage(**dict(self.db.rows("SELECT name, amount FROM totals")))

    def add_usage(self, **amounts: float) -> None:
        query = "INSERT INTO totals VALUES (?, ?) ON CONFLICT DO UPDATE SET amount = amount + excluded.amount"
        with self.db.transaction():
            for name, amount in amounts.items():
                self.db.rows(query, name, amount)

    def save_trial(self, trial: Trial, trace: Trace) -> None:
        """Store a trial and its trace. The trace goes first, so that every stored trial has one."""
        path = self.trace_path(trial)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, traces.pack(trace))
        except OSError as error:
            raise Outage(f"cannot write to {self.folder}: {error.strerror}; free some space", lasting=True) from error
        with self.db.transaction():
            self.db.rows(
                "REPLACE INTO trials VALUES (?, ?, ?, ?)", trial.harness, trial.task, trial.repeat, _dump(trial)
            )
            if trial.score is not None:
                self.add_usage(replayed_calls=trial.replayed_calls, replayed_tokens=trial.replayed_tokens)

    def trials(self, harness: str, task: str | None = None) -> list[Trial]:
        if task is not None:
            query = "SELECT record FROM trials WHERE harness = ? AND task = ? ORDER BY repeat"
            return self._records(Trial, query, harness, task)
        return self._records(Trial, "SELECT record FROM trials WHERE harness = ? ORDER BY task, repeat", harness)

    def trial_rows(self, *groups: Sequence[str]) -> list[tuple[Any, ...]]:
        """Each trial's row number, harness, task and repeat, and then each group of its fields as a JSON array.

        It builds no Trial, as a run may have 100,000. A group has two fields or more.
        """
        arrays = ", ".join(f"json_extract(record, {', '.join('?' * len(group))})" for group in groups)
        paths = [f"$.{field}" for group in groups for field in group]
        return self.db.rows(f"SELECT rowid, harness, task, repeat, {arrays} FROM trials ORDER BY rowid", *paths)

    def trial_at(self, row: int) -> Trial | None:
        return next(iter(self._records(Trial, "SELECT record FROM trials WHERE rowid = ?", row)), None)

    def scored_harnesses(self) -> list[str]:
        """The digest of every harness that has a trial, whether or not it became a variant."""
        return [harness for (harness,) in self.db.rows("SELECT DISTINCT harness FROM trials")]

    def scored_tasks(self) -> list[str]:
        return [task for (task,) in self.db.rows("SELECT DISTINCT task FROM trials")]

    def results(self, harness: str, repeats: int) -> list[tuple[str, float, int]]:
        """The task, score and tokens of each scored trial among the first `repeats`, again with no record built."""
        query = """SELECT task, json_extract(record, '$.score') AS score, json_extract(record, '$.tokens') FROM trials
            WHERE harness = ? AND repeat < ? AND score IS NOT NULL ORDER BY task, repeat"""
        return self.db.rows(query, harness, repeats)

    def task_counts(self, tasks: Iterable[str], repeats: int) -> dict[str, int]:
        """By harness, how many of these tasks it has tried. This reads only the index."""
        query = """SELECT harness, count(DISTINCT task) FROM trials
            WHERE +task IN (SELECT value FROM json_each(?)) AND repeat < ? GROUP BY harness"""
        return dict(self.db.rows(query, json.dumps(list(tasks)), repeats))

    def trial_count(self) -> int:
        return int(self.db.rows("SELECT count(*) FROM trials")[0][0])

    def flag_counts(self) -> dict[str, int]:
        query = """SELECT harness, count(*) FROM trials WHERE instr(record, '"flags": ["') GROUP BY harness"""
        return dict(self.db.rows(query))

    def evolvers(self) -> list[str]:
        query = "SELECT DISTINCT json_extract(record, '$.model') FROM exchanges ORDER BY 1"
        return [model for (model,) in self.db.rows(query)]

    def stamp(self) -> str:
        """A hash that changes whenever anything that a reader can see changes, except the time and the progress."""
        state = self.db.rows("SELECT * FROM meta WHERE key != 'progress'")
        return digest(state, self.work_stamp(), self.is_live())[:16]

    def work_stamp(self) -> str:
        """A hash that changes whenever a result is stored or a call is billed."""
        tables = [self.db.rows(f"SELECT * FROM {table}") for table in ("nodes", "iterations")]
        results = ("trials", "records WHERE key NOT LIKE 'task/%'")
        newest = [self.db.rows(f"SELECT rowid FROM {rows} ORDER BY rowid DESC LIMIT 1") for rows in results]
        return digest(tables, newest, self.usage().model_dump(exclude={"seconds"}))

    def trace_path(self, trial: Trial) -> Path:
        name = re.sub(r"[^A-Za-z0-9_-]", "-", trial.task)[:80]
        return self.folder / "traces" / trial.harness / f"{name}.{digest(trial.task)[:8]}.{trial.repeat}.json.gz"

    def trace(self, trial: Trial) -> Trace:
        """Read a trial's trace. It is empty if the file is gone or damaged, since no score depends on it."""
        trace, problem = traces.read(self.trace_path(trial))
        return Trace() if problem else trace

    def save_node(self, node: Node) -> None:
        self.db.rows("INSERT INTO nodes VALUES (?, ?) ON CONFLICT DO UPDATE SET record = ?2", node.id, _dump(node))

    def nodes(self) -> list[Node]:
        """Every variant, with parents before their children."""
        return self._records(Node, "SELECT record FROM nodes ORDER BY rowid")

    def save_iteration(self, iteration: Iteration) -> None:
        self.db.rows("REPLACE INTO iterations VALUES (?, ?)", iteration.number, _dump(iteration))

    def iteration(self, number: int) -> Iteration:
        return self._records(Iteration, "SELECT record FROM iterations WHERE number = ?", number)[0]

    def update_iteration(self, number: int, **fields: object) -> None:
        self.save_iteration(self.iteration(number).model_copy(update=fields))

    def iterations(self) -> list[Iteration]:
        return self._records(Iteration, "SELECT record FROM iterations ORDER BY number")

    def refused_iterations(self) -> list[Iteration]:
        query = "SELECT record FROM iterations WHERE json_type(record, '$.refusal') = 'object' ORDER BY number"
        return self._records(Iteration, query)

    def save_exchange(self, call: EvolverCall, key: str = "") -> None:
        """Store a call to the evolver. An investigation's turn or a training sample has a `key` for `record`."""
        if key:
            self.save_record(key, call)
        else:
            place = (call.iteration, call.step, call.attempt)
            self.db.rows("INSERT INTO exchanges VALUES (?, ?, ?, ?)", *place, _dump(call))

    def exchange(self, iteration: int, step: str, attempt: int) -> EvolverCall | None:
        query = "SELECT record FROM exchanges WHERE iteration = ? AND step = ? AND attempt = ?"
        return next(iter(self._records(EvolverCall, query, iteration, step, attempt)), None)

    def exchanges(self) -> list[EvolverCall]:
        return self._records(EvolverCall, "SELECT record FROM exchanges ORDER BY iteration, rowid")

    def save_record(self, key: str, record: Record) -> None:
        """Store any other record, of racing, a method or training, under a key such as `group/12/proposer`."""
        self.db.rows("INSERT INTO records VALUES (?, ?) ON CONFLICT DO UPDATE SET record = ?2", key, _dump(record))

    def record(self, kind: type[R], key: str) -> R | None:
        return next(iter(self._records(kind, "SELECT record FROM records WHERE key = ?", key)), None)

    def records(self, kind: type[R], folder: str) -> list[R]:
        """The records whose key begins with `folder/`, oldest first."""
        query = "SELECT record FROM records WHERE key > ? AND key < ? ORDER BY rowid"
        return self._records(kind, query, f"{folder}/", f"{folder}0")

    def record_keys(self, folder: str) -> list[str]:
        """The keys that begin with `folder/`, oldest first."""
        query = "SELECT key FROM records WHERE key > ? AND key < ? ORDER BY rowid"
        return [key for (key,) in self.db.rows(query, f"{folder}/", f"{folder}0")]

    def has_paid(self) -> bool:
        return bool(
            self.db.rows("SELECT 1 FROM totals WHERE name IN ('executor_calls', 'evolver_calls', 'judge_tokens')")
        )

    def clear(self) -> None:
        """Forget a start that paid for nothing."""
        with self.db.transaction():
            for table in ("meta", "totals", "trials", "nodes", "iterations", "records"):
                self.db.rows(f"DELETE FROM {table}")

    def _records(self, kind: type[R], query: str, *values: object) -> list[R]:
        return [_parse(kind, record) for (record,) in self.db.rows(query, *values)]

    def _take_lock(self) -> IO[bytes]:
        try:
            make_private(self.folder)
            names = {path.name for path in self.folder.iterdir()}
            if names and not names & {DATABASE, LOCK}:
                raise BadInput(f"{self.folder} holds other files and is not a run folder; choose another --out")
            for _ in range(10):  # a reader holds the lock for an instant to see whether the run is live
                with contextlib.suppress(BlockingIOError):
                    return lock_file(self.folder / LOCK, wait=False)
                time.sleep(0.05)
        except OSError as error:
            raise BadInput(f"cannot use {self.folder} as a run folder: {error.strerror}; choose another") from None
        raise BadInput(f"another campaign is writing to {self.folder}; stop it or choose another --out")


def _parse(kind: type[R], text: str) -> R:
    try:
        return kind.model_validate_json(text)
    except ValidationError:  # pydantic's parser is the faster, but refuses a stray surrogate
        return kind.model_validate(json.loads(text))


def _dump(record: Record) -> str:
    """Python's encoder, unlike pydantic's, takes the stray surrogates that a model's reply may hold."""
    return json.dumps(record.model_dump())
