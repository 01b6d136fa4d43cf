"""Trees of files, held in memory or read on demand."""

import difflib
import hashlib
import os
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from evo2.core.errors import BadInput
from evo2.core.text import digest, valid_utf8

FileKind = Literal["file", "executable", "link"]

FIXED_TIME = 1_700_000_000
"""Every file in a sandbox has this time, so that a listing reads the same in each trial and replay holds."""


@dataclass(frozen=True)
class File:
    """A file's content in memory. For a symbolic link, `data` is its target."""

    data: bytes
    kind: FileKind = "file"

    @property
    def text(self) -> str | None:
        """The content as text, or None for a link or a binary file."""
        if self.kind == "link" or b"\0" in self.data:
            return None
        try:
            return self.data.decode()
        except UnicodeDecodeError:
            return None


Files = Mapping[str, File]
Changes = Mapping[str, File | None]
"""New content by path; None for a deleted file."""


class LazyFiles(Mapping[str, File]):
    """Files that are read only when they are asked for. `fingerprint` names their content without reading it."""

    def __init__(
        self,
        fingerprint: str,
        paths: Callable[[], Collection[str]],
        read: Callable[[str], File],
        read_all: Callable[[], Iterable[tuple[str, File]]] | None = None,
    ) -> None:
        """`read_all` is for a source that has a faster way to give every file than one by one."""
        self.fingerprint, self._paths, self._read = fingerprint, paths, read
        self.read_all = read_all

    def __getitem__(self, path: str) -> File:
        return self._read(path)

    def __contains__(self, path: object) -> bool:
        return path in self._paths()

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths())

    def __len__(self) -> int:
        return len(self._paths())


def overlay(*layers: Files) -> LazyFiles:
    """The files of all layers, none of them read. Where two have a path, the later one wins."""

    def read(path: str) -> File:
        for layer in reversed(layers):
            if path in layer:
                return layer[path]
        raise KeyError(path)

    def read_all() -> Iterator[tuple[str, File]]:
        for at, layer in enumerate(layers, 1):
            covered = paths(layers[at:])
            yield from ((path, file) for path, file in _items(layer) if file and path not in covered)

    def paths(layers: tuple[Any, ...]) -> Collection[str]:
        return ChainMap(*reversed(layers))

    return LazyFiles(digest(*map(files_digest, layers))[:20], lambda: paths(layers), read, read_all)


def _items(files: Changes) -> Iterable[tuple[str, File | None]]:
    return files.read_all() if isinstance(files, LazyFiles) and files.read_all else files.items()


def batches(files: Changes, max_bytes: int = 16 << 20) -> Iterator[Changes]:
    """Split the files into parts of about `max_bytes`, so that a large tree is never in memory whole."""
    batch, size = {}, 0
    for path, file in _items(files):
        batch[path] = file
        if (size := size + (len(file.data) if file else 0)) > max_bytes:
            yield batch
            batch, size = {}, 0
    yield batch


def text_file(text: str) -> File:
    return File(text.encode(errors="replace"), "executable" if text.startswith("#!") else "file")


def text_files(texts: Mapping[str, str | File]) -> dict[str, File]:
    return {path: text_file(text) if isinstance(text, str) else text for path, text in texts.items()}


def is_inside(path: str) -> bool:
    """Whether a relative path is normalised and stays under its root."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/"))


def files_digest(files: Files) -> str:
    if isinstance(files, LazyFiles):
        return files.fingerprint
    return digest({path: (file.kind, hashlib.sha256(file.data).hexdigest()) for path, file in files.items()})[:20]


def changes_between(before: Files, after: Files) -> dict[str, File | None]:
    return {path: after.get(path) for path in sorted({*before, *after}) if before.get(path) != after.get(path)}


def unified_diff(before: Files, changes: Changes) -> str:
    """A diff for people and models to read. It cannot be applied, as a binary file or a link is only named."""
    lines: list[str] = []
    for path, new in changes.items():
        old = before.get(path)
        lines += [f"--- {f'a/{path}' if old else '/dev/null'}", f"+++ {f'b/{path}' if new else '/dev/null'}"]
        texts = [file.text if file else "" for file in (old, new)]
        if texts[0] is None or texts[1] is None:
            lines.append("(a binary file or a link)")
        else:
            lines += list(difflib.unified_diff(texts[0].splitlines(), texts[1].splitlines(), lineterm=""))[2:]
    return valid_utf8("".join(f"{line}\n" for line in lines))


def to_saved(changes: Changes) -> dict[str, tuple[FileKind, str] | None]:
    return {
        path: (file.kind, file.data.decode(errors="surrogateescape")) if file else None
        for path, file in changes.items()
    }


def from_saved(saved: Mapping[str, tuple[FileKind, str] | None]) -> dict[str, File | None]:
    return {path: each and File(each[1].encode(errors="surrogateescape"), each[0]) for path, each in saved.items()}


def read_file(path: Path) -> File:
    if path.is_symlink():
        return File(os.fsencode(os.readlink(path)), "link")
    return File(path.read_bytes(), "executable" if path.stat().st_mode & 0o100 else "file")


def read_tree(root: Path, limit_mb: int) -> dict[str, File]:
    """Every file and link under a folder. Links are not followed."""
    files, size = {}, 0
    try:
        for path in sorted(root.rglob("*")):
            if path.is_symlink() or path.is_file():
                size += path.lstat().st_size
                if size > limit_mb << 20:
                    raise BadInput(f"{root} is over the limit of {limit_mb} MB; check tasks.path")
                files[path.relative_to(root).as_posix()] = read_file(path)
    except OSError as error:
        raise BadInput(f"cannot read {error.filename}: {error.strerror}; fix its permissions") from None
    return files


def write_files(files: Files, root: Path) -> None:
    """Write into a new or empty folder. Links come last, so that nothing is written through one."""
    root.mkdir(parents=True, exist_ok=True)
    for name, file in sorted(files.items(), key=lambda item: item[1].kind == "link"):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if file.kind == "link":
            path.symlink_to(os.fsdecode(file.data))
        else:
            path.write_bytes(file.data)
            path.chmod(0o755 if file.kind == "executable" else 0o644)
