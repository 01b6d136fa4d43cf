"""Chart layout. Positions are percentages, so a chart fits any width and its text keeps its size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from evo2.core.records import Node, Verdict
from evo2.train.records import TrainStep, role_metrics

MAX_STEPS = 5
MAX_POINTS = 60
"""In a longer run, each point is the mean of several steps."""
TITLES = {"reward": "Mean reward", "valid": "Valid replies", "flat": "Flat groups", "truncated": "Replies cut off"}

Series = dict[str, list[tuple[int, float]]]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    labels: dict[float, str]

    @classmethod
    def covering(cls, low: float, high: float, label: Callable[[float], str]) -> "Axis":
        """Return an axis whose ends and ticks fall on round numbers. `high` must be above `low`."""
        unit = 10.0 ** math.floor(math.log10((high - low) / MAX_STEPS))
        step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * MAX_STEPS >= high - low)
        first, last = math.floor(round(low / step, 9)), math.ceil(round(high / step, 9))
        return cls(first * step, last * step, {n * step: label(n * step) for n in range(first, last + 1)})

    def place(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self.place(value), label) for value, label in self.labels.items()]


@dataclass(frozen=True)
class IntervalChart:
    ticks: list[tuple[float, str]]
    zero: float
    low: float
    gain: float
    high: float
    margin: float | None


@dataclass(frozen=True)
class Point:
    node: Node
    cost: float
    x: float
    y: float
    """From the bottom."""


@dataclass(frozen=True)
class CostChart:
    unit: str
    x: Axis
    y: Axis
    points: list[Point]
    best_so_far: list[tuple[float, float]]
    """The corners of a staircase."""


def interval_chart(verdict: Verdict) -> IntervalChart | None:
    if verdict.gain is None or verdict.low is None or verdict.high is None or not verdict.tasks:
        return None
    # There is always room on both sides of zero, or it would read as the chart's edge.
    lowest = min(verdict.low, -0.02, -(verdict.margin or 0))
    axis = Axis.covering(lowest, max(verdict.high, 0.02), lambda x: f"{100 * x:+.0f}" if x else "0")
    zero, low, gain, high = map(axis.place, (0, verdict.low, verdict.gain, verdict.high))
    return IntervalChart(axis.ticks, zero, low, gain, high, axis.place(-verdict.margin) if verdict.margin else None)


def cost_chart(nodes: Sequence[Node]) -> CostChart | None:
    scored = [(node, node.score) for node in nodes if node.score is not None]
    if not scored:
        return None
    if in_dollars := any(node.spent.usd for node, _ in scored):
        costs = [node.spent.usd for node, _ in scored]
        x = Axis.covering(0, max(costs), lambda usd: "$" + f"{usd:,.8f}".rstrip("0").rstrip("."))
    else:
        costs = [node.spent.tokens for node, _ in scored]
        x = Axis.covering(0, max(*costs, MAX_STEPS), _short)
    return _chart("dollars" if in_dollars else "tokens", x, scored, costs)


def frontier_chart(nodes: Sequence[Node]) -> CostChart | None:
    scored = [(node, node.score) for node in nodes if node.score is not None]
    costs = [node.tokens_per_task or 0 for node, _ in scored]
    return _chart("tokens a task", Axis.covering(0, max(*costs, MAX_STEPS), _short), scored, costs) if scored else None


def _chart(unit: str, x: Axis, scored: Sequence[tuple[Node, float]], costs: Sequence[float]) -> CostChart:
    scores = [score for _, score in scored]
    y = Axis.covering(max(0, min(scores) - 0.05), min(1, max(scores) + 0.05), lambda score: f"{score:.0%}")
    points = [
        Point(node, cost, x.place(cost), y.place(score)) for (node, score), cost in zip(scored, costs, strict=True)
    ]
    points.sort(key=lambda point: point.x)
    return CostChart(unit, x, y, points, _staircase(points))


def _staircase(points: Sequence[Point]) -> list[tuple[float, float]]:
    corners = [(points[0].x, points[0].y)]
    for point in points:
        if point.y > (best := corners[-1][1]):
            corners += [(point.x, best), (point.x, point.y)]
    return [*corners, (points[-1].x, corners[-1][1])]


def _short(count: float) -> str:
    size, suffix = next((each for each in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if count >= each[0]), (1, ""))
    return f"{count / size:g}{suffix}"


@dataclass(frozen=True)
class Curve:
    title: str
    x: Axis
    y: Axis
    lines: dict[str, list[tuple[float, float, str]]]
    """For each line's name, the position and tooltip of each point."""
    unit: str


def step_curves(steps: Sequence[TrainStep]) -> list[Curve]:
    series: dict[str, Series] = {name: {} for name in TITLES}
    for span in _spans(len(steps)):
        for role in ("proposer", "reflector"):
            if groups := [group for step in steps[span] for group in step.groups if group.role == role]:
                for name, value in role_metrics(groups).model_dump(exclude_none=True).items():
                    series[name].setdefault(role, []).append((steps[span][-1].number, value))
    curves = [curve(TITLES["reward"], series["reward"], (-0.05, 0.05), "{:+.2f}".format)]
    curves += [curve(TITLES[name], series[name], (0, 1), "{:.0%}".format) for name in list(TITLES)[1:]]
    return list(filter(None, curves))


def loss_curve(losses: Sequence[float]) -> Curve | None:
    points = [(min(span.stop, len(losses)), fmean(losses[span])) for span in _spans(len(losses))]
    return curve("Warm start: loss", {"loss": points}, (0, 0.01), "{:.3g}".format)


def _spans(count: int) -> list[slice]:
    size = max(1, math.ceil(count / MAX_POINTS))
    return [slice(start, start + size) for start in range(0, count, size)]


def curve(
    title: str, series: Series, least: tuple[float, float], label: Callable[[float], str], unit: str = "step"
) -> Curve | None:
    """Return a chart of the series, or None if they are empty. The y axis covers at least the range `least`."""
    if not (points := [point for line in series.values() for point in line]):
        return None
    values = [*least, *(value for _, value in points)]
    x = Axis.covering(0, max(5, *(step for step, _ in points)), "{:g}".format)
    y = Axis.covering(min(values), max(values), label)
    lines = {
        name: [(x.place(step), y.place(value), f"{unit} {step}: {label(value)}") for step, value in line]
        for name, line in series.items()
    }
    return Curve(title, x, y, lines, unit)
