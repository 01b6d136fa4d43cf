"""Reading a bundle that may come from anyone. Every file is checked against its hash before any is used."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from evo2.core.errors import BadInput, one_line
from evo2.core.files import File, files_digest
from evo2.core.records import Trial
from evo2.core.text import read_bytes
from evo2.report.bundle.write import ABOUT, ANSWERS, FORMAT, MANIFEST, OUTCOMES, BundleInfo, SavedAnswer, sha256

MAX_MB = 2000
IGNORED_FILES = (".DS_Store", "Thumbs.db")
"""What a file manager leaves in a folder that it has shown."""

Model = TypeVar("Model", bound=BaseModel)
TrialKey = tuple[str, str, int]
"""A trial's harness, task and repeat."""


class BundleManifest(BaseModel):
    format: int
    sha256: dict[str, str] = {}


@dataclass(frozen=True)
class Bundle:
    digest: str
    """The hash of the manifest, which covers every other file."""
    files: int
    about: BundleInfo
    trials: dict[TrialKey, Trial]
    answers: dict[TrialKey, SavedAnswer]

    @property
    def unanswered(self) -> int:
        """Count the trials whose score has no saved answer to regrade."""
        bare = (self.trials[key] for key, each in self.answers.items() if each.patch is None and each.files is None)
        return sum(map(needs_answer, bare))


def needs_answer(trial: Trial) -> bool:
    """Return whether a score must be backed by an answer. A trial that did not finish may keep its 0 without one."""
    return bool(trial.score) or trial.outcome == "finished"


def read_bundle(folder: Path, expected: str | None) -> Bundle:
    found = _listing(folder)
    if MANIFEST not in found:
        raise BadInput(f"{folder} is not a bundle (it has no {MANIFEST}); unpack it, and give its folder")
    listed = read_bytes(folder / MANIFEST, "bundle's manifest", 100)
    digest = sha256(listed)
    if expected and digest != expected.strip().lower():
        raise BadInput(f"{folder / MANIFEST} has been changed: its digest is {digest}, not the one given")
    manifest = _parse(BundleManifest, listed, folder / MANIFEST)
    if manifest.format > FORMAT:
        raise BadInput(f"{folder} has format {manifest.format}, and this version reads up to {FORMAT}; upgrade evo2")
    for name in sorted({*manifest.sha256, ABOUT, OUTCOMES, ANSWERS} - found):
        raise BadInput(f"{folder / name} is missing from the bundle")
    for name in sorted(found - {*manifest.sha256, MANIFEST}):
        if Path(name).name not in IGNORED_FILES:
            raise BadInput(f"{folder / name} has been added to the bundle: {MANIFEST} does not list it")
    data = {name: read_bytes(folder / name, "bundle's file", MAX_MB) for name in manifest.sha256}
    for name, content in data.items():
        if sha256(content) != manifest.sha256[name]:
            raise BadInput(f"{folder / name} has been changed: its hash is not the one in {MANIFEST}")
    about = _parse(BundleInfo, data[ABOUT], folder / ABOUT)
    _check_about(about, folder / ABOUT)
    _check_harnesses(about, data, folder)
    trials = [_parse(Trial, line, folder / OUTCOMES) for line in data[OUTCOMES].splitlines()]
    answers = [_parse(SavedAnswer, line, folder / ANSWERS) for line in data[ANSWERS].splitlines()]
    return Bundle(
        digest,
        len(data),
        about,
        {(each.harness, each.task, each.repeat): each for each in trials if each.score is not None},
        {(each.harness, each.task, each.repeat): each for each in answers},
    )


def _listing(folder: Path) -> set[str]:
    names, size = set(), 0
    for parent, subfolders, files in os.walk(folder):
        for path in (Path(parent, name) for name in [*subfolders, *files]):
            if path.is_symlink() or not (path.is_file() or path.is_dir()):
                raise BadInput(f"{path} is a link or a device, which no bundle holds")
            if path.is_file():
                names.add(path.relative_to(folder).as_posix())
                if (size := size + path.stat().st_size) > MAX_MB << 20:
                    raise BadInput(f"{folder} is over the limit of {MAX_MB} MB for a bundle; check the path")
    return names


def _parse(model: type[Model], data: bytes, path: Path) -> Model:
    try:
        return model.model_validate(json.loads(data))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid: {one_line(error, 200)}") from None


def _check_about(about: BundleInfo, path: Path) -> None:
    listed = [task for side in about.split.values() for task in side]
    groups = [{about.tasks[task].group for task in side if task in about.tasks} for side in about.split.values()]
    faults = {
        "its split is not one of distinct, known tasks": about.split.keys() != {"search", "select", "test"}
        or sorted(listed) != sorted(about.tasks),
        "related tasks are on two sides of its split": sum(map(len, groups)) > len(set().union(*groups)),
        "it has no seed harness": not about.nodes or bool(about.nodes[0].parent),
        "it states no result, or two": (about.score is None) == (about.verdict is None)
        or (about.verdict is None) != (about.finals is None),
        "a finalist is not among its variants": about.finals is not None
        and not {*about.finals.entrants} <= {node.id for node in about.nodes},
        "a test task has no weight": bool(about.finals and about.finals.weights)
        and not {*about.split.get("test", [])} <= {*((about.finals and about.finals.weights) or {})},
    }
    for fault in (name for name, is_so in faults.items() if is_so):
        raise BadInput(f"{path} is not valid: {fault}")


def _check_harnesses(about: BundleInfo, data: dict[str, bytes], folder: Path) -> None:
    for node in about.nodes:
        if not node.parent or (about.finals and node.id in about.finals.entrants):
            root = f"harnesses/{node.id}/"
            files = {
                name.removeprefix(root): File(content, about.kinds.get(name, "file"))
                for name, content in data.items()
                if name.startswith(root)
            }
            if files_digest(files) != node.harness:
                raise BadInput(f"{folder / root} is not the harness that {OUTCOMES} gives the scores of")
