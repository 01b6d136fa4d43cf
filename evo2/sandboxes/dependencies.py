"""Installing a harness's dependencies once, into a store that is mounted beside it in any task's image."""

import dataclasses
import os
import shlex
import ssl
import subprocess
import sys
import threading
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol, runtime_checkable

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Outage, SandboxLost, one_line
from evo2.core.files import File, files_digest, read_file
from evo2.core.harness import Dependencies, Harness
from evo2.core.images import Image
from evo2.core.locks import lock_file
from evo2.core.paths import cache_dir
from evo2.core.text import digest
from evo2.sandboxes.base import DEPENDENCIES, SCRATCH, SandboxBackend, SandboxSpec
from evo2.sandboxes.runtime import interpreter_of
from evo2.sandboxes.sandbox import Sandbox

READY = f"{DEPENDENCIES}/ready"
CERTIFICATES = f"{SCRATCH}/certificates.pem"
INSTALL_TIMEOUT_S = 1800
INSTALL_LIMITS = {"memory_mb": 8192, "disk_mb": 8192, "processes": 1024}
PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
NO_NETWORK = ("Temporary failure in name resolution", "Network is unreachable", "Connection refused", "timed out")


@runtime_checkable
class SelfInstalling(Protocol):
    """A backend that installs dependencies itself, as a cluster does on each of its nodes."""

    def install(self, harness: Harness, image: Image | None) -> str | None: ...


def install(
    harness: Harness,
    backend: SandboxBackend,
    config: SandboxConfig,
    image: Image | None,
    stop: threading.Event,
    log: Callable[[str], None],
) -> str | None:
    """Install the dependencies if need be, in `image`. Return the store's name, or None if the harness has none."""
    if isinstance(backend, SelfInstalling):
        return backend.install(harness, image)
    wanted = harness.dependencies
    if not wanted:
        return None
    files = {path: harness.files[path] for path in wanted.files}
    inputs = interpreter_of(backend.runtime), dataclasses.asdict(wanted), files_digest(files)
    store = f"evo2-dependencies-{digest(*inputs)[:16]}"
    # A backend without images installs with the host's own programs.
    spec = SandboxSpec("/tmp/install", (backend.runs_images and wanted.image) or image, dependencies=store)
    limits = config.model_copy(update=INSTALL_LIMITS)
    with lock_file(cache_dir() / f"{store}.lock"):
        with Sandbox(backend, spec, limits, stop) as sandbox:
            if sandbox.read(READY) is not None:
                return store
        log("Installing the harness's dependencies, once")
        try:
            with Sandbox(backend, dataclasses.replace(spec, network=True), limits, stop) as sandbox:
                sandbox.put({**files, **download_tools()})
                result = sandbox.run(_script(wanted), env=download_variables(), timeout_s=INSTALL_TIMEOUT_S)
        except SandboxLost as lost:
            raise BadInput(f"the harness's dependencies do not install: {lost}") from None
    if result.exit_code == 0:
        return store
    cause = result.note or one_line(result.output[-300:])
    if any(sign in result.output for sign in NO_NETWORK):
        raise Outage(f"the harness's dependencies cannot be downloaded (check sandbox.network): {cause}")
    raise BadInput(f"the harness's dependencies do not install: {cause}; fix [dependencies] in harness.toml")


def _script(wanted: Dependencies) -> str:
    steps = ["set -e", f"rm -rf {DEPENDENCIES}/*"]
    if wanted.pip:
        lines = [line.split(None, 1) if line.startswith("-") else [line] for line in wanted.pip]
        words = [word for line in lines for word in line]
        steps.append(
            f'PYTHONPATH={SCRATCH} "$EVO2_PYTHON" -m pip install --quiet --no-cache-dir --no-compile '
            f"--disable-pip-version-check --target {DEPENDENCIES}/python {shlex.join(words)}"
        )
        steps.append(f"[ ! -d {DEPENDENCIES}/python/bin ] || mv {DEPENDENCIES}/python/bin {DEPENDENCIES}/bin")
        # The store is read-only in a trial, so whatever is not compiled now would be compiled in every one.
        steps.append(f'"$EVO2_PYTHON" -m compileall -qq -x /tests/ {DEPENDENCIES}/python || true')
    if wanted.run:
        steps.append(f"sh -ec {shlex.quote(wanted.run)}")
    return "\n".join([*steps, f"touch {READY}"])


def download_tools() -> dict[str, File]:
    """Return the host's pip and trusted certificates as files for a sandbox, whose image may have neither."""
    found = find_spec("pip")
    assert found and found.origin, "pip is one of our requirements"
    root = Path(found.origin).parent
    paths = [path for path in root.rglob("*") if path.is_file() and path.suffix not in (".pyc", ".exe")]
    tools = {f"{SCRATCH}/pip/{path.relative_to(root)}": read_file(path) for path in paths}
    bundle = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile or root / "_vendor/certifi/cacert.pem"
    return {**tools, CERTIFICATES: File(Path(bundle).read_bytes())}


def download_variables() -> dict[str, str]:
    """Return the environment variables that lead pip in a sandbox to the package index that the host uses."""
    env = {name: os.environ[name] for name in PROXIES if name in os.environ}
    env |= dict.fromkeys(("PIP_CERT", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), CERTIFICATES)
    listing = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
    for line in sorted(listing.splitlines(), key=lambda line: line.startswith(":env:")):
        key, _, value = line.partition(".")[2].partition("=")
        remote = [word for word in value.strip("'").replace("\\n", " ").split() if not word.startswith(("file:", "/"))]
        if remote and key in ("index-url", "extra-index-url", "trusted-host", "proxy", "retries"):
            env[f"PIP_{key.upper().replace('-', '_')}"] = " ".join(remote)
    return {**env, "EVO2_DEPENDENCIES": DEPENDENCIES}
