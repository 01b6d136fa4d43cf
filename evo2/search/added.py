"""`evo2 add`: a user's own variant joins a search, and is scored and judged like any other.

A running search is the only writer of its database. So the variant waits as a file in the run folder, and the search
takes it from there, in added_scoring.py.
"""

import json
from pathlib import Path

from evo2.config.search import CONTROLS
from evo2.core.errors import BadInput
from evo2.core.files import FileKind, to_saved
from evo2.core.harness import LIBRARY, Harness, load_harness
from evo2.core.locks import lock_file
from evo2.core.paths import write_atomically
from evo2.core.records import SEED, Record
from evo2.core.secrets import check_no_secret
from evo2.core.text import clip, read_bytes, valid_utf8
from evo2.evaluate.ignored_files import seed_harness
from evo2.store.reader import RunReader
from evo2.store.run import RunStore

FOLDER = "added"
MAX_FILE_MB = 200
"""A harness of the largest size, with every byte written as an escape."""
DEFAULT_REASON = "A variant that the harness's owner wrote."


class AddResult(Record):
    """A variant that waits for its search, which gives it the id `node`."""

    node: str
    parent: str
    is_running: bool
    """Whether the search is running now. If not, its command must be run again."""
    warnings: list[str]


class AddedVariant(Record):
    """The content of RUN/added/ID.json."""

    parent: str
    reason: str
    source: str
    digest: str
    files: dict[str, tuple[FileKind, str]]
    """A byte that is not UTF-8 is a surrogate."""


class AddRefusal(Record):
    """Why the search did not take an added variant."""

    node: str
    why: str


def add_variant(folder: Path, source: str, parent: str | None, reason: str) -> AddResult:
    """Check a harness, and leave it for the search in `folder`. Adding the same one again changes nothing."""
    from evo2.evaluate.inputs import private_paths  # it imports every provider, which a reader of results does not need

    with RunStore(folder) as run:
        campaign, reader = run.state.config, RunReader(run)
        if run.state.identity.get("command") not in ("search", "coevolve") or campaign.search.method in CONTROLS:
            raise BadInput(f"{folder} is not a search with an evolver; to compare a harness, use `evo2 eval --against`")
        source = source if source.startswith(LIBRARY) else str(Path(source).resolve())
        harness, warnings = seed_harness(load_harness(source, private_paths(campaign)), source, folder)
        check_no_secret(harness.files, campaign.not_secret, "sent to the evolver")
        _check_dependencies(harness, Harness.from_files(reader.files(SEED)))
        base = reader.variant(parent or SEED).id
        if twin := next((node for node in run.nodes() if node.harness == harness.digest), None):
            raise BadInput(f"{folder} has this harness already, as {twin.id}")
        files = {path: saved for path, saved in to_saved(harness.files).items() if saved}
        reason = clip(valid_utf8(reason).strip(), 4000) or DEFAULT_REASON
        added = AddedVariant(parent=base, reason=reason, source=source, digest=harness.digest, files=files)
        (folder / FOLDER).mkdir(exist_ok=True)
        with lock_file(folder / FOLDER / "lock"):
            same = (name for name in waiting_variants(run) if read_added(run, name).digest == harness.digest)
            name = next(same, None) or _unused_name(run)
            write_atomically(folder / FOLDER / f"{name}.json", json.dumps(added.model_dump()).encode())
        return AddResult(node=name, parent=base, is_running=run.is_live(), warnings=warnings)


def waiting_variants(run: RunStore) -> list[str]:
    """Return the ids of the added variants that are neither scored nor refused yet, oldest first."""
    if not (names := _names(run)):
        return []
    done = {node.id for node in run.nodes() if node.score is not None}
    done |= {each.node for each in run.records(AddRefusal, FOLDER)}
    return [name for name in names if name not in done]


def added_warnings(run: RunStore) -> list[str]:
    """Say which added variants have no score, and why."""
    then = "the search takes it at its next iteration" if run.is_live() else "run the search again"
    waiting = [f"{name} waits to be scored; {then}, with budget to spare" for name in waiting_variants(run)]
    return waiting + [f"{each.node} was refused: {each.why}" for each in run.records(AddRefusal, FOLDER)]


def _check_dependencies(harness: Harness, seed: Harness) -> None:
    paths = seed.dependencies.files if seed.dependencies else ()
    if harness.dependencies != seed.dependencies or any(harness.files[path] != seed.files[path] for path in paths):
        raise BadInput(
            "its dependencies are not the seed harness's, and a search installs those once for all variants; "
            "start a new search from it, or compare it with `evo2 eval --against`"
        )


def _names(run: RunStore) -> list[str]:
    names = (path.stem for path in (run.folder / FOLDER).glob("u*.json"))
    return sorted((name for name in names if name[1:].isdecimal()), key=lambda name: int(name[1:]))


def _unused_name(run: RunStore) -> str:
    taken = {*_names(run), *(node.id for node in run.nodes()), *(each.node for each in run.records(AddRefusal, FOLDER))}
    return next(name for number in range(1, len(taken) + 2) if (name := f"u{number}") not in taken)


def read_added(run: RunStore, name: str) -> AddedVariant:
    """Read the variant that waits under this id. Raises BadInput if its file is damaged."""
    path = run.folder / FOLDER / f"{name}.json"
    try:
        return AddedVariant.model_validate(json.loads(read_bytes(path, "added variant", MAX_FILE_MB)))
    except ValueError:
        raise BadInput(f"{path} is damaged; delete it, and add the variant again") from None
