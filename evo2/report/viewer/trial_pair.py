"""A trial beside its parent's on the same task, and the first model call at which they differ."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from evo2.core.records import Node, TaskCard, Trace, Trial
from evo2.search.edits.coverage import first_difference
from evo2.store.run import RunStore
from evo2.store.traces import read_part
from evo2.traces.metrics import Measure, computed_metrics
from evo2.traces.timeline import Timeline, messages, timeline

MAX_BYTES = 64 << 20
MAX_BEFORE = 20
MAX_AFTER = 100


@dataclass(frozen=True)
class TrialView:
    node: Node
    trial: Trial
    trace: Trace
    timeline: Timeline
    measures: dict[str, Measure]
    note: str


@dataclass(frozen=True)
class RequestDiff:
    texts: set[str]
    """The messages that only one of the two requests holds."""
    settings: list[str]
    """Each side's other fields, where they differ."""


@dataclass(frozen=True)
class TrialPair:
    sides: list[TrialView]
    """The trial comes last. It is alone if no ancestor ran the task."""
    repeats: list[int]
    first: int | None
    same: range
    rest: range
    left_out: int

    def differing(self, at: int) -> RequestDiff | None:
        if at != self.first or any(at >= len(side.trace.calls) for side in self.sides):
            return None
        calls = [side.trace.calls[at] for side in self.sides]
        old, new = (call.request for call in calls)
        keys = sorted(key for key in {*old, *new} - {"messages"} if old.get(key) != new.get(key))
        before, after = ({message.text for message in messages(call)} for call in calls)
        settings = ["\n".join(f"{key}: {json.dumps(each.get(key))}" for key in keys) for each in (old, new)]
        return RequestDiff(before ^ after, settings if keys else [])


def read_pair(run: RunStore, lineage: Sequence[Node], task: str, repeat: int) -> TrialPair | None:
    """Read a trial of the last variant in `lineage`, with that of its nearest ancestor that ran the task."""
    own = {trial.repeat: trial for trial in run.trials(lineage[-1].harness, task)}
    if repeat not in own:
        return None
    older = (
        (node, trial)
        for node in reversed(lineage[:-1])
        for trial in run.trials(node.harness, task)
        if trial.repeat == repeat and trial.score is not None
    )
    card = run.record(TaskCard, f"task/{task}")
    shown = [*filter(None, [next(older, None)]), (lineage[-1], own[repeat])]
    sides = [_trial_view(run, node, trial, card.expected_tools if card else []) for node, trial in shown]
    longest = max(len(side.trace.calls) for side in sides)
    first = first_difference(sides[0].trace, sides[-1].trace)
    start = 0 if len(sides) == 1 else longest if first is None else first
    same, rest = range(max(0, start - MAX_BEFORE), start), range(start, min(longest, start + MAX_AFTER))
    return TrialPair(sides, sorted(own), first, same, rest, longest - len(same) - len(rest))


def _trial_view(run: RunStore, node: Node, trial: Trial, expected: Sequence[str]) -> TrialView:
    trace, note = read_part(run.trace_path(trial), run.folder, MAX_BYTES)
    steps = timeline(trace)
    return TrialView(node, trial, trace, steps, computed_metrics(trial, None if note else steps, expected), note)
