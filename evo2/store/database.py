"""run.db: its format, and a connection that threads can share."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evo2.core.errors import BadInput, Outage, Stopped

FORMAT = 1
APPLICATION_ID = 0x45564F32
SCHEMA = f"""
BEGIN;
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE totals (name TEXT PRIMARY KEY, amount NUMERIC NOT NULL);
CREATE TABLE replies (key TEXT PRIMARY KEY, response TEXT NOT NULL, cost TEXT NOT NULL);
CREATE TABLE trials (
    harness TEXT, task TEXT, repeat INTEGER, record TEXT NOT NULL, PRIMARY KEY (harness, task, repeat)
);
CREATE TABLE nodes (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE iterations (number INTEGER PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE exchanges (
    iteration INTEGER, step TEXT, attempt INTEGER, record TEXT NOT NULL, PRIMARY KEY (iteration, step, attempt)
);
CREATE TABLE records (key TEXT PRIMARY KEY, record TEXT NOT NULL);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Database:
    def __init__(self, path: Path, *, writable: bool) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._closed = False
        with self._translate_errors():
            self._connection = self._connect(writable)
            try:
                self._check_format(writable)
            except BaseException:
                self.close()
                raise

    def rows(self, query: str, *values: object) -> list[Any]:
        with self._lock, self._translate_errors():
            return self._connection.execute(query, values).fetchall()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the block's writes together, and give its reads one view. A nested block joins the outer one."""
        with self._lock, self._translate_errors():
            if self._connection.in_transaction:
                yield
                return
            with self._connection:
                self._connection.execute("BEGIN")
                yield

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._connection.close()

    def _connect(self, writable: bool) -> sqlite3.Connection:
        def connect(options: str) -> sqlite3.Connection:
            uri = f"{self.path.absolute().as_uri()}?{options}"
            connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False, timeout=30)
            connection.execute("PRAGMA user_version")
            return connection

        try:
            return connect("mode=rwc" if writable else "mode=ro")
        except sqlite3.OperationalError:
            if writable:
                raise
            return connect("immutable=1")  # a folder that we may not write to cannot hold SQLite's shared memory

    def _check_format(self, writable: bool) -> None:
        if writable and not self.rows("SELECT name FROM sqlite_master"):
            self._connection.execute("PRAGMA journal_mode = WAL")
            self._connection.executescript(SCHEMA)
        if self.rows("PRAGMA application_id")[0][0] != APPLICATION_ID:
            raise BadInput(f"{self.path} is not the database of a run; give a run folder")
        if (found := self.rows("PRAGMA user_version")[0][0]) > FORMAT:
            raise BadInput(f"{self.path} has format {found}, and this version reads up to {FORMAT}; upgrade evo2")
        # A commit then survives any kill of the process without waiting for the disk.
        self._connection.execute("PRAGMA synchronous = NORMAL")

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        if self._closed:
            raise Stopped
        try:
            yield
        except sqlite3.OperationalError as error:
            raise Outage(f"cannot use {self.path}: {error}; free some disk space", lasting=True) from error
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:
                raise
            raise BadInput(f"{self.path} is damaged ({error}); restore it from a copy") from error
