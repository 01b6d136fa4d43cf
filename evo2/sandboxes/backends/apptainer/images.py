"""Unpacking images with Apptainer: from a registry, with the user's logins and mirrors, or from a file."""

import contextlib
import hashlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Set
from pathlib import Path

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.images import Image, ImageRecipe, is_image_file
from evo2.core.locks import lock_file
from evo2.sandboxes.backends.apptainer.image_cache import RECORD, TREE, ImageSettings, UnpackedImage, UnpackedImages
from evo2.sandboxes.backends.apptainer.namespace import count_files, hand_over, is_host_root, remove_tree, tree_size
from evo2.sandboxes.image_fetcher import LOG_EVERY_S, ImageFetcher, registry_fault, registry_of

LOOPBACK = ("localhost", "127.0.0.1")
"""Like Docker, we let a registry on this machine speak plain HTTP."""


def check_image(image: Image) -> str:
    """Return the image's name. Raises BadInput if Apptainer cannot get it."""
    if isinstance(image, ImageRecipe):
        raise BadInput(
            f"the image of {image.name} must be built from a Dockerfile, which Apptainer cannot do; "
            "name a built image in the task, or set sandbox.backend to docker or podman"
        )
    if is_image_file(image) and not os.path.isfile(image):
        raise BadInput(f"there is no image file {os.path.abspath(image)}")
    return image


class ApptainerImages(ImageFetcher):
    """Unpacks each image once into a plain tree, which needs no FUSE and starts faster than a SIF file."""

    def __init__(self, program: str, scratch: Path, config: SandboxConfig) -> None:
        super().__init__(config)
        self._program, self._scratch = program, scratch
        self.cache = UnpackedImages(config.image_disk_gb)
        self._running: set[subprocess.Popen[bytes]] = set()

    def has(self, name: str) -> bool:
        return self.cache.is_whole(self.cache.folder(name))

    def make_room(self, needed: Set[str], *, for_one_more: bool = False) -> bool:
        return self.cache.make_room(needed, for_one_more=for_one_more)

    def close(self) -> None:
        super().close()
        for process in list(self._running):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def download(self, image: Image) -> None:
        folder = self.cache.folder(name := check_image(image))
        try:
            with lock_file(folder.with_suffix(".fetch")), self.cache.hold(self.cache.blobs):
                if not self.cache.is_whole(folder):  # another campaign may have fetched it meanwhile
                    self._unpack(name, folder)
        except OSError as error:
            raise Outage(f"cannot unpack {name} into {self.cache.root}: {one_line(error)}") from error

    def _unpack(self, name: str, folder: Path) -> None:
        self.log(f"{'Unpacking' if is_image_file(name) else 'Pulling'} {name}")
        work = Path(tempfile.mkdtemp(dir=self._scratch))
        try:
            # A layout of its own tells us which manifest is this image's. Its blobs are shared with the others.
            (layout := work / "cache/blob").mkdir(parents=True)
            (layout / "blobs").symlink_to(self.cache.blobs)
            (unpacked := work / "unpacked").mkdir()
            self._build(name, work, unpacked / TREE)
            if name.endswith(".sif"):
                with open(name, "rb") as file:
                    pinned = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
                settings, blobs = self._sif_settings(name), list[str]()
            else:
                pinned, settings, blobs = _read_layout(layout)
            kept = [] if is_image_file(name) else blobs
            size, files = tree_size(unpacked), count_files(unpacked / TREE)
            record = UnpackedImage(name=name, digest=pinned, settings=settings, size=size, files=files, blobs=kept)
            (unpacked / RECORD).write_text(record.model_dump_json(by_alias=True))
            hand_over(unpacked)
            remove_tree(folder)
            unpacked.rename(folder)
        finally:
            remove_tree(work)

    def _build(self, name: str, work: Path, tree: Path) -> None:
        env = {**os.environ, "APPTAINER_CACHEDIR": str(work), "APPTAINER_TMPDIR": str(work)}
        env["APPTAINER_DISABLE_CACHE"] = "false"
        logins = Path(os.environ.get("DOCKER_CONFIG", "/nonexistent"), "config.json")
        options = ["--authfile", str(logins.absolute())] if logins.is_file() else []
        if is_image_file(name):
            # Apptainer would take a colon in the path for the start of a tag.
            (work / (link := f"image{Path(name).suffix}")).symlink_to(os.path.abspath(name))
            source = link if name.endswith(".sif") else f"docker-archive:{link}"
        else:
            source = f"docker://{name.removeprefix('docker://')}"
            options += ["--no-https"] * (registry_of(source.removeprefix("docker://")).partition(":")[0] in LOOPBACK)
        command = [self._program, "--quiet", "--nocolor", "build", "--sandbox", *options, str(tree), source]
        if name.endswith(".sif") and is_host_root():
            # It unpacks in a container, which for root needs every capability. A namespace gives those to any root.
            command = ["unshare", "--map-root-user", *command]
        command = ["setpriv", "--pdeathsig", "KILL", *command]  # it must not outlive our locks
        with tempfile.TemporaryFile(dir=work) as log:
            self.raise_if_stopped()
            process = subprocess.Popen(
                command, cwd=work, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
            self._wait(process, name)
            log.seek(0)
            output = log.read().decode(errors="replace").rpartition("FATAL:")[2]
        if process.returncode and is_image_file(name) and "no space left" not in output.lower():
            raise BadInput(f"{name} is not an image that Apptainer can unpack: {one_line(output[-250:])}")
        if process.returncode:
            raise registry_fault(f"Apptainer failed to pull {name}", output, "apptainer registry login")

    def _wait(self, process: "subprocess.Popen[bytes]", name: str) -> None:
        self._running.add(process)
        began = time.monotonic()
        while process.poll() is None:
            try:
                process.wait(4 * LOG_EVERY_S)
            except subprocess.TimeoutExpired:
                self.log(f"Still fetching {name}, after {time.monotonic() - began:.0f} s")
        self._running.discard(process)
        self.raise_if_stopped()

    def _sif_settings(self, path: str) -> ImageSettings:
        """Return the OCI settings that a SIF file keeps. Its own scripts set its environment."""

        def sif(*words: str) -> str:
            command = [self._program, "sif", *words, os.path.abspath(path)]
            return subprocess.run(command, capture_output=True, text=True).stdout

        for number in (line.split("|")[0].strip() for line in sif("list").splitlines() if "JSON.Generic" in line):
            with contextlib.suppress(ValueError):
                if (settings := ImageSettings.model_validate_json(sif("dump", number))).model_fields_set:
                    return settings.model_copy(update={"env": None})
        return ImageSettings()


def _read_layout(layout: Path) -> tuple[str, ImageSettings, list[str]]:
    """Return the digest, the settings and the blobs of the one image in an OCI layout."""

    def blob(digest: str) -> bytes:
        return (layout / "blobs" / digest.replace(":", "/")).read_bytes()

    pinned = json.loads((layout / "index.json").read_bytes())["manifests"][0]["digest"]
    manifest = json.loads(blob(pinned))
    settings = json.loads(blob(manifest["config"]["digest"])).get("config") or {}
    blobs = [layer["digest"].partition(":")[2] for layer in manifest["layers"]]
    return pinned, ImageSettings.model_validate({**settings, "Env": settings.get("Env") or []}), blobs
