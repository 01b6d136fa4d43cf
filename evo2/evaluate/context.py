"""One start of a campaign: its run folder, sandboxes, executor and budget, opened together and closed in order."""

import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from evo2.config.campaign import Campaign
from evo2.core.adapters import ADAPTERS
from evo2.core.errors import BadInput, BudgetReached, Outage, one_line
from evo2.core.progress import Progress, ProgressCallback
from evo2.core.records import SEED, Node, Usage
from evo2.core.text import Json
from evo2.evaluate import limits
from evo2.evaluate.evaluator import Evaluator
from evo2.evaluate.helpers import open_helpers
from evo2.evaluate.ignored_files import harness_for_run
from evo2.evaluate.inputs import RunInputs
from evo2.evaluate.library_seed import with_stored_seed
from evo2.evaluate.provenance import record_provenance
from evo2.evaluate.seed_check import SeedCheck
from evo2.evaluate.trial.bpe import workspace_file
from evo2.evaluate.trial.context import TrialContext
from evo2.evaluate.trial.throttle import Throttle
from evo2.models import open_model
from evo2.models.base import ModelProvider
from evo2.models.budget import Budget
from evo2.models.replay import CachedModel
from evo2.sandboxes.base import SandboxBackend
from evo2.sandboxes.dependencies import install
from evo2.store.replies import StoredReplies
from evo2.store.run import RunStore

TICK_S = 0.5
INTERRUPT_GRACE_S = 2.0
KINDS = {
    **dict.fromkeys(("search", "coevolve", "lineage"), "search"),
    **dict.fromkeys(("agent learn", "agent train", "agent train-consolidator"), "agent"),
    "train": "train",
    "compare": "compare",
}
NO_SEED = ("run", "lineage", "grade", "check")
"""These commands score given answers, or a live version whose crashes must be recorded so that it is rolled back."""

Spending = Callable[[], Usage]
"""What other runs have taken from the same budget."""


class RunContext:
    def __init__(
        self,
        inputs: RunInputs,
        run: RunStore,
        backend: SandboxBackend,
        models: Sequence[ModelProvider],
        replies: StoredReplies,
        on_progress: ProgressCallback | None,
        stack: contextlib.ExitStack,
        elsewhere: Spending | None = None,
    ) -> None:
        """What it opens is closed with the `stack`."""
        self.models, self.replies = models, replies
        self.inputs, self.campaign, self.run = inputs, inputs.campaign, run
        self.stop = threading.Event()
        spent = (lambda: run.usage() + elsewhere()) if elsewhere else run.usage
        self.budget = Budget(self.campaign.budget, spent, self.stop)
        executor, *more = (
            CachedModel(config, model, replies, self.budget, self.campaign.seed, self.stop)
            for config, model in zip(self.campaign.executors.values(), models, strict=True)
        )
        for each in (executor, *more):
            stack.callback(each.unload)
        sandbox = self.campaign.sandbox
        self.rig = TrialContext(
            inputs.suite,
            backend,
            executor,
            sandbox,
            self.stop,
            # A cluster's trials do not share this machine's cores.
            Throttle(sandbox.workers if sandbox.ray else os.cpu_count() or 1),
            more_executors=more,
            helpers=open_helpers(self.campaign, stack, replies.of, self.budget, self.stop),
            bpe=workspace_file(self.campaign.bpe, inputs.experience),
            warn=self.warn,
        )
        self.evaluator = Evaluator(self.rig, run, self.budget, self.campaign.tasks.repeats)
        self.best: float | None = None
        self._on_progress = on_progress
        self._telling, self._warning = threading.Lock(), threading.Lock()
        self._saved_seconds = self.budget.seconds()
        self.begin("")
        backend.attach(self.log, self.stop)

    def install_dependencies(self) -> None:
        """Before any trial."""
        image = next((task.image for task in self.inputs.suite.tasks), None)
        store = install(self.inputs.harness, self.rig.backend, self.campaign.sandbox, image, self.stop, self.log)
        self.refit(dependencies=store)

    def watch_seed(self) -> None:
        """From now on, stop if the seed harness cannot work at all, and warn if it hits a limit."""
        seed, tasks = self.inputs.harness.digest, {task.id: task for task in self.inputs.suite.tasks}
        self.evaluator.seed_check = SeedCheck(self.run, seed)
        for trial in self.run.trials(seed):
            for warning in limits.seed_warnings(trial, tasks[trial.task]) if trial.task in tasks else []:
                self.warn(warning)

    def rerun_reopened(self) -> None:
        """The search trials that hit a limit which has been raised. A search would not ask for them again."""
        if not self.run.get("reopened"):
            return
        searched = set(self.run.get("split", {}).get("search", []))
        tasks = {task.id: task for task in self.inputs.suite.tasks if task.id in searched}
        self.begin("raised limits")
        for node in self.run.nodes():
            trials = [each for each in self.run.trials(node.harness) if each.score is None and each.task in tasks]
            for repeat in sorted({each.repeat for each in trials}) if node.origin != "control" else []:
                harness = self.run.harnesses.load(node.commit)
                pairs = [(harness, tasks[each.task]) for each in trials if each.repeat == repeat]
                try:
                    self.evaluator.score_pairs(pairs, repeat, 1)
                except BudgetReached as cap:
                    raise BadInput(f"{cap} was reached while trials were rerun under raised limits; raise it") from None
        self.run.set(reopened=False)

    def refit(self, **parts: Any) -> None:
        """Change the rig, while no trial runs."""
        self.rig = self.evaluator.rig = dataclasses.replace(self.rig, **parts)

    def begin(self, phase: str, count: Callable[[], tuple[int, int]] | None = None) -> None:
        """Start a phase. `count` gives what is done and the total; by default, the trials asked for from now on."""
        finished, queued = self.evaluator.finished, self.evaluator.queued
        count = count or (lambda: (self.evaluator.finished - finished, self.evaluator.queued - queued))
        self._phase = (phase, count, count()[0], time.monotonic())

    def log(self, message: str = "") -> None:
        if not self._on_progress:
            return
        phase, count, done_before, began = self._phase
        (done, total), spent, left = count(), self.budget.spent(), None
        if done > done_before:
            pace = (time.monotonic() - began) / (done - done_before)
            left = pace * (total - done) + self.budget.held_back.seconds
            if hours := self.campaign.budget.hours:
                left = min(left, max(0, hours * 3600 - spent.seconds))
        with self._telling:
            self._on_progress(Progress(phase, done, total, self.best, spent, left, message))

    def warn(self, message: str) -> None:
        """Shown now, and kept for the summary."""
        with self._warning:
            if message not in (warnings := self.run.get("warnings", [])):
                self.run.set(warnings=[*warnings, message])
                self.log(f"Warning: {message}")

    def end(self, stopped: str, because: str) -> None:
        self.run.set(stopped=stopped, stopped_because=because)

    def save_clock(self) -> None:
        seconds = self.budget.seconds()
        self.run.add_usage(seconds=seconds - self._saved_seconds)
        self._saved_seconds = seconds

    def tick(self) -> None:
        while not self.stop.wait(TICK_S):
            with contextlib.suppress(Outage):
                self.save_clock()
                self.log()


