"""The interpreter that we supply to every sandbox, with the guest and the SDK inside it."""

import contextlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

from evo2.core.errors import BadInput, one_line
from evo2.core.files import File, files_digest, write_files
from evo2.core.locks import lock_file
from evo2.core.paths import cache_dir, data_dir
from evo2.core.text import digest

PACKER = "own/pack_runtime.py"


def own_files() -> dict[str, File]:
    root = data_dir("sandbox")
    return {f"own/{path.relative_to(root)}": File(path.read_bytes()) for path in root.rglob("*.py")}


def runtime_name(interpreter: str) -> str:
    """Name a runtime by a hash of its interpreter, followed by a hash of our own files in it."""
    return f"evo2-runtime-{digest(interpreter)[:8]}{files_digest(own_files())[:8]}"


def interpreter_of(runtime: str) -> str:
    """Return the part of a runtime's name that installed packages depend on. An upgrade of Evo2 leaves it the same."""
    return re.sub(r"(?<=^evo2-runtime-\w{8})\w{8}$", "", runtime)


def note_use(*stores: str | None) -> None:
    """Mark these stores as just used. `evo2 clean` reads the last use from the time of a store's lock file."""
    for name in filter(None, stores):
        with contextlib.suppress(OSError):
            (cache_dir() / f"{name}.lock").touch()


def guest_runtime() -> Path:
    """Return the folder that a backend must mount read-only at /evo2/runtime.

    It holds the guest, the SDK and a copy of the host's interpreter without its packages. It is made once and cached.
    Raises BadInput if the copy fails.
    """
    folder = cache_dir() / runtime_name(f"{Path(sys.executable).resolve()} {sys.version}")
    with lock_file(folder.with_suffix(".lock")):
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            write_files(own_files(), folder)
            command = [sys.executable, "-I", "-S", str(folder / PACKER), str(folder)]
            packing = subprocess.run(command, capture_output=True, text=True)
            if packing.returncode:
                raise BadInput(
                    f"cannot copy this Python into {folder}: {one_line(packing.stderr[-200:])}; "
                    "set EVO2_CACHE to a folder with 100 MB free, or use sandbox.backend=docker"
                )
    return folder
