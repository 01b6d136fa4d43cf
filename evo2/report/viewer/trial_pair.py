"""A trial beside another variant's on the same task, turn by turn, and where they part."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from evo2.core.records import Node, TaskCard, Trace, Trial
from evo2.report.viewer.diffs import Diff, parse_diff, request_diff
from evo2.report.viewer.turns import TurnView, episode_turns
from evo2.search.edits.coverage import first_difference
from evo2.store.run import RunStore
from evo2.store.traces import MAX_TRACE_BYTES, read_part
from evo2.traces.failures import failure_cause
from evo2.traces.metrics import ToolCallStats, tool_call_stats
from evo2.traces.timeline import timeline

MAX_CALLS = 2_000
MAX_CHARS = 8_000_000
"""Over this many characters in a trace's turns, its longest texts are clipped."""


@dataclass(frozen=True)
class TrialView:
    """One side of a pair. `note` says why its trace is not whole."""

    node: Node
    trial: Trial
    trace: Trace
    note: str
    turns: list[TurnView | None]
    tools: ToolCallStats
    cause: str
    patch: Diff | None


@dataclass(frozen=True)
class TurnRow:
    """The turn of this number on each side, or just one if they are the same. Turn 0 comes before any model call."""

    number: int
    turns: Sequence[TurnView | None]


@dataclass(frozen=True)
class TrialPair:
    """The trial comes last in `sides`. It is alone if no other variant that was looked at ran the task."""

    sides: list[TrialView]
    repeats: list[Trial]
    first_call: int | None
    """The number of the first model call that differs."""
    request: Diff | None
    """What differs in the request of that call, if both made one."""
    same: list[TurnRow]
    rest: list[TurnRow]
    left_out: int
    max_chars: int
    """The most that is shown of one text."""


def read_pair(run: RunStore, node: Node, others: Sequence[Node], task: str, repeat: int) -> TrialPair | None:
    """Read a variant's trial, beside that of the first of `others` that has the task scored in this repeat."""
    own = {trial.repeat: trial for trial in run.trials(node.harness, task)}
    if repeat not in own:
        return None
    partners = (
        (other, trial)
        for other in others
        for trial in run.trials(other.harness, task)
        if trial.repeat == repeat and trial.score is not None
    )
    shown = [*filter(None, [next(partners, None)]), (node, own[repeat])]
    sides = [_trial_view(run, *each) for each in shown]
    old, new = sides[0].trace, sides[-1].trace
    first = first_difference(old, new)
    rows = [
        TurnRow(number, turns[-1:] if turns[0] == turns[-1] and number - 1 != first else turns)
        for number, turns in enumerate(zip_longest(*(side.turns[: MAX_CALLS + 1] for side in sides)))
        if any(turns)
    ]
    parting = next((at for at, row in enumerate(rows) if len(row.turns) > 1), len(rows)) if len(sides) > 1 else 0
    calls = [trace.calls[first] for trace in (old, new) if first is not None and first < len(trace.calls)]
    return TrialPair(
        sides,
        repeats=list(own.values()),
        first_call=None if first is None else first + 1,
        request=request_diff(*calls) if len(calls) == 2 else None,
        same=rows[:parting],
        rest=rows[parting:],
        left_out=max(0, len(old.calls) - MAX_CALLS, len(new.calls) - MAX_CALLS),
        max_chars=_max_chars(rows),
    )


def _trial_view(run: RunStore, node: Node, trial: Trial) -> TrialView:
    trace, note = read_part(run.trace_path(trial), run.folder, MAX_TRACE_BYTES)
    steps, card = timeline(trace), run.record(TaskCard, f"task/{trial.task}")
    has_failed = trial.score is not None and trial.score < 1
    return TrialView(
        node,
        trial,
        trace,
        note,
        turns=episode_turns(steps),
        tools=tool_call_stats(steps, card.expected_tools if card else [], strictly=True),
        cause=failure_cause(trial, trace, steps) if has_failed else "",
        patch=parse_diff(patch) if (patch := trace.patch or trace.diff) else None,
    )


def _max_chars(rows: Sequence[TurnRow]) -> int:
    """Return the largest limit on one text under which all of them fit in MAX_CHARS."""
    sizes = sorted(len(block.text) for row in rows for turn in row.turns if turn for block in turn.blocks)
    room = MAX_CHARS
    for at, size in enumerate(sizes):
        if size * (len(sizes) - at) > room:
            return room // (len(sizes) - at)
        room -= size
    return MAX_CHARS
