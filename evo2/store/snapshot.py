"""Keeping a finished run as it was when a later command on its folder is refused."""

import contextlib
from collections.abc import Iterator

from evo2.core.errors import BadInput
from evo2.store.run import RunStore

UNFINISHED = (None, "error", "interrupted", "outage")


class StateSnapshot:
    """A run's state before a command claims its folder: why it stopped, its settings, its warnings and its verdict."""

    def __init__(self, run: RunStore) -> None:
        self._run, self._identity = run, run.state.identity
        self._rows = [] if run.state.stopped in UNFINISHED else run.db.rows("SELECT key, value FROM meta")

    @contextlib.contextmanager
    def restored_if_refused(self) -> Iterator[None]:
        """Put a finished run's state back if the block raises BadInput before it has stored or paid for anything."""
        run = self._run
        work = self._rows and run.work_stamp()
        try:
            yield
        except BadInput:
            # Under other limits, the claim has already reopened trials.
            if work == run.work_stamp() and run.state.identity == self._identity:
                with run.db.transaction():
                    run.db.rows("DELETE FROM meta")
                    for key, value in self._rows:
                        run.db.rows("INSERT INTO meta VALUES (?, ?)", key, value)
            raise
