"""Taking things out of a run folder."""

import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from evo2.core.errors import BadInput
from evo2.core.files import write_files
from evo2.core.text import suggest
from evo2.report.result import SearchResult, read_result
from evo2.search.library import Library
from evo2.search.strategy import write_strategy
from evo2.search.tree import Tree
from evo2.store.run import Run


def _harness(run: Run, folder: Path, node: str | None) -> None:
    result, tree = read_result(run), Tree(run)
    node = node or (result.best if isinstance(result, SearchResult) else tree.nodes()[0].id)
    if node not in tree:
        raise BadInput(f"{run.folder} has no variant '{node}'; {suggest(node, (each.id for each in tree.nodes()))}")
    write_files(tree.harness(tree[node]).files, folder)


def _library(run: Run, folder: Path, node: str | None) -> None:
    strategies = Library([], Tree(run), run).to_carry_over()
    if not strategies:
        raise BadInput(f"{run.folder} has no written edit that raised the score, so it adds nothing to the library")
    for strategy in strategies:
        write_strategy(strategy, folder / strategy.name)


def _exchanges(run: Run, folder: Path, node: str | None) -> None:
    lines = [json.dumps({"written_by": "model", **exchange.model_dump()}) + "\n" for exchange in run.exchanges()]
    (folder / "exchanges.jsonl").write_text("".join(lines), encoding="utf-8")


EXPORTS: dict[str, Callable[[Run, Path, str | None], None]] = {
    "harness": _harness,
    "library": _library,
    "exchanges": _exchanges,
}


def export(run: Run, what: str, to: Path, node: str | None) -> None:
    """Nothing that is at `to` is overwritten."""
    if what not in EXPORTS:
        raise BadInput(f"cannot export '{what}'; {suggest(what, EXPORTS)}")
    if node and what != "harness":
        raise BadInput("--node goes with `harness` only")
    try:
        if to.exists() and (not to.is_dir() or any(to.iterdir())):
            raise BadInput(f"{to} exists and is not an empty folder; choose another --to")
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "export")
            folder.mkdir()
            EXPORTS[what](run, folder, node)
            shutil.copytree(folder, to, symlinks=True, dirs_exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot write {to}: {error.strerror or error}; choose another --to") from None
