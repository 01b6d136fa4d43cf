"""A harness: a folder with harness.toml, held as data. Nothing here runs it."""

import os
import tomllib
import unicodedata
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from evo2.core.errors import BadInput
from evo2.core.files import File, Files, files_digest, read_file
from evo2.core.gitignore import ignored_paths
from evo2.core.paths import data_dir
from evo2.core.text import Json, decode, suggest

MANIFEST = "harness.toml"
LIBRARY = "library:"
MAX_FILES = 2000
MAX_BYTES = 20 << 20
LEFT_OUT = (".git", ".venv", "venv", "node_modules", "__pycache__", ".*_cache", ".env", ".env.*", ".DS_Store")
"""Caches and places for keys. They never enter a sandbox, a prompt or the run folder."""
KEYS = ("command", "frozen", "include", "dependencies")


@dataclass(frozen=True)
class Dependencies:
    """What is installed once, with a network, and mounted beside every variant. No edit may change it."""

    pip: tuple[str, ...] = ()
    run: str = ""
    image: str = ""
    files: tuple[str, ...] = ()
    """The harness's files that the install reads."""


@dataclass(frozen=True)
class Harness:
    """An agent's source files by path, and the settings in its harness.toml. Make one with `from_files`."""

    files: Files
    command: str
    frozen: tuple[str, ...]
    """Globs of the files that no edit may change."""
    digest: str
    """A hash of the files, which names the harness in trials and variants."""
    dependencies: Dependencies | None = None
    include: tuple[str, ...] | None = None
    """Globs of files that belong to the harness although git ignores them. None if harness.toml does not say."""
    ignored: tuple[str, ...] = field(default=(), compare=False)
    """The files and folders that were left out when its folder was read, because git ignores them."""

    @classmethod
    def from_files(cls, files: Files, where: object = "the harness") -> "Harness":
        """Build a harness. Raises BadInput, which names it as `where`, if harness.toml is missing or invalid."""
        manifest, name = read_manifest(files, where), f"{MANIFEST} of {where}"
        for key in sorted(manifest.keys() - set(KEYS)):
            raise BadInput(f"{name}: unknown key '{key}'; {suggest(key, KEYS)}")
        command = manifest.get("command")
        if not isinstance(command, str) or not command.strip() or "\0" in command:
            raise BadInput(f"{name} needs `command`, the shell line that starts the agent")
        frozen = _globs(manifest, "frozen", name)
        include = _globs(manifest, "include", name) if "include" in manifest else None
        dependencies = _dependencies(manifest.get("dependencies"), files, name)
        return cls(dict(sorted(files.items())), command, frozen, files_digest(files), dependencies, include)

    def __hash__(self) -> int:
        return hash(self.digest)

    def is_frozen(self, path: str) -> bool:
        """Tell whether no edit may change this file: it is listed in `frozen`, or it declares dependencies."""
        return (self.dependencies is not None and path in self.dependencies.files) or covers(self.frozen, path)


def covers(globs: Iterable[str], path: str) -> bool:
    """Whether a glob matches the path or a folder above it, in any spelling that a file system takes for the same."""
    pure = PurePosixPath(folded(path))
    names = [str(pure), *map(str, pure.parents[:-1])]
    plain = {folded(glob.removeprefix("./").strip("/")) for glob in globs}
    plain |= {glob.replace("**/", "") for glob in plain}
    return any(fnmatchcase(name, glob) for name in names for glob in plain)


def folded(path: str) -> str:
    """Normalise away what macOS or Windows ignores in a path: letter case, forms of accents, a last dot or space."""
    parts = unicodedata.normalize("NFKC", path).casefold().split("/")
    return "/".join(part.rstrip(". ") or part for part in parts)


def read_manifest(files: Files, where: object = "the harness") -> Json:
    if MANIFEST not in files:
        raise BadInput(f'{where} has no {MANIFEST}; add one with a line such as command = "sh $EVO2_HARNESS/run"')
    name = f"{MANIFEST} of {where}"
    try:
        return tomllib.loads(decode(files[MANIFEST].data, name))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{name} is not valid TOML: {error}") from None


def _globs(manifest: Json, key: str, name: str) -> tuple[str, ...]:
    globs = manifest.get(key, [])
    if not isinstance(globs, list) or not all(isinstance(glob, str) for glob in globs):
        raise BadInput(f'{name}: `{key}` must be a list of globs, such as ["vendor/*"]')
    return tuple(globs)


