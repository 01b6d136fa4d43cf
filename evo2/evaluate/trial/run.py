"""Running one harness on one task, and making the `Trial` and `Trace` that record it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from evo2.core.episode import Grade, Task
from evo2.core.errors import BadInput, SandboxLost, Stopped
from evo2.core.files import Changes, to_saved
from evo2.core.harness import Harness
from evo2.core.records import SavedFiles, Trace, Trial
from evo2.core.text import Json, clip, valid_utf8
from evo2.evaluate.trial.client_timeouts import TIMEOUT_WARNING, Restarts
from evo2.evaluate.trial.command_log import in_order
from evo2.evaluate.trial.context import TrialContext
from evo2.evaluate.trial.episode import TrialEpisode, TrialJob
from evo2.evaluate.trial.throttle import ThrottleSlot
from evo2.gateway.gateway import CacheMiss
from evo2.sandboxes.requests import Disturbed
from evo2.store.run import RunStore

MAX_SAVED_ANSWER = 1 << 20
MAX_GRADER_OUTPUT = 64_000
REFUSED = "the server refused its last call"
UNSUPPORTED = "Evo2 cannot serve one of its requests"


@dataclass(frozen=True)
class DryRun:
    """A trial that ends at the first call that would have to be paid for."""

    trial: Trial | None
    output: str
    missed: Json | None
    """The request at which it ended, if it did. There is then no `trial`."""

    @property
    def started(self) -> bool:
        """Whether the harness got as far as the model, or ended well without it."""
        if not (trial := self.trial):
            return True
        if UNSUPPORTED in trial.note:
            return trial.score == 1
        return trial.calls > 0 or trial.outcome == "finished"


def run_trial(
    context: TrialContext, harness: Harness, task: Task, repeat: int = 0, *, dry: bool = False
) -> tuple[Trial, Trace]:
    """Run and grade one trial. Raises Outage if it cannot be scored, and if `dry`, CacheMiss for a paid call."""
    restarts = Restarts()
    grade, episode = _play(context, (harness, task, repeat), dry, restarts)
    gateway = episode.gateway
    for warning in sorted(gateway.warnings):
        context.warn(warning)
    for score in [grade.score, *grade.items.values()] if isinstance(grade, Grade) else [None]:
        if not _is_score(score):
            raise BadInput(f"the suite gave {task.id} the score {score!r}; its scores must be numbers from 0 to 1")
    calls, embedded = gateway.calls, gateway.embedding_costs.values()
    costs = [*(call.cost for call in calls), *restarts.discarded(calls)]
    failures = (REFUSED, gateway.refusal), (UNSUPPORTED, gateway.unsupported)
    trial = Trial(
        harness=harness.digest,
        task=task.id,
        repeat=repeat,
        outcome=episode.outcome,
        note="; ".join(filter(None, [episode.note, *(why and f"{what}: {why}" for what, why in failures)])),
        score=grade.score,
        feedback=valid_utf8(grade.feedback),
        items=dict(grade.items),
        official=grade.official,
        flags=list(grade.flags),
        calls=len(calls),
        replayed_calls=sum(call.replayed for call in calls),
        tokens=sum(cost.tokens for cost in costs),
        replayed_tokens=sum(call.cost.tokens for call in calls if call.replayed),
        embedded_tokens=sum(cost.tokens for cost in embedded),
        usd=sum(cost.usd for cost in (*embedded, *costs)),
        seconds=time.monotonic() - gateway.began,
    )
    return trial, _finished_trace(episode, grade, with_diff=not dry)


def _finished_trace(episode: TrialEpisode, grade: Grade, *, with_diff: bool) -> Trace:
    trace, gateway, calls = episode.trace, episode.gateway, episode.gateway.calls
    answer = trace.answer if grade.patch is None else {"the repository, as a patch": clip(grade.patch, 16_000)}
    left_out = [*trace.left_out, *map(valid_utf8, grade.left_out[:100])]
    fields: Json = {"calls": calls, "state": grade.state, "patch": grade.patch, "answer": answer, "left_out": left_out}
    fields["actions"] = in_order([*trace.actions, *episode.tools.actions, *gateway.embeddings])
    fields["helper_costs"] = gateway.embedding_costs | episode.judge_costs
    fields["other_models"] = sorted(gateway.other_models)
    fields["changes"] = _saved(episode.answer, grade.left_out) if grade.patch is None else None
    fields["diff"] = episode.diff() if grade.patch is None and with_diff else ""
    fields["grader_output"] = valid_utf8(clip(grade.output, MAX_GRADER_OUTPUT))
    return trace.model_copy(update=fields)


def _play(context: TrialContext, job: TrialJob, dry: bool, restarts: Restarts) -> tuple[Grade, TrialEpisode]:
    """Let the suite play the task. Start again if the harness's HTTP client timed out or its sandbox was paused."""
    _, task, _ = job
    while True:
        with ThrottleSlot(context.throttle) as slot:
            slot.wait("start")
            if context.stop.is_set():
                raise Stopped
            episode = TrialEpisode(context, job, slot, dry, may_restart=restarts.allowed and not dry)
            try:
                return context.suite.play(task, episode), episode
            except SandboxLost as lost:
                return Grade(0, f"nothing could be graded: {lost}"), episode
            except Disturbed:
                if not episode.was_paused:
                    context.warn(TIMEOUT_WARNING)
                restarts.add(episode.gateway.calls, is_blameless=episode.was_paused or episode.server_caused_hangup())


def dry_run(context: TrialContext, harness: Harness, task: Task) -> DryRun:
    try:
        trial, trace = run_trial(context, harness, task, dry=True)
    except CacheMiss as missed:
        for warning in missed.warnings:
            context.warn(warning)
        return DryRun(None, "", missed.request)
    return DryRun(trial, trace.output, None)


def _saved(answer: Changes | None, left_out: Sequence[str]) -> SavedFiles | None:
    """Return the answer to store. A large one loses what the grader left out, such as a build's output."""
    if answer is not None:
        for each in (answer, {path: answer[path] for path in sorted(answer.keys() - set(left_out))}):
            if sum(len(file.data) for file in each.values() if file) <= MAX_SAVED_ANSWER:
                return to_saved(each)
    return None


def _is_score(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 1


def save_unscored(run: RunStore, harness: str, task: str, repeat: int, why: str) -> None:
    run.save_trial(Trial(harness=harness, task=task, repeat=repeat, outcome="unscored", score=None, note=why), Trace())
