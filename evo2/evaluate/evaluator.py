"""Running many trials at once. A stored trial is not run again, and one that meets an outage is retried."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from statistics import fmean
from typing import TypeVar

from evo2.core.debug_log import logger
from evo2.core.episode import Task
from evo2.core.errors import BudgetReached, NodeLost, Outage, Stopped
from evo2.core.harness import Harness
from evo2.core.records import Trace, Trial
from evo2.evaluate.limits import seed_warnings
from evo2.evaluate.same_model import discard_outdated
from evo2.evaluate.seed_check import SeedCheck
from evo2.evaluate.trial.context import TrialContext
from evo2.evaluate.trial.episode import TrialJob
from evo2.evaluate.trial.run import DryRun, dry_run, run_trial, save_unscored
from evo2.models.budget import Budget
from evo2.store.run import RunStore

TRIES = 2
TRIES_ON_LOST_NODES = 6
RETRY_PAUSE_S = 1.0
UNSCORED_IN_A_ROW = 8
"""After this many unscored trials in a row, the fault is taken to be general, and the rest are not tried."""

T = TypeVar("T")


def task_scores(trials: Iterable[Trial]) -> dict[str, float]:
    """Return the mean over repeats for each task that has a score."""
    scores = defaultdict(list)
    for trial in trials:
        if trial.score is not None:
            scores[trial.task].append(trial.score)
    return {task: fmean(values) for task, values in scores.items()}


class Evaluator:
    """Scores harnesses on tasks, in a pool of `sandbox.workers` threads that every caller shares."""

    def __init__(self, context: TrialContext, run: RunStore, budget: Budget) -> None:
        self.context, self._run, self._budget = context, run, budget
        self._pool = ThreadPoolExecutor(context.campaign.sandbox.workers, thread_name_prefix="trial")
        self._lock = threading.Lock()
        self._unscored_in_a_row = 0
        self._general_fault: BaseException | None = None
        self.seed_check: SeedCheck | None = None
        self.queued = self.finished = 0
        self.batches = 0
        """How many callers are waiting for their trials."""

    def score(self, harness: Harness, tasks: Sequence[Task]) -> list[Trial]:
        """Return the harness's trials, all scored. If one cannot be, the others are stored and the cause is raised."""
        return self.score_all([harness], tasks)[0]

    def score_all(
        self, harnesses: Sequence[Harness], tasks: Sequence[Task], first_repeat: int = 0
    ) -> list[list[Trial]]:
        """Return each harness's trials. All come from one version of the model, so they can be compared."""
        since = time.time()
        sides = self._score_sides(harnesses, tasks, first_repeat)
        if discard_outdated(self._run, self.context.executor, sides, since):
            self.context.warn("the server's version of the model changed, so both sides of a comparison were run again")
            sides = self._score_sides(harnesses, tasks, first_repeat)
        return sides

    def _score_sides(self, harnesses: Sequence[Harness], tasks: Sequence[Task], first_repeat: int) -> list[list[Trial]]:
        # Go task by task, so that each image is needed only once.
        trials = self.score_pairs([(harness, task) for task in tasks for harness in harnesses], first_repeat)
        by_task = [trials[place :: len(harnesses)] for place in range(len(harnesses))]
        return [[trial for repeats in each for trial in repeats] for each in by_task]

    def score_pairs(
        self, pairs: Sequence[tuple[Harness, Task]], first_repeat: int = 0, count: int | None = None
    ) -> list[list[Trial]]:
        """Return the trials of each pair: `count` repeats, or as many as the campaign asks for."""
        repeats = range(first_repeat, first_repeat + (count or self.context.campaign.tasks.repeats))
        stored = {
            (trial.harness, trial.task, trial.repeat): trial
            for digest in {harness.digest for harness, _ in pairs}
            for trial in self._run.trials(digest)
            if trial.score is not None
        }
        wanted = {(harness.digest, task.id, n): (harness, task, n) for harness, task in pairs for n in repeats}
        missing = [job for key, job in wanted.items() if key not in stored]
        self.context.backend.expect([task.image for _, task, _ in missing if task.image])
        with self._lock:
            self.queued += len(missing)
            self.batches += 1
        try:
            wait(futures := [self._pool.submit(self._run_and_store, *each, missing) for each in missing])
        finally:
            with self._lock:
                self.batches -= 1
        errors = [error for future in futures if (error := future.exception())]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, BudgetReached | Stopped))
        stored |= {(trial.harness, trial.task, trial.repeat): trial for trial in (each.result() for each in futures)}
        return [[stored[harness.digest, task.id, repeat] for repeat in repeats] for harness, task in pairs]

    def dry_runs(self, harness: Harness, tasks: Sequence[Task]) -> list[DryRun]:
        """Run the harness on each task as far as stored replies reach, with no paid call."""
        return list(self._pool.map(lambda task: self._retry(lambda: dry_run(self.context, harness, task)), tasks))

    def close(self) -> None:
        self._pool.shutdown()

    def _save(self, harness: Harness, task: Task, trial: Trial, trace: Trace, batch: Sequence[TrialJob]) -> None:
        if not (self.seed_check and self.seed_check.harness == harness.digest):
            self._run.save_trial(trial, trace)
            return
        tasks = [task for each, task, _ in batch if each.digest == harness.digest]
        self.seed_check.save(trial, trace, tasks, lambda other: dry_run(self.context, harness, other).started)
        for warning in seed_warnings(trial, task):
            self.context.warn(warning)

    def _run_and_store(self, harness: Harness, task: Task, repeat: int, batch: Sequence[TrialJob]) -> Trial:
        """Run one trial in a worker thread and store it. After too many outages it is stored as unscored."""

        def run() -> Trial:
            self._budget.check_time()
            trial, trace = run_trial(self.context, harness, task, repeat)
            logger.debug("trial: %s", trial.model_dump(exclude={"feedback", "items"}, exclude_defaults=True))
            self._save(harness, task, trial, trace, batch)
            return trial

        if self._general_fault and not self.context.stop.is_set():
            raise self._general_fault
        try:
            trial = self._retry(run)
        except Outage as outage:
            with self._lock:
                self._unscored_in_a_row += 1
                if outage.lasting or self._unscored_in_a_row >= UNSCORED_IN_A_ROW:
                    self._general_fault = outage
            save_unscored(self._run, harness.digest, task.id, repeat, str(outage))
            raise
        except (BudgetReached, Stopped):
            raise
        except Exception as error:
            self._general_fault = error
            raise
        with self._lock:
            self._unscored_in_a_row = 0
            self.finished += 1
        return trial

    def _retry(self, work: Callable[[], T]) -> T:
        """Do the work, and start it again after an outage that may pass."""
        for tries in itertools.count(1):
            if self.context.stop.is_set():
                break
            try:
                return work()
            except Outage as outage:
                logger.debug("try %d met an outage: %s", tries, outage)
                most = TRIES_ON_LOST_NODES if isinstance(outage, NodeLost) else TRIES
                if tries >= most or outage.lasting or self._general_fault:
                    raise
                self.context.stop.wait(RETRY_PAUSE_S)
        raise Stopped
