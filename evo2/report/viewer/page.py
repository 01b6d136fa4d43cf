"""A run at one moment, as a page and its parts. report.html holds both; `evo2 view` serves them."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from evo2.core.paths import write_atomically
from evo2.core.text import Json
from evo2.report.charts import cost_chart, frontier_chart, interval_chart, loss_curve, step_curves
from evo2.report.result import AgentResult, CompareResult, EvalResult, SearchResult, TrainResult, read_result
from evo2.report.training_summary import agent_curves, agent_lines, evaluation_table, standings_table, training_lines
from evo2.report.viewer.grid import make_grid
from evo2.report.viewer.html import render, task_key, trial_name
from evo2.report.viewer.strategy_effects import read_effects
from evo2.report.viewer.tree_figure import tree_figure
from evo2.report.viewer.trial_pair import read_pair
from evo2.report.viewer.variants import read_variant
from evo2.search.tree import Tree
from evo2.store.run import RunStore
from evo2.traces.failures import group_failures

MAX_EMBEDDED_BYTES = 12 << 20
MAX_EMBEDDING_S = 10


def write_report(run: RunStore) -> None:
    view = RunPage(run)
    write_atomically(run.folder / "report.html", view.page(parts=view.embedded()).encode())


class RunPage:
    def __init__(self, run: RunStore) -> None:
        self._run = run
        result = self._result = read_result(run) if run.state.kind and run.nodes() else None
        self._split = run.state.split.model_dump() if run.state.split.search else {}
        self._scores = run.scores(run.state.config.tasks.repeats) if result else {}
        self._tasks = {task_key(task): task for task in {task for row in self._scores.values() for task in row}}
        nodes = result.nodes if isinstance(result, SearchResult) else run.nodes()[: isinstance(result, EvalResult)]
        searched = set(self._split.get("search", []))
        outcomes = {}
        for node in nodes:
            scores = self._scores.get(node.harness, {}).items()
            outcomes[node.id] = {task: score for task, score in scores if score is not None and task in searched}
        self._tree = Tree(run, nodes, outcomes)

    def page(self, *, parts: dict[str, str] | None = None, stamp: str = "") -> str:
        """Render the page, with its `parts` embedded, or with the `stamp` by which a live page knows when to reload."""
        template, values = self._page()
        embedded = None if parts is None else json.dumps(parts).replace("</", "<\\/").replace("<!", "\\u003c!")
        return render(template, {**values, "name": self._run.folder.resolve().name, "parts": embedded, "stamp": stamp})

    def part(self, name: str) -> str | None:
        """Render `variant-ID` or `trial-ID-TASK-REPEAT`, where TASK is a task's key. Return None if there is none."""
        kind, _, rest = name.partition("-")
        result, tree = self._result, self._tree
        if kind == "variant" and rest in tree and isinstance(result, SearchResult):
            variant = read_variant(self._run, result, tree, tree[rest])
            return render("_variant.j2", {"variant": variant, "tree": tree, **_best(result)})
        node, key, repeat = (["", "", *rest.rsplit("-", 2)])[-3:]
        if kind != "trial" or node not in tree or key not in self._tasks or not repeat.isdecimal() or len(repeat) > 9:
            return None
        pair = read_pair(self._run, tree.ancestry(node), self._tasks[key], int(repeat))
        return render("_trial.j2", {"pair": pair, "has_variants": isinstance(result, SearchResult)}) if pair else None

    def embedded(self) -> dict[str, str]:
        """Render as many parts as the limits allow, the most important first."""
        parts, room, end = dict[str, str](), MAX_EMBEDDED_BYTES, time.monotonic() + MAX_EMBEDDING_S
        for name in self._part_names():
            if room < 0 or time.monotonic() > end:
                break
            if name not in parts and (part := self.part(name)):
                parts[name] = part
                room -= len(part)
        return parts

    def _part_names(self) -> Iterator[str]:
        result, tree = self._result, self._tree
        if isinstance(result, EvalResult):
            trials = sorted(result.trials, key=lambda trial: trial.score or 0)
            yield from (trial_name(tree.nodes()[0].id, trial.task, trial.repeat) for trial in trials)
        if not isinstance(result, SearchResult):
            return
        trunk, ranked = tree.ancestry(result.best)[::-1], sorted(result.nodes, key=lambda node: -(node.score or 0))
        for nodes in (trunk, ranked):
            yield from (f"variant-{node.id}" for node in nodes)
            for node in nodes:
                old = tree.outcomes(tree[node.parent]) if node.parent else {}
                changed = [task for task, score in tree.outcomes(node).items() if old.get(task, score) != score]
                yield from (trial_name(node.id, task, 0) for task in changed[:20])
        for node in (*trunk, *ranked):
            yield from (trial_name(node.id, trial.task, trial.repeat) for trial in self._run.trials(node.harness))

    def _page(self) -> tuple[str, Json]:
        run, result = self._run, self._result
        if not result:
            return "empty.j2", {}
        shared: Json = {
            "result": result,
            "caps": run.state.caps,
            "identity": run.state.identity,
            "split": self._split,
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
        return "search.j2", shared | self._search_values(result)

    def _search_values(self, result: SearchResult) -> Json:
        given, best = self._run.state.library, _best(result)
        effects = read_effects(self._run, self._tree, given)
        return {
            **best,
            "evolvers": self._run.evolvers(),
            "tree": self._tree,
            "interval": interval_chart(result.verdict),
            "figure": tree_figure(result.nodes, best["best"]),
            "cost": cost_chart(result.nodes),
            "frontier": frontier_chart(result.nodes),
            "grid": make_grid(result.nodes, result.best, self._split, self._scores),
            "effects": effects,
            "untried": sorted(given.keys() - {effect.name for effect in effects}),
        }


def _best(result: SearchResult) -> Json:
    scored = any(node.score is not None for node in result.nodes)
    return {"best": result.best if scored else None, "best_title": "winner" if result.verdict.winner else "leader"}
