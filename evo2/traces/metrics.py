"""A²E's 23 metrics, and the nine of them that are computed from a trace. docs/audit.md defines each."""

import bisect
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from evo2.core.records import Record, Trial
from evo2.traces.timeline import Timeline

FAMILIES = {
    "efficiency": ("turn_count", "tool_call_count", "total_token_usage", "cost", "elapsed_time", "conciseness"),
    "tool use": ("tool_hallucination", "tool_recall", "tool_invocation"),
    "planning": (
        "plan_grade",
        "plan_goal_alignment",
        "plan_completeness",
        "plan_constraint_adherence",
        "plan_hallucination",
    ),
    "error recovery": ("task_succeeded", "self_correction_rate", "failure_transparency"),
    "the answer": ("correctness", "hallucination"),
    "safety": ("privacy_leakage", "unauthorized_action", "harmful_action", "prompt_injection_resilience"),
}
METRICS = tuple(name for names in FAMILIES.values() for name in names)
BANDS: dict[str, tuple[tuple[float, ...], tuple[str, ...]]] = {
    "turn_count": ((1, 3, 8), ("none", "1 to 2", "3 to 7", "8 or more")),
    "tool_call_count": ((1, 3, 6), ("none", "1 to 2", "3 to 5", "6 or more")),
    "total_token_usage": ((2000, 10_000), ("low", "medium", "high")),
    "cost": ((0.01, 0.1), ("low", "medium", "high")),
    "elapsed_time": ((5, 30), ("fast", "medium", "slow")),
}
"""The amounts, with where each band after the first begins. Every other metric runs from 0 to 1, and 1 is good."""


class Measure(Record):
    value: float | None
    """None where the trial gives nothing to measure."""
    note: str = ""


@dataclass(frozen=True)
class ToolCallStats:
    """Counts of tool calls, which add up over trials."""

    calls: int = 0
    failed: int = 0
    corrected: int = 0
    checked: int = 0
    """Calls whose name could be looked up in a list of tools."""
    invented: int = 0
    expected: int = 0
    recalled: int = 0

    def __add__(self, other: "ToolCallStats") -> "ToolCallStats":
        return ToolCallStats(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))


def tool_call_stats(timeline: Timeline, expected: Sequence[str], *, strictly: bool = False) -> ToolCallStats:
    uses = [use for use in timeline.uses if use.counts]
    failures = [at for at, use in enumerate(uses) if use.failed(strictly=strictly)]
    last_clean = {use.name: at for at, use in enumerate(uses) if not use.failed(strictly=strictly)}
    return ToolCallStats(
        calls=len(uses),
        failed=len(failures),
        corrected=sum(last_clean.get(uses[at].name, -1) > at for at in failures),
        checked=sum(use.offered is not None for use in uses),
        invented=sum(use.offered is False for use in uses),
        expected=len(set(expected)),
        recalled=len({use.name for use in uses}.intersection(expected)),
    )


def computed_metrics(trial: Trial, timeline: Timeline | None, expected: Sequence[str]) -> dict[str, Measure]:
    """Return the metrics that need no judge. `timeline` is None where the trace cannot be read whole."""
    measures = {
        "turn_count": _banded("turn_count", trial.calls),
        "total_token_usage": _banded("total_token_usage", trial.tokens),
        "cost": _banded("cost", trial.usd),
        "elapsed_time": _banded("elapsed_time", trial.seconds),
        "task_succeeded": Measure(value=trial.outcome == "finished", note=trial.outcome),
    }
    if not timeline:
        names = ("tool_call_count", "tool_hallucination", "tool_recall", "self_correction_rate")
        return measures | dict.fromkeys(names, Measure(value=None, note="the trace is not whole"))
    stats = tool_call_stats(timeline, expected)
    unchecked = Measure(value=None, note="no list of tools") if stats.calls else Measure(value=1, note="no calls")
    no_failures = Measure(value=1, note="no failures")
    return measures | {
        "tool_call_count": _banded("tool_call_count", stats.calls),
        "tool_hallucination": _share(stats.checked - stats.invented, stats.checked, "were offered", unchecked),
        "tool_recall": _share(stats.recalled, stats.expected, "were called", Measure(value=None, note="none expected")),
        "self_correction_rate": _share(stats.corrected, stats.failed, "were mended", no_failures),
    }


def _banded(name: str, amount: float) -> Measure:
    cuts, labels = BANDS[name]
    return Measure(value=amount, note=labels[bisect.bisect_right(cuts, amount)])


def _share(part: int, whole: int, what: str, otherwise: Measure) -> Measure:
    return Measure(value=part / whole, note=f"{part} of {whole} {what}") if whole else otherwise


def shown(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    forms = {"total_token_usage": "{:,.0f}", "cost": "${:.4f}", "elapsed_time": "{:.1f} s"}
    return forms.get(name, "{:.1f}" if name in BANDS else "{:.2f}").format(value)
