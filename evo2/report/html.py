"""report.html: a run as one page that needs no network and runs no script."""

import re
from collections import Counter
from pathlib import Path

import jinja2

from evo2.core.paths import write_whole
from evo2.core.text import Json, clip
from evo2.report import summary
from evo2.report.charts import cost_chart, frontier_chart, interval_chart
from evo2.report.curves import loss_curve, step_curves
from evo2.report.result import CompareResult, EvalResult, SearchResult, TrainResult, read_result
from evo2.report.training_summary import standings_table, training_lines
from evo2.report.tree_figure import tree_figure
from evo2.report.variants import read_variants
from evo2.search.failures import group_failures
from evo2.store.run import Run

TEMPLATES = Path(__file__).parent / "templates"

UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, the marks that reorder text (they can disguise a diff), and what UTF-8 cannot hold."""


def write_report(run: Run) -> None:
    template, values = _page(run)
    page = _jinja().get_template(template).render(values, name=run.folder.resolve().name)
    page = UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], page.replace("\r\n", "\n"))
    write_whole(run.folder / "report.html", page.encode())


def _page(run: Run) -> tuple[str, Json]:
    if not run.get("kind") or not run.nodes():
        return "empty.j2", {}
    result = read_result(run)
    shared = {"result": result, **{key: run.get(key, {}) for key in ("caps", "identity", "config", "split")}}
    if isinstance(result, EvalResult):
        return "eval.j2", shared | _eval_values(result)
    if isinstance(result, CompareResult):
        return "compare.j2", shared | {"table": standings_table(result.standings)}
    if training := result.training:
        curves = [*step_curves(training.steps), loss_curve(training.warm_start.losses if training.warm_start else [])]
        # The page gets passed around, so it names the adapter and not where it lies.
        named = training.model_copy(update={"adapter": training.adapter and Path(training.adapter).name})
        shared |= {"curves": list(filter(None, curves)), "training_lines": list(training_lines(named))}
    if isinstance(result, TrainResult):
        return "train.j2", shared | {"evolvers": []}
    return "search.j2", shared | _search_values(run, result)


def _eval_values(result: EvalResult) -> Json:
    return {
        "outcomes": Counter(trial.outcome for trial in result.trials).most_common(),
        "failures": group_failures(result.trials),
    }


def _search_values(run: Run, result: SearchResult) -> Json:
    scored = any(node.score is not None for node in result.nodes)
    best = result.best if scored else None
    return {
        "best": best,
        "evolvers": sorted({exchange.model for exchange in run.exchanges()}),
        "best_title": "winner" if result.verdict.winner else "leader",
        "variants": read_variants(run, result),
        "interval": interval_chart(result.verdict),
        "tree": tree_figure(result.nodes, best),
        "cost": cost_chart(result.nodes),
        "frontier": frontier_chart(result.nodes),
    }


def _jinja() -> jinja2.Environment:
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.globals["summary"] = summary
    jinja.filters |= {
        "clip": clip,
        "percent": lambda score: "-" if score is None else f"{score:.1%}",
        "points": lambda gain: f"{100 * gain:+.1f}",
        "number": lambda amount: "-" if amount is None else f"{amount:,.0f}",
    }
    return jinja
