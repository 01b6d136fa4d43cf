"""Files as the tar stream that the Docker engine takes."""

import io
import tarfile
from pathlib import Path

from evo2.core.files import FIXED_TIME, Files


def archive(files: Files) -> bytes:
    buffer = io.BytesIO()
    folders = {path.rsplit("/", depth)[0] for path in files for depth in range(1, path.count("/") + 1)}
    with tarfile.open(fileobj=buffer, mode="w") as packed:
        for path in [*sorted(folders), *files]:
            entry, file = tarfile.TarInfo(path), files.get(path)
            entry.mtime, entry.mode = FIXED_TIME, 0o644 if file and file.kind == "file" else 0o755
            if file is None:
                entry.type = tarfile.DIRTYPE
            elif file.kind == "link":
                entry.type, entry.linkname = tarfile.SYMTYPE, file.data.decode(errors="surrogateescape")
            else:
                entry.size = len(file.data)
            packed.addfile(entry, io.BytesIO(file.data) if file else None)
    return buffer.getvalue()


def archive_folder(folder: Path, last: str) -> bytes:
    """Pack a folder with its file times, which compiled Python needs. The marker file `last` is packed last."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as packed:
        for path in sorted(folder.iterdir(), key=lambda path: path.name == last):
            packed.add(path, path.name)
    return buffer.getvalue()
