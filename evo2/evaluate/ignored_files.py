"""Telling the user which git-ignored files their harness has lost, and keeping them for a run that began with them."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from evo2.core.errors import BadInput, one_line
from evo2.core.harness import MANIFEST, Harness
from evo2.store.run import DATABASE, RunStore

IN_COMMAND = re.compile(r"""\$\{?EVO2_HARNESS\}?["']*/(?:\./)?([\w./+@-]+)""")


def harness_for_run(harness: Harness, out: Path | None) -> tuple[Harness, list[str]]:
    """The harness to run, and warnings. One that plainly cannot start without an ignored file is refused."""
    if out and (stored := _stored_with_ignored(harness, out)):
        names = _listed(ignored_among(stored.files, harness))
        return stored, [
            f"this run began with files that git ignores, and keeps them; a new run leaves them out: {names}"
        ]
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
    """Those of the paths that the harness lacks because git ignores them."""
    lacking = (path for path in paths if path not in harness.files)
    return [path for path in lacking if any(_is_under(path, name) for name in harness.ignored)]


def _stored_with_ignored(harness: Harness, out: Path) -> Harness | None:
    """The seed harness of a paid run, if ignored files are all that sets it apart. Its scores rest on them."""
    if not harness.ignored or not (out / DATABASE).is_file():
        return None
    with RunStore(out) as run:
        seed = next(iter(run.nodes()), None) if run.has_paid() else None
        if not seed or seed.harness == harness.digest:
            return None
        stored = run.harnesses.load(seed.commit)
    ignored = set(ignored_among(stored.files, harness))
    rest = {path: file for path, file in stored.files.items() if path not in ignored}
    return stored if rest == harness.files else None


def _is_under(path: str, name: str) -> bool:
    return f"{path}/".startswith(f"{name}/")


def _listed(names: Iterable[str]) -> str:
    return one_line(", ".join(names), 400)
