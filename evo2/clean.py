"""`evo2 clean`: free the disk of what no score depends on."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

from evo2.core.errors import BadInput
from evo2.core.records import SEED, Record
from evo2.sandboxes.cache import free_machine
from evo2.search.objective import built_in_objective
from evo2.store.run import RunStore

LEADERS = 10


class Removed(Record):
    what: str
    bytes: int


class CleanResult(Record):
    """What `clean_up` removed, or would remove in a dry run, and its total size. `notes` say what it had to leave."""

    removed: list[Removed]
    bytes: int
    notes: list[str]


def clean_up(runs: Sequence[str | Path] = (), *, days: float = 7, dry_run: bool = False) -> CleanResult:
    """Remove the traces of losing variants from the searches `runs`, or with none, unused images and caches.

    What was written or used in the last `days` stays, and with `dry_run` everything does. Returns what was removed.
    Raises BadInput for a folder that is not a search, or that is still running.
    """
    if not 0 <= days < math.inf:
        raise BadInput("--days must be 0 or more")
    before, notes = time.time() - days * 86_400, list[str]()
    for folder in runs:
        with RunStore(folder) as run:
            if run.is_live():
                raise BadInput(f"a campaign is writing to {folder}; stop it, clean, and run it again")
            if run.state.identity.get("command") != "search":
                raise BadInput(f"{folder} is not a search, so it needs all its traces; leave it out")
    if runs:
        freed = [_free_traces(Path(folder), before, dry_run) for folder in runs]
    else:
        freed, notes = free_machine(before, dry=dry_run)
    removed = [Removed(what=what, bytes=size) for what, size in freed if what]
    return CleanResult(removed=removed, bytes=sum(each.bytes for each in removed), notes=notes)


def _free_traces(folder: Path, before: float, dry: bool) -> tuple[str, int]:
    with RunStore(folder) as run:
        if not dry:
            run.keep_writers_out()
        old = {}
        for variant in (folder / "traces" / harness for harness in _losers(run)):
            files = {} if variant.is_symlink() else {path: path.lstat() for path in variant.glob("*.json.gz")}
            if files and max(facts.st_mtime for facts in files.values()) < before:
                old[variant.name] = files
        if not dry:
            for path in (path for files in old.values() for path in files):
                path.unlink()
    size = sum(facts.st_size for files in old.values() for facts in files.values())
    return f"the traces of {len(old)} variants of {folder}" if old else "", size


def _losers(run: RunStore) -> set[str]:
    """Return the harnesses of all but the seed harness, leaders, finalists, unscored variants and their ancestors."""
    nodes = {node.id: node for node in run.nodes()}
    verdicts = filter(None, [run.state.verdict, *run.state.earlier_verdicts])
    wanted = {SEED, *run.state.tested, *run.state.finals.entrants}
    wanted |= {name for verdict in verdicts for name in verdict.select}
    scored = [node for node in nodes.values() if node.score is not None]
    objective = built_in_objective(run.state.config.search, list(nodes.values()))
    wanted |= {node.id for node in sorted(scored, key=objective.value, reverse=True)[:LEADERS]}
    wanted |= {node.id for node in nodes.values() if node.score is None}
    for node in reversed(nodes.values()):
        if node.id in wanted and node.parent:
            wanted.add(node.parent)
    kept = {node.harness for node in nodes.values() if node.id in wanted}
    return {node.harness for node in nodes.values()} - kept
