"""Stopping a run whose seed harness cannot work at all. That is a broken setup, so its zeros are not kept."""

import threading
from collections.abc import Callable, Sequence

from evo2.core.episode import Task
from evo2.core.errors import BadInput, one_line
from evo2.core.records import Trace, Trial
from evo2.evaluate.trial.run import REFUSED, UNSUPPORTED
from evo2.store.run import RunStore

MAX_FAILURES = 8


class SeedCheck:
    """Stores the seed harness's trials. Until one of them works, it stores the others as unscored."""

    def __init__(self, run: RunStore, harness: str) -> None:
        self._run, self.harness = run, harness
        self._lock = threading.Lock()
        self._works = any(trial.score is not None for trial in run.trials(harness))
        self._failed: dict[tuple[str, int], tuple[Trial, Trace]] = {}
        self._error: BadInput | None = None

    def save(self, trial: Trial, trace: Trace, batch: Sequence[Task], starts_on: Callable[[Task], bool]) -> None:
        """Store a trial, or raise BadInput once enough have failed. `batch` has the tasks that were run with it.

        One trial is enough if it made a request that Evo2 cannot serve, since that zero may be our doing.
        """
        if UNSUPPORTED in trial.note and trial.score != 1:
            self._run.save_trial(trial.model_copy(update={"outcome": "unscored", "score": None}), trace)
            raise BadInput(f"the seed harness got no score on {trial.task} ({one_line(trial.note, 600)})")
        with self._lock:
            if self._works or not _is_blocked(trial):
                self._run.save_trial(trial, trace)
                self._accept()
                return
            self._run.save_trial(trial.model_copy(update={"outcome": "unscored", "score": None}), trace)
            self._failed[trial.task, trial.repeat] = trial, trace
            if not self._error and len(self._failed) >= min(MAX_FAILURES, len(batch)):
                tried = {task for task, _ in self._failed}
                # The first tasks may have one image or repository in common. A dry run of the others is free.
                others = [task for task in reversed(batch) if task.id not in tried and not trial.calls]
                if any(map(starts_on, others[:: len(others) // MAX_FAILURES + 1])):
                    self._accept()
                else:
                    self._error = BadInput(_explain(trial, trace, len(self._failed)))
            if self._error:
                raise self._error

    def _accept(self) -> None:
        for each in self._failed.values():
            self._run.save_trial(*each)
        self._works, self._failed = True, {}


def _is_blocked(trial: Trial) -> bool:
    return trial.score != 1 and (REFUSED in trial.note or (not trial.calls and trial.outcome == "crashed"))


def _explain(trial: Trial, trace: Trace, count: int) -> str:
    trials = f"all {count} trials so far" if count > 1 else "its trial"
    if trial.calls:
        return (
            f"the seed harness ended on a refused model call in {trials} ({one_line(trial.note, 600)}); "
            "change the server's settings or the request, and run this again"
        )
    printed = one_line(trace.output[-400:], 400) or "nothing"
    return (
        f"the seed harness crashed before its first model call in {trials} ({trial.note}). On {trial.task} it printed: "
        f"{printed}; fix its command or its dependencies, and run this again"
    )
