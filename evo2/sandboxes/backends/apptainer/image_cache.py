"""The unpacked images in this machine's cache, which its campaigns share. The least recently used are removed first."""

import contextlib
import os
import uuid
from collections.abc import Set
from pathlib import Path
from typing import IO

from pydantic import BaseModel, Field, ValidationError

from evo2.core.images import is_image_file
from evo2.core.locks import lock_file
from evo2.core.paths import cache_dir
from evo2.core.text import digest
from evo2.sandboxes.backends.apptainer.namespace import count_files, is_host_root, remove_tree
from evo2.sandboxes.host_folders import NOBODY

RECORD = "image.json"
TREE = "root"


class ImageSettings(BaseModel):
    """The part of an OCI image's configuration that a sandbox uses. Apptainer itself drops most of it."""

    env: list[str] | None = Field(default=None, alias="Env")
    workdir: str | None = Field(default=None, alias="WorkingDir")
    user: str | None = Field(default=None, alias="User")
    entry_point: list[str] | None = Field(default=None, alias="Entrypoint")


class UnpackedImage(BaseModel):
    """The record beside an image's tree. Its file's time is the image's last use."""

    name: str
    digest: str
    settings: ImageSettings
    size: int
    files: int
    blobs: list[str]
    """The downloads that it was made from. They are kept, since most layers are shared with the next image."""


class UnpackedImages:
    """Keeps a folder for each image. A sandbox holds a shared lock on its image, so that no campaign removes it."""

    def __init__(self, cap_gb: float) -> None:
        self._cap = cap_gb * 1e9
        self._counted: set[Path] = set()
        self.root = cache_dir() / "apptainer"
        self.blobs = self.root / "blobs"
        self.root.mkdir(mode=0o700, exist_ok=True)  # images may be private
        if is_host_root():
            os.chown(self.root, -1, NOBODY)
            self.root.chmod(0o710)
        (self.blobs / "sha256").mkdir(parents=True, exist_ok=True)

    def folder(self, name: str) -> Path:
        """Return where the image is, or would be. A file that was replaced is another image."""
        version: tuple[int, ...] = ()
        if is_image_file(name):
            with contextlib.suppress(OSError):
                version = os.stat(name).st_size, os.stat(name).st_mtime_ns
            name = os.path.abspath(name)
        return self.root / digest(name, version)[:20]

    def is_whole(self, folder: Path) -> bool:
        """Return whether the image is here with all its files, which are counted once.

        A cluster purges old files from its scratch disks, and a trial in what is left would score 0.
        """
        try:
            record = read_record(folder)
        except (FileNotFoundError, ValidationError):
            return False
        if folder not in self._counted and count_files(folder / TREE) == record.files:
            self._counted.add(folder)
        return folder in self._counted

    def hold(self, folder: Path) -> IO[bytes]:
        """Keep an image's folder, or `blobs`, from being removed until the result is closed."""
        (lock := folder.with_suffix(".use")).touch()
        return lock_file(lock, shared=True)

    def held(self) -> dict[Path, UnpackedImage]:
        """Return the images by folder, the least recently used first."""
        found = []
        for record in self.root.glob(f"*/{RECORD}"):
            with contextlib.suppress(FileNotFoundError, ValidationError):
                found.append((record.stat().st_mtime_ns, record.parent, read_record(record.parent)))
        return {folder: image for _, folder, image in sorted(found)}

    def make_room(self, needed: Set[str], *, for_one_more: bool = False) -> bool:
        """Remove images that are not `needed` until all are under the cap, and return whether they are."""
        held, kept = self.held(), set(map(self.folder, needed))
        spare = self._size(held) / len(held) if held and for_one_more else 0
        for folder in [folder for folder in held if folder not in kept]:
            if self._size(held) + spare <= self._cap:
                break
            if self._remove(folder):
                del held[folder]
        self._remove_leftovers()
        return self._size(held) + spare <= self._cap

    def remove_unused(self, since: float, *, dry: bool) -> list[tuple[str, int]]:
        """Remove the images not used `since` that time. Return the name of each, and the bytes that it frees."""
        held, freed = self.held(), []
        for folder, image in list(held.items()):
            before = self._size(held)
            if (folder / RECORD).stat().st_mtime < since and (dry or self._remove(folder)):
                del held[folder]
                freed.append((f"the image {image.name}", before - self._size(held)))
        if not dry:
            self._remove_leftovers()
        return freed

    def _size(self, held: dict[Path, UnpackedImage]) -> int:
        size = sum(image.size for image in held.values())
        for blob in {blob for image in held.values() for blob in image.blobs}:
            with contextlib.suppress(FileNotFoundError):
                size += (self.blobs / "sha256" / blob).stat().st_size
        return size

    def _remove(self, folder: Path) -> bool:
        try:
            with lock_file(folder.with_suffix(".use"), wait=False):
                (trash := self.root / f"{uuid.uuid4().hex}.trash").mkdir()
                folder.rename(trash / "image")
        except (BlockingIOError, FileNotFoundError):
            return False
        return True

    def _remove_leftovers(self) -> None:
        """Delete the removed images, and the downloads that none is made from. The latter wait while any pull runs."""
        for trash in self.root.glob("*.trash"):
            remove_tree(trash)
        with contextlib.suppress(BlockingIOError), lock_file(self.blobs.with_suffix(".use"), wait=False):
            used = {blob for image in self.held().values() for blob in image.blobs}
            for path in (self.blobs / "sha256").iterdir():
                if path.name not in used:
                    path.unlink()


def read_record(folder: Path) -> UnpackedImage:
    """Return the record of the image in this folder."""
    return UnpackedImage.model_validate_json((folder / RECORD).read_bytes())
