"""A strategy: a described mechanism with a patch, and its form as a folder."""

import os
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

import tomli_w
from pydantic import BaseModel, ConfigDict, ValidationError

from evo2.core.errors import BadInput, one_line
from evo2.core.files import File, Files, changes_between, write_files
from evo2.core.git import Git
from evo2.core.harness import LIBRARY, load_harness, read_folder
from evo2.core.text import read_bytes, read_text

MANIFEST = "strategy.toml"
PATCH = "change.patch"
PRESENT = 0.8
"""A harness that may have been edited since it got a strategy holds this share of the lines that the patch adds."""
RELATED = 0.5
"""A harness derives from a shipped one when it holds this share of its lines. Unrelated ones share up to a third."""


class StrategyInfo(BaseModel):
    """The content of strategy.toml."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    description: str
    base: str = "base"
    """What the patch applies to: `library:NAME`, or a folder beside it."""
    signs: list[str] = []
    """Phrases in a failure that suggest this strategy."""
    gains: list[float] = []
    """What it changed the search score by, each time it was tried."""
    tasks: list[str] = []
    """The tasks that shaped it."""


@dataclass(frozen=True)
class Strategy:
    name: str
    about: StrategyInfo
    before: Files
    after: Files
    patch: bytes

    def is_in(self, files: Files, share: float = PRESENT) -> bool:
        changed = changes_between(self.before, self.after)
        added = _lines(self.after, changed) - _lines(self.before, changed)
        if not added:
            return not (_lines(self.before, changed) - _lines(self.after, changed)) & _lines(files, changed)
        # A file that is as it was before the patch cannot have received it, and a large harness is mostly such files.
        return len(added & _lines(files, changes_between(self.before, files))) >= share * len(added)

    def suits(self, files: Files) -> bool:
        """False if it was written for a shipped harness that these files do not derive from."""
        if not self.about.base.startswith(LIBRARY):
            return True
        base = _lines(self.before, self.before)
        return len(base & _lines(files, self.before)) >= RELATED * len(base)


def _lines(files: Files, paths: Files | dict[str, File | None]) -> set[bytes]:
    return {line.strip() for path in paths if path in files for line in files[path].data.splitlines()} - {b""}


def read_strategies(folder: Path) -> list[Strategy]:
    found = [_read(path.parent) for path in sorted([*folder.glob(MANIFEST), *folder.glob(f"*/{MANIFEST}")])]
    if not found:
        raise BadInput(f"search.library: {folder} is no run folder and holds no {MANIFEST}; check the path")
    return found


def write_strategy(strategy: Strategy, folder: Path) -> None:
    changed = changes_between(strategy.before, strategy.after)
    write_files({path: strategy.before[path] for path in changed if path in strategy.before}, folder / "base")
    (folder / MANIFEST).write_text(tomli_w.dumps(strategy.about.model_dump(exclude={"base"})), encoding="utf-8")
    (folder / PATCH).write_bytes(strategy.patch)


def _read(folder: Path) -> Strategy:
    try:
        about = StrategyInfo.model_validate(tomllib.loads(read_text(folder / MANIFEST, "strategy", 10)))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{folder / MANIFEST} is not valid TOML: {error}") from None
    except ValidationError as failure:
        first = failure.errors()[0]
        raise BadInput(f"{folder / MANIFEST}: {first['loc'][0]}: {first['msg']}; fix that key") from None
    in_library = about.base.startswith(LIBRARY)
    before = load_harness(about.base).files if in_library else read_folder(folder / about.base)
    patch = read_bytes(folder / PATCH, "patch", 20).removeprefix(b"\xef\xbb\xbf")
    if patch.partition(b"\n")[0].endswith(b"\r"):
        patch = patch.replace(b"\r\n", b"\n")
    with tempfile.TemporaryDirectory() as scratch:
        write_files(before, Path(scratch))
        applied = Git.bare(Path(scratch)).run("apply", "--whitespace=nowarn", "-", stdin=patch, GIT_DIR=os.devnull)
        if applied.returncode:
            said = one_line(applied.stderr.decode(errors="replace"), 120)
            raise BadInput(f"{folder / PATCH} does not apply to {about.base} ({said}); make it again with git diff")
        return Strategy(folder.name, about, before, read_folder(Path(scratch)), patch)
