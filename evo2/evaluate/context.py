"""The context of a running command: its run folder, sandboxes, models and budget, opened and closed together."""

import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from evo2.config.models import ModelConfig
from evo2.core.debug_log import debug_log, logger
from evo2.core.episode import Task
from evo2.core.errors import BadInput, BudgetReached, Outage, one_line
from evo2.core.progress import Progress, ProgressCallback
from evo2.core.records import Usage
from evo2.core.text import Json
from evo2.evaluate import limits
from evo2.evaluate.claim import claim_run_folder
from evo2.evaluate.evaluator import Evaluator
from evo2.evaluate.ignored_files import seed_harness
from evo2.evaluate.inputs import RunInputs
from evo2.evaluate.resumed_backend import on_stored_backend
from evo2.evaluate.seed_check import SeedCheck
from evo2.evaluate.tracker_processes import TrackerProcesses
from evo2.evaluate.trial.bpe import workspace_file
from evo2.evaluate.trial.throttle import Throttle
from evo2.models import open_encoder, open_model
from evo2.models.base import ModelProvider
from evo2.models.budget import Budget
from evo2.models.embeddings import Embedder
from evo2.models.metered import Payer
from evo2.models.providers.vllm.pool import SERVERS, keep_servers
from evo2.models.replay import CachedModel
from evo2.sandboxes.base import SandboxBackend
from evo2.sandboxes.dependencies import install
from evo2.store.replies import StoredReplies
from evo2.store.run import RunStore
from evo2.store.snapshot import StateSnapshot

TICK_S = 0.5
INTERRUPT_GRACE_S = 2.0
NO_SEED_CHECK = ("run", "lineage", "grade", "check")
"""These commands score given answers, or a live version whose crashes must be recorded so that it is rolled back."""

Spending = Callable[[], Usage]
"""Returns what other runs have spent from the same budget."""


