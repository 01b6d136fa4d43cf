"""Other users of the machine can read neither a run nor the harnesses that its sandboxes mount."""

import contextlib
import os
import stat

import pytest

from evo2.sandboxes.owners import ResourceOwner
from evo2.store.run import RunStore


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.mark.parametrize("exists", [False, True])
def test_a_run_folder_starts_private_and_stays_as_its_owner_then_sets_it(tmp_path, exists):
    folder = tmp_path / "runs/first"
    if exists:
        folder.mkdir(parents=True)
    with RunStore(folder, writable=True):
        assert mode(folder) == 0o700
    folder.chmod(0o750)
    with RunStore(folder, writable=True):
        assert mode(folder) == 0o750


def test_the_folder_of_mounted_harnesses_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("EVO2_CACHE", str(tmp_path))
    with contextlib.closing(ResourceOwner("engine")) as owner:
        assert mode(owner.folder) == 0o700
        owner.admit(os.getgid())
        assert mode(owner.folder) == 0o710