def _dependencies(table: object, files: Files, name: str) -> Dependencies | None:
    if not table:
        return None
    defaults = vars(Dependencies())
    if not isinstance(table, dict):
        raise BadInput(f'{name}: write `dependencies` as a table: [dependencies], then pip = ["NAME==VERSION"]')
    for key, value in table.items():
        if key not in defaults:
            raise BadInput(f"{name}: unknown key 'dependencies.{key}'; {suggest(key, defaults)}")
        is_list = defaults[key] == ()
        if not isinstance(value, list if is_list else str) or not all(isinstance(each, str) for each in value):
            raise BadInput(f"{name}: dependencies.{key} must be {'a list of strings' if is_list else 'a string'}")
    found = Dependencies(**{key: type(defaults[key])(value) for key, value in table.items()})
    for path in found.files:
        if path not in files:
            raise BadInput(f"{name}: dependencies.files names {path}, which the harness lacks; {suggest(path, files)}")
    return found


def is_left_out(name: str) -> bool:
    return any(fnmatchcase(name.lower(), glob.lower()) for glob in LEFT_OUT)


def load_harness(source: str, private: Collection[Path] = ()) -> Harness:
    """Load a folder, less what git ignores and the `private` files and folders in it, or `library:NAME`."""
    if source.startswith(LIBRARY):
        known = {path.name: path for path in (data_dir("harness_library") / "harnesses").iterdir()}
        name = source.removeprefix(LIBRARY)
        if name not in known:
            raise BadInput(f"the library has no harness '{name}'; {suggest(name, known)}")
        return Harness.from_files(read_folder(known[name]), source)
    folder = Path(source)
    if not folder.is_dir():
        raise BadInput(f"the harness folder {folder} does not exist; give a folder with {MANIFEST}, or library:NAME")
    if not (folder / MANIFEST).is_file():
        return Harness.from_files({}, folder)
    ignored = _IgnoreRules(folder)
    harness = Harness.from_files(read_folder(folder, private, ignored.excludes), folder)
    return replace(harness, ignored=tuple(sorted(ignored.found)))


class _IgnoreRules:
    """What git ignores in a harness's folder, less what harness.toml asks for."""

    def __init__(self, root: Path) -> None:
        manifest = read_manifest({MANIFEST: _read(root / MANIFEST)}, root)
        self._include = _globs(manifest, "include", f"{MANIFEST} of {root}")
        table = manifest.get("dependencies")
        files = table.get("files") if isinstance(table, dict) else None
        self._needed = {root / str(name) for name in [MANIFEST, *(files if isinstance(files, list) else [])]}
        self._root, self._paths = root, ignored_paths(root)
        self.found: set[str] = set()

    def excludes(self, path: Path) -> bool:
        """Whether to leave a path out. Call this for a folder before calling it for what is in the folder."""
        name, is_folder = path.relative_to(self._root).as_posix(), path.is_dir() and not path.is_symlink()
        if is_folder and os.path.exists(path / ".git"):
            self._paths |= ignored_paths(path)
        top = next((each for each in (*path.parents[::-1], path) if each in self._paths and each != self._root), None)
        if not top or path in self._needed or covers(self._include, name):
            return False
        if is_folder and (self._include or any(path in each.parents for each in self._needed)):
            return False
        self.found.add(top.relative_to(self._root).as_posix())
        return True


def read_folder(
    root: Path, private: Collection[Path] = (), excludes: Callable[[Path], bool] = lambda path: False
) -> dict[str, File]:
    files: dict[str, File] = {}
    size = 0
    for folder, subfolders, names in os.walk(root):
        for listed in (subfolders, names):
            listed[:] = [
                name
                for name in listed
                if not (is_left_out(name) or Path(os.path.realpath(folder), name) in private)
                and not (_is_run(Path(folder, name)) or excludes(Path(folder, name)))
            ]
        links = [name for name in subfolders if Path(folder, name).is_symlink()]
        for path in (Path(folder, name) for name in names + links):
            if not path.is_symlink() and not path.is_file():
                continue
            size += path.lstat().st_size
            if size > MAX_BYTES or len(files) >= MAX_FILES:
                raise BadInput(
                    f"{root} is over the limit of {MAX_FILES} files or {MAX_BYTES >> 20} MB for a harness; "
                    "keep only the agent's source there"
                )
            files[path.relative_to(root).as_posix()] = _read(path)
    return files


def _read(path: Path) -> File:
    try:
        return read_file(path)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}; fix its permissions") from None


def _is_run(folder: Path) -> bool:
    return not folder.is_symlink() and os.path.exists(folder / "run.db")
