"""A run at one moment, as a page and its parts. report.html holds both; `evo2 view` serves them."""

import json
import time
from collections import Counter
from pathlib import Path

from evo2.core.paths import write_atomically
from evo2.core.text import Json
from evo2.report.charts import cost_chart, frontier_chart, interval_chart, loss_curve, step_curves
from evo2.report.result import AgentResult, CompareResult, EvalResult, SearchResult, TrainResult, read_result
from evo2.report.training_summary import agent_curves, agent_lines, evaluation_table, standings_table, training_lines
from evo2.report.viewer.html import render
from evo2.report.viewer.parts import RunParts
from evo2.report.viewer.progress import progress_card
from evo2.report.viewer.tree_figure import tree_figure
from evo2.store.run import RunStore
from evo2.traces.failures import group_failures

MAX_EMBEDDED_BYTES = 12 << 20
MAX_EMBEDDING_S = 10


def write_report(run: RunStore) -> None:
    """Write the run's report.html."""
    write_atomically(run.folder / "report.html", RunPage(run).saved().encode())


class RunPage:
    """The page of a run as it is now. `parts` is None while the run holds no results."""

    def __init__(self, run: RunStore) -> None:
        self._run = run
        self._result = read_result(run) if run.state.kind and run.nodes() else None
        self.parts = RunParts(run, self._result) if self._result else None

    def served(self, stamp: str) -> str:
        """Render the page alone. By the `stamp`, its script knows when the run has changed."""
        return self._render({"stamp": stamp, "parts": None})

    def saved(self) -> str:
        """Render the page as one file, with its trials and as many parts as fit."""
        index, library = (self.parts.get("index"), self.parts.get("library")) if self.parts else (None, None)
        return self._render({"stamp": "", "parts": json.dumps(self.embedded()), "index": index, "library": library})

    def embedded(self) -> dict[str, str]:
        """Render as many parts as the limits allow, the most important first."""
        parts, room, end = dict[str, str](), MAX_EMBEDDED_BYTES, time.monotonic() + MAX_EMBEDDING_S
        for name in self.parts.by_importance() if self.parts else ():
            if room < 0 or time.monotonic() > end:
                break
            if self.parts and name not in parts and (part := self.parts.get(name)):
                parts[name] = part
                room -= len(part)
        return parts

    def _render(self, more: Json) -> str:
        template, values = self._page()
        name = self._run.folder.resolve().name
        return render(template, {**values, **more, "name": name, "progress_card": progress_card(self._run)})

    def _page(self) -> tuple[str, Json]:
        run, result = self._run, self._result
        if not result or not self.parts:
            return "empty.j2", {}
        shared: Json = {
            **self.parts.shared,
            "result": result,
            "caps": run.state.caps,
            "identity": run.state.identity,
            "split": run.state.split.model_dump() if run.state.split.search else {},
            "config": run.state.config.model_dump(mode="json"),
        }
        if isinstance(result, EvalResult):
            outcomes = Counter(trial.outcome for trial in result.trials).most_common()
            return "eval.j2", shared | {"outcomes": outcomes, "failures": group_failures(result.trials)}
        if isinstance(result, CompareResult):
            return "compare.j2", shared | {"table": standings_table(result.standings)}
        if isinstance(result, AgentResult):
            values = {"kind": "agent", "curves": agent_curves(result), "training_lines": list(agent_lines(result))}
            return "training.j2", shared | values | {"table": result.exams and evaluation_table(result.exams)}
        if training := result.training:
            losses = training.warm_start.losses if training.warm_start else []
            curves = [*step_curves(training.steps), loss_curve(losses)]
            # The page may be shared, so it names the adapter without its path.
            named = training.model_copy(update={"adapter": training.adapter and Path(training.adapter).name})
            shared |= {"curves": list(filter(None, curves)), "training_lines": list(training_lines(named))}
        if isinstance(result, TrainResult):
            return "training.j2", shared | {"kind": "training", "table": None, "evolvers": []}
        return "search.j2", shared | self._search_values(result, shared["best"])

    def _search_values(self, result: SearchResult, best: str | None) -> Json:
        return {
            "evolvers": self._run.evolvers(),
            "interval": interval_chart(result.verdict),
            "figure": tree_figure(result.nodes, best),
            "cost": cost_chart(result.nodes),
            "frontier": frontier_chart(result.nodes),
        }
