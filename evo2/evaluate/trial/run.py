"""One harness on one task. Only this code assigns outcomes."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from evo2.core.episode import Grade, Task
from evo2.core.errors import BadInput, Outage, SandboxLost, Stopped
from evo2.core.files import Changes, to_saved
from evo2.core.harness import Harness
from evo2.core.records import SavedFiles, Trace, Trial
from evo2.core.text import Json, clip, valid_utf8
from evo2.evaluate.trial import client_timeouts
from evo2.evaluate.trial.command_log import in_order
from evo2.evaluate.trial.context import TrialContext
from evo2.evaluate.trial.episode import TrialEpisode
from evo2.evaluate.trial.throttle import ThrottleSlot
from evo2.gateway.gateway import CacheMiss, Gateway
from evo2.sandboxes.requests import Disturbed

MAX_SAVED_ANSWER = 1 << 20
MAX_GRADER_OUTPUT = 64_000
REFUSED = "the server refused its last call"


@dataclass(frozen=True)
class DryRun:
    """A trial that ends at the first call that would have to be paid for."""

    trial: Trial | None
    output: str
    missed: Json | None

    @property
    def started(self) -> bool:
        """Whether the harness got as far as the model, or ended well without it."""
        return self.trial is None or self.trial.calls > 0 or self.trial.outcome == "finished"


def run_trial(
    context: TrialContext, harness: Harness, task: Task, repeat: int = 0, *, dry: bool = False
) -> tuple[Trial, Trace]:
    """Raises Outage when the trial is unscored."""
    restarts = client_timeouts.Restarts()
    grade, episode = _play(context, harness, task, repeat, dry, restarts)
    gateway = episode.gateway
    if gateway.lacked_embedder:
        context.warn("a harness asked for embeddings, and the campaign has no `embedder`; add one to its file")
    for warning in sorted(gateway.warnings):
        context.warn(warning)
    for score in [grade.score, *grade.items.values()] if isinstance(grade, Grade) else [None]:
        if not _is_score(score):
            raise BadInput(f"the suite gave {task.id} the score {score!r}; its scores must be numbers from 0 to 1")
    calls, embedded = gateway.calls, gateway.embedding_costs.values()
    costs = [*(call.cost for call in calls), *restarts.discarded(calls)]
    trial = Trial(
        harness=harness.digest,
        task=task.id,
        repeat=repeat,
        outcome=episode.outcome,
        note="; ".join(filter(None, [episode.note, gateway.refusal and f"{REFUSED}: {gateway.refusal}"])),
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
    trace = episode.trace
    answer = trace.answer if grade.patch is None else {"the repository, as a patch": clip(grade.patch, 16_000)}
    left_out = [*trace.left_out, *map(valid_utf8, grade.left_out[:100])]
    fields: Json = {"calls": calls, "state": grade.state, "patch": grade.patch, "answer": answer, "left_out": left_out}
    fields["actions"] = in_order([*trace.actions, *episode.tools.actions, *gateway.embeddings])
    fields["helper_costs"] = gateway.embedding_costs | episode.judge_costs
    fields["other_models"] = sorted(gateway.other_models)
    fields["changes"] = _saved(episode.answer, grade.left_out) if grade.patch is None else None
    fields["diff"] = episode.diff() if grade.patch is None and not dry else ""
    fields["grader_output"] = valid_utf8(clip(grade.output, MAX_GRADER_OUTPUT))
    return trial, trace.model_copy(update=fields)


def _play(
    context: TrialContext, harness: Harness, task: Task, repeat: int, dry: bool, restarts: client_timeouts.Restarts
) -> tuple[Grade, TrialEpisode]:
    limits = context.campaign.sandbox.model_copy(update=task.limits).times(context.limit_factors.get(harness.digest, 1))
    others, embedder = context.more_executors, context.embedder
    while True:
        with ThrottleSlot(context.throttle) as turn:
            turn.wait("start")
            if context.stop.is_set():
                raise Stopped
            gateway = Gateway(context.executor, limits, task.id, repeat, dry=dry, others=others, embedder=embedder)
            episode = TrialEpisode(
                context, harness, task, gateway, limits, dry, turn, may_restart=restarts.allowed and not dry
            )
            try:
                return context.suite.play(task, episode), episode
            except SandboxLost as lost:
                return Grade(0, f"nothing could be graded: {lost}"), episode
            except Disturbed:
                if not episode.was_paused:
                    context.warn(client_timeouts.WARNING)
                restarts.add(gateway.calls, is_blameless=episode.was_paused or episode.server_caused_hangup())


def dry_run(context: TrialContext, harness: Harness, task: Task) -> DryRun:
    try:
        trial, trace = run_trial(context, harness, task, dry=True)
    except CacheMiss as missed:
        return DryRun(None, "", missed.request)
    return DryRun(trial, trace.output, None)


def _saved(answer: Changes | None, left_out: Sequence[str]) -> SavedFiles | None:
    """A large answer is kept without what the grader left out, such as a build's output."""
    if answer is not None:
        for each in (answer, {path: answer[path] for path in sorted(answer.keys() - set(left_out))}):
            if sum(len(file.data) for file in each.values() if file) <= MAX_SAVED_ANSWER:
                return to_saved(each)
    return None


def _is_score(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 1


def unscored(harness: Harness, task: Task, repeat: int, outage: Outage) -> Trial:
    return Trial(harness=harness.digest, task=task.id, repeat=repeat, outcome="unscored", score=None, note=str(outage))
