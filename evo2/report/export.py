"""`evo2 export`: writing parts of a run for use elsewhere."""

import json
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.core.errors import BadInput
from evo2.core.files import Files, write_files
from evo2.core.harness import covers, load_harness
from evo2.core.records import Node
from evo2.core.secrets import check_no_secret
from evo2.core.text import suggest, valid_utf8
from evo2.evaluate.ignored_files import ignored_among
from evo2.report.bundle.write import write_bundle
from evo2.report.result import SearchResult, read_result
from evo2.search.strategies.library import StrategyLibrary
from evo2.search.strategies.strategy import write_strategy
from evo2.search.tree import Tree
from evo2.store.run import RunStore
from evo2.traces.atif import trajectory
from evo2.traces.exported_trials import exported_trials

PREDICTIONS = "predictions.jsonl"
WITH_SOURCE = ("bundle", "library", "exchanges", "sft")
"""The exports that are meant for others and hold the harness's source."""


def _variant(run: RunStore, node: str | None) -> Node:
    result, tree = read_result(run), Tree(run)
    node = node or (result.best if isinstance(result, SearchResult) else tree.nodes()[0].id)
    if node not in tree:
        raise BadInput(f"{run.folder} has no variant '{node}'; {suggest(node, (each.id for each in tree.nodes()))}")
    return tree[node]


def _harness(run: RunStore, folder: Path, node: str | None) -> None:
    write_files(run.harnesses.load(_variant(run, node).commit).files, folder)


def _predictions(run: RunStore, folder: Path, node: str | None) -> None:
    """Write the first repeat's patch for each scored task, resolved or not, in SWE-bench's format."""
    variant = _variant(run, node)
    trials = [trial for trial in run.trials(variant.harness) if trial.repeat == 0 and trial.score is not None]
    if lost := [trial for trial in trials if not run.trace_path(trial).exists()]:
        raise BadInput(f"{run.trace_path(lost[0])} holds a patch, and is gone: it was cleaned, or not copied")
    patches = {trial.task: run.trace(trial).patch for trial in trials}
    if all(patch is None for patch in patches.values()):
        raise BadInput(f"{run.folder} holds no patches; predictions come from scored SWE-bench trials")
    name = f"evo2-{variant.harness[:8]}"
    rows = [{"instance_id": task, "model_name_or_path": name, "model_patch": patches[task] or ""} for task in patches]
    (folder / PREDICTIONS).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def _library(run: RunStore, folder: Path, node: str | None) -> None:
    strategies = StrategyLibrary([], Tree(run), run).to_carry_over()
    if not strategies:
        raise BadInput(f"{run.folder} has no written edit that raised the score, so it adds nothing to the library")
    for strategy in strategies:
        write_strategy(strategy, folder / strategy.name)


def _exchanges(run: RunStore, folder: Path, node: str | None) -> None:
    lines = [json.dumps({"written_by": "model", **call.model_dump()}) + "\n" for call in run.exchanges()]
    (folder / "exchanges.jsonl").write_text("".join(lines), encoding="utf-8")


def _atif(run: RunStore, folder: Path, node: str | None) -> None:
    for each in exported_trials(run, _variant(run, node)):
        text = json.dumps(trajectory(each), indent=1, ensure_ascii=False)
        (folder / f"{each.name}.json").write_text(valid_utf8(text), encoding="utf-8")


def spans(run: RunStore, folder: Path | None, node: str | None, endpoint: str | None = None) -> None:
    try:
        from evo2.traces.spans import export_spans
    except ImportError:
        raise BadInput("spans need OpenTelemetry's SDK; run: pip install 'evo2-harness[otel]'") from None
    export_spans(exported_trials(run, _variant(run, node)), folder and folder / "spans.jsonl", endpoint)


Exporter = Callable[[RunStore, Path, str | None], None]
EXPORTS: dict[str, Exporter] = {
    "harness": _harness,
    "predictions": _predictions,
    "library": _library,
    "exchanges": _exchanges,
    "atif": _atif,
    "spans": spans,
    "bundle": write_bundle,
}


def _check_publishable(run: RunStore, *, is_whole: bool) -> None:
    """Raise BadInput if a seed harness holds a secret. The evolver's edits can hold no secret that it did not."""
    config = run.state.config
    for seed in (node for node in run.nodes() if not node.parent):
        files = run.harnesses.load(seed.commit).files
        check_no_secret(files, config.not_secret, "exported")
        if is_whole and (ignored := _ignored_files(files, config)):
            raise BadInput(
                f"this run's harness holds {ignored[0]}, which git ignores, so it is not exported; start a run with "
                f"this one in replay_from, or, if it is no secret, run the campaign with not_secret=[{ignored[0]}]"
            )


def _ignored_files(files: Files, config: Campaign) -> list[str]:
    try:
        ignored = ignored_among(files, load_harness(config.harness))
    except BadInput:  # the harness's folder is gone, or the run comes from another machine
        return []
    return [path for path in ignored if not covers(config.not_secret, path)]


def export(run: RunStore, what: str, to: Path, node: str | None, more: Mapping[str, Exporter]) -> None:
    """Write one kind of export to `to`, overwriting nothing. `more` has exporters from higher layers."""
    exporters = {**EXPORTS, **more}
    if what not in exporters:
        raise BadInput(f"cannot export '{what}'; {suggest(what, exporters)}")
    if node and what not in ("harness", "predictions", "atif", "spans"):
        raise BadInput("--node goes with `harness`, `predictions`, `atif` and `spans` only")
    if what in WITH_SOURCE:
        _check_publishable(run, is_whole=what == "bundle")
    as_file = what == "predictions" and to.suffix in (".json", ".jsonl")
    try:
        if to.exists() and (as_file or not to.is_dir() or any(to.iterdir())):
            raise BadInput(f"{to} exists{'' if as_file else ' and is not an empty folder'}; choose another --to")
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "export")
            folder.mkdir()
            exporters[what](run, folder, node)
            if as_file:
                lines = (folder / PREDICTIONS).read_bytes()
                to.parent.mkdir(parents=True, exist_ok=True)
                to.write_bytes(lines if to.suffix == ".jsonl" else b"[%s]\n" % b",".join(lines.splitlines()))
            else:
                shutil.copytree(folder, to, symlinks=True, dirs_exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot write {to}: {error.strerror or error}; choose another --to") from None
