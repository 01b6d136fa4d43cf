"""Images of a few megabytes, made from this machine's own programs, for backends that must unpack or copy one."""

import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from evo2.core.files import File
from evo2.core.locks import lock_file
from evo2.core.paths import cache_dir, write_atomically
from evo2.sandboxes.backends.docker.archive import archive

PROGRAMS = "sh cat chmod chown env head id ln ls mkdir mkfifo nproc rm seq setsid sleep stat tee touch tr uname wc yes"
ACCOUNTS = {
    "etc/passwd": File(b"root:x:0:0:root:/root:/bin/sh\nbob:x:1000:1000::/home/bob:/bin/sh\n"),
    "etc/group": File(b"root:x:0:\nbob:x:1000:\nstaff:x:50:alice,bob\n"),
}


def sha256(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@functools.cache
def base_layer():
    programs = [shutil.which(name) for name in PROGRAMS.split()]
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    paths = {f"bin/{Path(path).name}": path for path in programs}
    paths |= {path[1:]: path for path in sorted(re.findall(r"(/\S+) \(0x", listing))}
    files = {name: File(Path(path).read_bytes(), "executable") for name, path in paths.items()}
    return archive({**files, **ACCOUNTS, "usr/share/doc/note": File(b"of the image\n"), "tmp/.keep": File(b"")})


def image_parts(files=None, **settings):
    """The configuration and the layers of an image with these files. `settings` are OCI's, such as `User`."""
    layers = [base_layer(), *([archive(files)] if files else [])]
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
        "os": "linux",
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": list(map(sha256, layers))},
        "history": [{"created": "2024-01-01T00:00:00Z", "created_by": sha256(layer)} for layer in layers],
    }
    return json.dumps(config).encode(), layers


def small_image(backend, files=None, **settings):
    """Make the image available to this backend, and return its name."""
    config, layers = image_parts(files, **settings)
    name = f"localhost/evo2-test-small:{sha256(config)[7:19]}"
    packed = {f"{number}.tar": File(layer) for number, layer in enumerate(layers)}
    manifest = [{"Config": f"{sha256(config)[7:]}.json", "RepoTags": [name], "Layers": list(packed)}]
    packed |= {manifest[0]["Config"]: File(config), "manifest.json": File(json.dumps(manifest).encode())}
    (folder := cache_dir() / "test-images").mkdir(exist_ok=True)
    path = folder / f"{name.partition(':')[2]}.tar"
    with lock_file(folder / "lock"):
        if not path.exists():
            write_atomically(path, archive(packed))
        if backend != "apptainer" and _fails(backend, "image", "inspect", name):
            assert not (failure := _fails(backend, "load", "-i", path)), failure
    return str(path) if backend == "apptainer" else name


def _fails(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode and done.stderr
