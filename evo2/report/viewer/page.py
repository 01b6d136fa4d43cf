"""A run at one moment, as a page and its parts. report.html holds both; `evo2 view` serves them."""

import functools
import json
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from evo2.core.paths import write_atomically
from evo2.core.text import Json
from evo2.report.charts import cost_chart, frontier_chart, interval_chart, loss_curve, step_curves
from evo2.report.result import AgentResult, CompareResult, EvalResult, SearchResult, TrainResult, read_result
from evo2.report.training_summary import agent_curves, agent_lines, evaluation_table, standings_table, training_lines
from evo2.report.viewer.html import render
from evo2.report.viewer.progress import progress_card
from evo2.report.viewer.tree_figure import tree_figure
from evo2.report.viewer.trial_index import evaluation_splits, trial_index
from evo2.store.run import RunStore
from evo2.traces.failures import group_failures

if TYPE_CHECKING:
    from evo2.report.viewer.parts import RunParts

MAX_EMBEDDED_BYTES = 12 << 20
MAX_EMBEDDING_S = 10


def write_report(run: RunStore) -> None:
    """Write the run's report.html."""
    write_atomically(run.folder / "report.html", RunPage(run).saved().encode())


class RunPage:
    """The page of a run as it is now, with its parts."""

    def __init__(self, run: RunStore) -> None:
        self._run = run
        result = self._result = read_result(run) if run.state.kind and run.nodes() else None
        search = result if isinstance(result, SearchResult) else None
        self._nodes, self._iterations = (search.nodes, search.iterations) if search else (run.nodes(), [])
        has_best = any(node.score is not None or node.origin == "control" for node in self._nodes)
        self._shared: Json = {
            "tree": {node.id: node for node in self._nodes},
            "best": search.best if search and has_best else None,
            "best_title": "winner" if search and search.verdict.winner else "leader",
            "has_variants": run.state.kind not in ("eval", "agent"),
            "evaluations": evaluation_splits(run),
            "is_running": result and not result.stopped,
        }

    def part(self, address: str) -> str | None:
        """Render a part, or return None if the run has no such part. `index` is all its trials, as JSON."""
        if not self._result:
            return None
        return self._index if address == "index" else self._parts.get(address)

    def served(self, stamp: str) -> str:
        """Render the page alone. By the `stamp`, its script knows when the run has changed."""
        return self._render({"stamp": stamp, "parts": None})

    def saved(self) -> str:
        """Render the page as one file, with its trials and as many parts as fit."""
        index, library = self.part("index"), isinstance(self._result, SearchResult) and self.part("library")
        return self._render({"stamp": "", "parts": json.dumps(self.embedded()), "index": index, "library": library})

    def embedded(self) -> dict[str, str]:
        """Render as many parts as the limits allow, the most important first."""
        parts, room, end = dict[str, str](), MAX_EMBEDDED_BYTES, time.monotonic() + MAX_EMBEDDING_S
        for name in self._parts.by_importance() if self._result else ():
            if room < 0 or time.monotonic() > end:
                break
            if name not in parts and (part := self.part(name)):
                parts[name] = part
                room -= len(part)
        return parts

    @functools.cached_property
    def _index(self) -> str:
        return trial_index(self._run, self._nodes)

    @functools.cached_property
    def _parts(self) -> "RunParts":
        from evo2.report.viewer.parts import RunParts  # it imports most of the search, and the page need not wait

        return RunParts(self._run, self._iterations, self._shared)

    def _render(self, more: Json) -> str:
        template, values = self._page()
        name = self._run.folder.resolve().name
        return render(template, {**values, **more, "name": name, "progress_card": progress_card(self._run)})

    def _page(self) -> tuple[str, Json]:
        run, result = self._run, self._result
        if not result:
            return "empty.j2", {}
        shared: Json = {
            **self._shared,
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