class RunContext:
    """All that a running command works with. Get one from `RunContext.open`."""

    def __init__(
        self,
        inputs: RunInputs,
        replies: StoredReplies,
        backend: SandboxBackend,
        models: Sequence[ModelProvider],
        stack: contextlib.ExitStack,
        on_progress: ProgressCallback | None,
        other_spending: Spending | None,
    ) -> None:
        """What it opens is closed with the `stack`. No model is loaded or called yet."""
        self.inputs, self.replies, self.backend, self.models, self.stack = inputs, replies, backend, models, stack
        campaign, run = inputs.campaign, replies.run
        self.campaign, self.run, self._on_progress = campaign, run, on_progress
        self.suite, self.stop = inputs.suite, threading.Event()
        spent = (lambda: run.usage() + other_spending()) if other_spending else run.usage
        self.budget = Budget(campaign.budget, spent, self.stop)
        stack.enter_context(keep_servers(campaign))
        stack.enter_context(SERVERS.hold(self.log))
        executors = list(map(self.cached_model, campaign.executors.values(), models))
        self.executor = executors[0]
        self.more_executors: Sequence[CachedModel] = executors[1:]
        self.embedder: Embedder | None = None
        self.judge: CachedModel | None = None
        if config := campaign.embedder:
            encoder = stack.enter_context(contextlib.closing(open_encoder(config)))
            self.embedder = Embedder(config, encoder, replies, self.budget)
        if config := campaign.judge:
            model = stack.enter_context(contextlib.closing(open_model(config, "judge", campaign.folder)))
            self.judge = self.cached_model(config, model, "judge")
        # A cluster's trials do not share this machine's cores.
        self.throttle = Throttle(campaign.sandbox.workers if campaign.sandbox.ray else os.cpu_count() or 1)
        self.bpe = workspace_file(campaign.bpe, inputs.experience)
        self.dependencies: str | None = None
        self.limit_factors: dict[str, int] = {}
        self.evaluator = Evaluator(self, run, self.budget)
        self.best: float | None = None
        """The best search score so far, for the progress line."""
        self._log_lock, self._warning_lock = threading.Lock(), threading.Lock()
        self._saved_seconds = self.budget.seconds()
        self.begin_phase("")
        backend.attach(self.log, self.stop)
        backend.limit_waiting(self.budget.check_time)

    @classmethod
    @contextlib.contextmanager
    def open(
        cls,
        inputs: RunInputs,
        out: Path,
        command: str,
        on_progress: ProgressCallback | None = None,
        other_spending: Spending | None = None,
    ) -> Iterator[Self]:
        """Begin or resume the run in the folder `out`. If the block raises, the run records that as why it stopped."""
        campaign = inputs.campaign
        harness, warnings = seed_harness(inputs.harness, campaign.harness, out)
        inputs = dataclasses.replace(inputs, harness=harness)
        inputs.check_models()
        with contextlib.ExitStack() as stack:
            models = [
                stack.enter_context(contextlib.closing(open_model(config, name, campaign.folder)))
                for name, config in campaign.executors.items()
            ]
            others = [stack.enter_context(RunStore(path)) for path in campaign.replay_from]
            backend = stack.enter_context(contextlib.closing(on_stored_backend(inputs, out).open_backend(out)))
            run = stack.enter_context(RunStore(out, writable=True))
            snapshot = StateSnapshot(run)
            claim_run_folder(run, inputs, command, backend)
            trackers = stack.enter_context(TrackerProcesses(out))
            stack.enter_context(snapshot.restored_if_refused())
            stack.enter_context(debug_log(out))
            logger.debug("%s starts, with %s", command, run.state.versions[-1])
            try:
                replies = StoredReplies(run, others, billed=campaign.bill_replayed)
                # What the context opens later must stay open until `_running` has waited for the calls in flight.
                resources = stack.enter_context(contextlib.ExitStack())
                context = cls(inputs, replies, backend, models, resources, on_progress, other_spending)
                stack.enter_context(context._running())
                context._prepare(command, warnings)
                trackers.start(command, campaign.train.report_to, context.warn, context.log)
                yield context
            except BaseException as error:
                logger.debug("%s stops", command, exc_info=True)
                is_interrupted = isinstance(error, KeyboardInterrupt)
                stopped = "interrupted" if is_interrupted else "outage" if isinstance(error, Outage) else "error"
                with contextlib.suppress(Outage):
                    run.state.end(stopped, one_line(error, 600) or "interrupted")
                raise

    def cached_model(
        self, config: ModelConfig, model: ModelProvider, payer: Payer = "executor", forced: Json | None = None
    ) -> CachedModel:
        """Wrap a model in this run's replay and budget. Its adapter is unloaded when the run ends, at the latest."""
        cached = CachedModel(config, model, self.replies, self.budget, self.campaign.seed, payer=payer, forced=forced)
        self.stack.callback(cached.unload)
        return cached

    def begin_phase(self, phase: str, count: Callable[[], tuple[int, int]] | None = None) -> None:
        """Start a phase. `count` returns the work done and the total; by default it counts trials from now on."""
        logger.debug("phase: %s", phase or "setup")
        finished, queued = self.evaluator.finished, self.evaluator.queued
        count = count or (lambda: (self.evaluator.finished - finished, self.evaluator.queued - queued))
        self._phase = (phase, count, count()[0], time.monotonic())

    def log(self, message: str = "") -> None:
        """Report progress, with something that has just happened if there is a `message`."""
        if message:
            logger.debug(message)
        if self._on_progress:
            with self._log_lock:
                self._on_progress(self._progress(message))

    def _progress(self, message: str = "") -> Progress:
        phase, count, done_before, began = self._phase
        (done, total), spent, left = count(), self.budget.spent(), None
        if done > done_before:
            pace = (time.monotonic() - began) / (done - done_before)
            left = pace * (total - done) + self.budget.held_back.seconds
            if hours := self.campaign.budget.hours:
                left = min(left, max(0, hours * 3600 - spent.seconds))
        trials = self.evaluator.finished, self.evaluator.queued
        return Progress(phase, done, total, self.best, spent, left, message, *trials)

    def warn(self, message: str) -> None:
        """Show a warning now, unless it was shown before, and store it for the summary."""
        with self._warning_lock:
            if message not in (warnings := self.run.state.warnings):
                self.run.state.warnings = [*warnings, message]
                self.log(f"Warning: {message}")

    def end_run(self, stopped: str, because: str) -> None:
        logger.debug("%s: %s", stopped, because)
        self.run.state.end(stopped, because)

    def _prepare(self, command: str, warnings: list[str]) -> None:
        """Install the dependencies, start checking the seed harness, and rerun trials whose limits were raised."""
        inputs, seed = self.inputs, self.inputs.harness.digest
        for warning in warnings:
            self.warn(warning)
        image = next((task.image for task in inputs.suite.tasks), None)
        self.dependencies = install(inputs.harness, self.backend, self.campaign.sandbox, image, self.stop, self.log)
        tasks = {task.id: task for task in inputs.suite.tasks}
        if command not in NO_SEED_CHECK:
            self.evaluator.seed_check = SeedCheck(self.run, seed)
            for trial in self.run.trials(seed):
                for warning in limits.seed_warnings(trial, tasks[trial.task]) if trial.task in tasks else []:
                    self.warn(warning)
        if self.run.state.reopened:
            self._rerun_reopened({name: tasks[name] for name in self.run.state.split.search if name in tasks})

    def _rerun_reopened(self, tasks: Mapping[str, Task]) -> None:
        """Rerun the search trials that hit a limit that has been raised. A search would not ask for them again."""
        self.begin_phase("raised limits")
        for node in self.run.nodes():
            trials = [each for each in self.run.trials(node.harness) if each.score is None and each.task in tasks]
            for repeat in sorted({each.repeat for each in trials}) if node.origin != "control" else []:
                harness = self.run.harnesses.load(node.commit)
                pairs = [(harness, tasks[each.task]) for each in trials if each.repeat == repeat]
                try:
                    self.evaluator.score_pairs(pairs, repeat, 1)
                except BudgetReached as cap:
                    raise BadInput(f"{cap} was reached while trials were rerun under raised limits; raise it") from None
        self.run.state.reopened = False

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        """Keep the clock and the progress line going. At the end, wait for paid calls, so that they are stored."""

        def tick() -> None:
            while not self.stop.wait(TICK_S):
                with contextlib.suppress(Outage):
                    self.save_clock()
                    self.log()

        (ticker := threading.Thread(target=tick, daemon=True)).start()
        grace_s = self.campaign.executor.timeout_s
        try:
            yield
        except KeyboardInterrupt:
            grace_s = INTERRUPT_GRACE_S
            raise
        finally:
            self.stop.set()
            self.evaluator.close()
            self.budget.settle(grace_s)
            ticker.join()
            with contextlib.suppress(Outage):
                self.save_clock()

    def save_clock(self) -> None:
        seconds = self.budget.seconds()
        self.run.add_usage(seconds=seconds - self._saved_seconds)
        self._saved_seconds = seconds
        self.run.state.progress = self._progress()