@contextlib.contextmanager
def open_executors(campaign: Campaign) -> Iterator[list[ModelProvider]]:
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(contextlib.closing(open_model(config, name, campaign.folder)))
            for name, config in campaign.executors.items()
        ]


@contextlib.contextmanager
def open_session(
    inputs: RunInputs,
    out: Path,
    command: str,
    on_progress: ProgressCallback | None = None,
    elsewhere: Spending | None = None,
) -> Iterator[RunContext]:
    campaign = inputs.campaign
    harness, warnings = harness_for_run(inputs.harness, out)
    inputs = dataclasses.replace(inputs, harness=harness)
    inputs.check_models()
    with contextlib.ExitStack() as stack:
        models = stack.enter_context(open_executors(campaign))
        others = [stack.enter_context(RunStore(path)) for path in campaign.replay_from]
        backend = stack.enter_context(contextlib.closing(inputs.open_backend(out)))
        run = stack.enter_context(RunStore(out, writable=True))
        inputs = with_stored_seed(inputs, run)
        kind = KINDS.get(command, "eval")
        method = {"search.method": campaign.search.method.rpartition("/")[2]} if kind == "search" else {}
        _claim(run, inputs, {"command": command, **method, **inputs.identity(backend)})
        run.set(kind=kind, protocol=inputs.suite.protocol, caps=backend.caps(), stopped=None, warnings=[])
        record_provenance(run, inputs.suite.tasks, campaign.tasks.suite)
        replies = StoredReplies(run, others, billed=campaign.bill_replayed)
        session = RunContext(inputs, run, backend, models, replies, on_progress, stack, elsewhere)
        ticker = threading.Thread(target=session.tick, daemon=True)
        ticker.start()
        grace_s = campaign.executor.timeout_s
        try:
            for warning in warnings:
                session.warn(warning)
            session.install_dependencies()
            if command not in NO_SEED:
                session.watch_seed()
            session.rerun_reopened()
            yield session
        except BaseException as error:
            interrupted = isinstance(error, KeyboardInterrupt)
            grace_s = INTERRUPT_GRACE_S if interrupted else grace_s
            with contextlib.suppress(Outage):
                stopped = "interrupted" if interrupted else "outage" if isinstance(error, Outage) else "error"
                session.end(stopped, one_line(error, 600) or "interrupted")
            raise
        finally:
            session.stop.set()
            session.evaluator.close()
            session.budget.settle(grace_s)
            ticker.join()
            with contextlib.suppress(Outage):
                session.save_clock()


def _claim(run: RunStore, inputs: RunInputs, identity: Json) -> None:
    """Begin a new run, or make sure that this is the same campaign as before."""
    before = run.get("identity", identity)
    raised, changed = limits.compare(before, identity)
    if changed:
        key = changed[0]
        if before["command"] in ("grade", "check") and any(run.trials(node.harness) for node in run.nodes()):
            what = "tasks or answers" if key == "tasks" else key
            raise BadInput(f"{run.folder} holds grades that were made with other {what}; choose a new --out")
        if run.has_paid() or len(run.nodes()) > 1 or any((run.folder / ADAPTERS).glob("*")):
            was = "" if key in ("harness", "tasks") else f" (it was {before.get(key)})"
            hint = "limits may only be raised, so " * (key.removeprefix("sandbox.") in limits.PASSED)
            raise BadInput(
                f"{run.folder} was made with another {key}{was}, and its scores would not be comparable; {hint}"
                "change that back, or choose a new --out and name this run in replay_from"
            )
        run.clear()
    # An agent's training has already learnt from its episodes, so they cannot be run again.
    elif raised and run.get("kind") != "agent":
        limits.reopen_trials(run, raised, {task.id: task for task in inputs.suite.tasks})
    run.set(identity=identity, config=inputs.campaign.model_dump(mode="json"))
    if not run.nodes():
        commit = run.harnesses.commit(inputs.harness, SEED, None, "The seed harness")
        run.save_node(Node(id=SEED, harness=inputs.harness.digest, commit=commit))
