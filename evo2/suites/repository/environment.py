"""A saved environment: a zip file of what a setup command installed, unpacked into each of a task's sandboxes."""

import functools
import stat
import zipfile
import zlib
from pathlib import Path

from evo2.core.errors import BadInput
from evo2.core.files import File, FileKind, LazyFiles, is_inside
from evo2.core.text import digest

HOME = "/tmp/home"
"""The home folder is the same on every backend, since package managers install there."""
VARIABLES = {"HOME": HOME, "PATH": f"{HOME}/.local/bin:$PATH"}
EXPORTS = "".join(f'export {name}="{value}"\n' for name, value in VARIABLES.items())
MAX_UNPACKED_MB = 4000


class SavedEnvironment:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._zip = zipfile.ZipFile(path)
        except (OSError, zipfile.BadZipFile) as error:
            raise BadInput(f"cannot read the environment {path} ({error}); keep it with its task file") from None
        self._entries = {f"/{info.filename}": info for info in self._zip.infolist() if is_inside(info.filename)}
        if sum(info.file_size for info in self._entries.values()) > MAX_UNPACKED_MB << 20:
            raise BadInput(f"the environment {path} unpacks to over {MAX_UNPACKED_MB} MB; use an image instead")
        self._fingerprint = digest([(name, info.CRC, info.file_size) for name, info in sorted(self._entries.items())])
        self.split = functools.cache(self._split)

    def _split(self, workdir: str) -> tuple[LazyFiles, LazyFiles]:
        """Return the files inside the workspace by relative path, and all others by absolute path."""
        names = {path.removeprefix(f"{workdir}/"): path for path in self._entries}
        inside = {name: path for name, path in names.items() if name != path}
        return self._files(inside), self._files({name: path for name, path in names.items() if name == path})

    def _files(self, paths: dict[str, str]) -> LazyFiles:
        return LazyFiles(self._fingerprint, lambda: paths, lambda name: self._read(self._entries[paths[name]]))

    def _read(self, info: zipfile.ZipInfo) -> File:
        mode = info.external_attr >> 16
        kind: FileKind = "link" if stat.S_ISLNK(mode) else "executable" if mode & 0o100 else "file"
        try:
            return File(self._zip.read(info), kind)
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise BadInput(f"the environment {self.path} is damaged; copy it again, or mine again") from None
