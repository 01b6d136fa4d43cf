"""Where Evo2's data and cache are, and safe ways to create files and folders."""

import contextlib
import os
import sysconfig
from pathlib import Path

import platformdirs

LEDGER = "ledger.jsonl"
"""The file that marks a lineage's folder."""


def data_dir(name: str) -> Path:
    """Find a shipped folder, such as `tasks`. It is inside an installed package, or beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    installed = package / "data" / name
    return installed if installed.is_dir() else package.parent / name


def cache_dir() -> Path:
    """Create and return the cache. Root's is outside its home, which `nobody`, who runs its sandboxes, cannot enter."""
    default = "/var/cache/evo2" if os.geteuid() == 0 else platformdirs.user_cache_dir("evo2")
    path = Path(os.environ.get("EVO2_CACHE", default)).absolute()
    path.mkdir(parents=True, exist_ok=True)
    return path


def own_python_env() -> dict[str, str]:
    """The environment in which another Python process imports this same copy of the package."""
    env = dict(os.environ)
    if (home := str(Path(__file__).parents[2])) != sysconfig.get_path("purelib"):
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [home, env.get("PYTHONPATH")]))
    return env


def make_private(folder: Path) -> None:
    """Create a folder that only this user can enter. One that already holds files keeps what its owner chose."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        # An empty folder of someone else's, or one on a file system with no modes, is used as it is.
        with contextlib.suppress(PermissionError):
            folder.chmod(0o700)


def write_atomically(path: Path, data: bytes) -> None:
    """Write so that a reader, or a crash, sees the old content or all of the new."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
