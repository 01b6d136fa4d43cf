"""A study's plots, as SVG and PDF."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from evo2.core.records import Node
from evo2.study.design import SEED_ROW
from evo2.study.runner import StudyRunner
from evo2.study.tables import StudyTable

PANELS_PER_ROW = 3


def plot_table(table: StudyTable, folder: Path) -> None:
    columns, names = list(table.rows[0].cells), [row.name for row in table.rows]
    figure, panels = _panels(columns, 1.1 + 0.3 * len(names))
    for column, panel in zip(columns, panels, strict=True):
        for place, row in enumerate(table.rows):
            score = row.cells[column].score
            spread = [[100 * (score.mean - score.low)], [100 * (score.high - score.mean)]]
            color = "grey" if row.name == SEED_ROW else "C0"
            panel.errorbar(100 * score.mean, place, xerr=spread, fmt="o", color=color)
        panel.set_yticks(range(len(names)), names)
        panel.set(ylim=(len(names) - 0.5, -0.5), xlabel="score, % (95% interval)")
    _save(figure, table.title, folder / table.name)


def plot_progress(runner: StudyRunner, folder: Path) -> None:
    study = runner.study
    figure, panels = _panels(list(study.file.suites), 3.4)
    for suite, panel in zip(study.file.suites, panels, strict=True):
        for number, arm in enumerate(study.arms):
            results = [runner.searches[suite, arm.name, seed].result for seed in study.seeds]
            if not any(node.origin == "control" for result in results for node in result.nodes):
                spent = np.linspace(0, max(node.spent.tokens for each in results for node in each.nodes), 200)
                curves = [_best_so_far(result.nodes, spent) for result in results]
                style = ("-", "--", ":")[number % 3]
                panel.plot(spent, 100 * np.mean(curves, axis=0), style, label=arm.name, color=f"C{number}")
        panel.xaxis.set_major_formatter(EngFormatter())
        panel.set(xlabel="tokens spent", ylabel="best search score, %")
    if panels[0].lines:
        figure.legend(handles=list(panels[0].lines), loc="outside right center", frameon=False)
    _save(figure, "Search scores, which flatter the best", folder / "progress")


def _best_so_far(nodes: Sequence[Node], spent: np.ndarray) -> list[float]:
    seed = nodes[0].score or 0
    return [max([seed, *(node.score or 0 for node in nodes if node.spent.tokens <= tokens)]) for tokens in spent]


def _panels(titles: Sequence[str], height: float) -> tuple[Figure, list[Axes]]:
    across, down = min(PANELS_PER_ROW, len(titles)), -(-len(titles) // PANELS_PER_ROW)
    figure = Figure(figsize=(2.5 + 3.2 * across, 0.4 + height * down), layout="constrained")
    panels = [figure.add_subplot(down, across, place, title=title) for place, title in enumerate(titles, 1)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, panels


def _save(figure: Figure, title: str, path: Path) -> None:
    figure.suptitle(title)
    for suffix in (".svg", ".pdf"):
        figure.savefig(path.with_suffix(suffix))
