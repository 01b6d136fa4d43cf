"""Which seed harness a run uses: the one on disk without its git-ignored files, or the copy that it began with."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from evo2.core.errors import BadInput, one_line
from evo2.core.harness import LIBRARY, MANIFEST, Harness, load_harness
from evo2.store.run import RunStore

IN_COMMAND = re.compile(r"""\$\{?EVO2_HARNESS\}?["']*/(?:\./)?([\w./+@-]+)""")


def seed_harness(harness: Harness, source: str, out: Path) -> tuple[Harness, list[str]]:
    """Return the harness to run in `out`, and warnings. Raises BadInput if its command needs an ignored file."""
    if stored := _stored_copy(harness, source, out):
        names = _listed(ignored_among(stored.files, harness))
        warning = f"this run began with files that git ignores, and keeps them; a new run leaves them out: {names}"
        return stored, [warning] if names else []
    if not harness.ignored or harness.include is not None:
        return harness, []
    for path in ignored_among(IN_COMMAND.findall(harness.command), harness):
        name = next(name for name in harness.ignored if _is_under(path, name))
        raise BadInput(
            f"the harness's command uses {path}, which is left out because git ignores it; "
            f"if it holds no secret, add include = {json.dumps([name])} at the top of {MANIFEST}"
        )
    return harness, [
        f"these are left out of the harness because git ignores them: {_listed(harness.ignored)}. If the agent needs "
        f'one, add include = ["NAME"] at the top of {MANIFEST}; include = [] says that it needs none'
    ]


def ignored_among(paths: Iterable[str], harness: Harness) -> list[str]:
    """Return those of the paths that the harness lacks because git ignores them."""
    lacking = (path for path in paths if path not in harness.files)
    return [path for path in lacking if any(_is_under(path, name) for name in harness.ignored)]


def _stored_copy(harness: Harness, source: str, out: Path) -> Harness | None:
    """Return the copy that a paid run's scores rest on, if only ignored files or a library upgrade set it apart."""
    if not harness.ignored and not source.startswith(LIBRARY):
        return None
    try:
        run = RunStore(out)
    except BadInput:  # there is no run yet, or opening it to write will report what is wrong
        return None
    with run:
        seed = next(iter(run.nodes()), None) if run.has_paid() else None
        if not seed or seed.harness == harness.digest:
            return None
        stored, stored_source = run.harnesses.load(seed.commit), run.state.config.harness
    # Some commands put another harness in the place of the one that the campaign names.
    if source.startswith(LIBRARY) and stored_source == source and load_harness(source).digest == harness.digest:
        return stored
    ignored = set(ignored_among(stored.files, harness))
    return (
        stored if {path: file for path, file in stored.files.items() if path not in ignored} == harness.files else None
    )


def _is_under(path: str, name: str) -> bool:
    return f"{path}/".startswith(f"{name}/")


def _listed(names: Iterable[str]) -> str:
    return one_line(", ".join(names), 400)
