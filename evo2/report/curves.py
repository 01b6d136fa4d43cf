"""Training as curves: figures against the step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from evo2.report.charts import Axis
from evo2.train.records import TrainStep, role_metrics

MAX_POINTS = 60
"""Longer runs are averaged over runs of steps."""
TITLES = {"reward": "Mean reward", "valid": "Valid replies", "flat": "Flat groups", "truncated": "Replies cut off"}

Series = dict[str, list[tuple[int, float]]]


@dataclass(frozen=True)
class Curve:
    title: str
    x: Axis
    y: Axis
    lines: dict[str, list[tuple[float, float, str]]]
    """By name, the place of each point and what it says."""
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
    """The y axis covers at `least` this range."""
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
