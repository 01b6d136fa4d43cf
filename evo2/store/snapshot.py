"""Keeping a finished run as it was when a later command on its folder is refused."""

import contextlib
from collections.abc import Iterator

from evo2.core.errors import BadInput
from evo2.store.run import RunStore

UNFINISHED = (None, "error", "interrupted", "outage")


class StateSnapshot:
    """A run's state before a command claims its folder: why it stopped, its settings, its warnings and its verdict."""

    def __init__(self, run: RunStore) -> None:
        self._run, is_finished = run, run.state.stopped not in UNFINISHED
        # The claim rewrites the task cards, so their digest stays as it leaves it.
        self._rows = run.db.rows("SELECT key, value FROM meta WHERE key != 'cards'")
        self._work = run.work_stamp() if is_finished else None

    @contextlib.contextmanager
    def restored_if_refused(self) -> Iterator[None]:
        """Put a finished run's state back if the block raises BadInput while its results and its bill are unchanged."""
        run = self._run
        try:
            yield
        except BadInput:
            if self._work == run.work_stamp():
                with run.db.transaction():
                    run.db.rows("DELETE FROM meta WHERE key != 'cards'")
                    for key, value in self._rows:
                        run.db.rows("INSERT INTO meta VALUES (?, ?)", key, value)
            raise
