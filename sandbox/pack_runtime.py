"""Copy the running interpreter into a folder that works on any Linux image of this architecture.

The copy carries its own loader and libraries and no third-party package. Usage: pack_runtime.py FOLDER
"""

import compileall
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

MOUNT = "/evo2/runtime"
UNUSED = shutil.ignore_patterns(
    *("site-packages", "dist-packages", "test", "idlelib", "tkinter", "turtledemo", "ensurepip", "lib2to3"),
    *("config-*", "_tkinter*", "_test*", "*.opt-?.pyc", "sitecustomize*"),
)
EXTRA_LIBRARIES = (
    *("libgcc_s.so.1", "libnss_dns.so.2", "libnss_files.so.2", "libresolv.so.2"),
    *("libstdc++.so.6", "libpthread.so.0", "libdl.so.2", "librt.so.1", "libutil.so.1"),
)
"""ldd does not list these: glibc loads some at run time, and a manylinux wheel may rely on the others."""


def libraries(binaries: list[Path]) -> set[Path]:
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    return {Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}


def pack(target: Path) -> None:
    if sys.version_info[:2] < (3, 9):  # noqa: UP036 - this runs on an image's own Python
        sys.exit("Python 3.9 or newer is needed")
    executable = Path(sys.executable).resolve()
    source = Path(sysconfig.get_path("stdlib"))
    stdlib = target / sys.platlibdir / source.name
    shutil.copytree(source, stdlib, ignore=UNUSED, ignore_dangling_symlinks=True)
    shared = target / "shared"
    shared.mkdir()
    found = libraries([executable, *source.glob("lib-dynload/*.so")])
    found |= {path.with_name(name) for path in found for name in EXTRA_LIBRARIES if path.with_name(name).exists()}
    for library in found:
        shutil.copy(library, shared / library.name)
    loader = next(library.name for library in found if library.name.startswith("ld-"))
    shutil.copy(executable, shared / "python")
    launcher = target / "bin" / "python3"
    launcher.parent.mkdir()
    launcher.write_text(
        f"#!/bin/sh\nexec {MOUNT}/shared/{loader} --library-path {MOUNT}/shared "
        f'--argv0 {MOUNT}/bin/python3 {MOUNT}/shared/python "$@"\n'
    )
    launcher.chmod(0o755)
    # The mount is read-only, so whatever is not compiled now would be compiled again in every trial.
    compileall.compile_dir(target, ddir=MOUNT, quiet=2)
    for path in [target, *target.rglob("*")]:
        path.chmod(0o755 if path.is_dir() or os.access(path, os.X_OK) else 0o644)
    (target / "ready").touch()


if __name__ == "__main__":
    pack(Path(sys.argv[1]))
