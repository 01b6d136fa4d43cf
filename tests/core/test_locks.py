"""File locks, which also show whether their holder is alive."""

import subprocess
import sys

import pytest

from evo2.core.locks import is_locked, lock_file


def test_a_lock_has_one_holder_and_leaves_the_content_alone(tmp_path):
    (path := tmp_path / "lock").write_text("content")
    with lock_file(path):
        assert is_locked(path)
        with pytest.raises(BlockingIOError):
            lock_file(path, wait=False)
    assert (is_locked(path), path.read_text()) == (False, "content")


def test_asking_about_a_lock_creates_no_file(tmp_path):
    assert (is_locked(tmp_path / "lock"), list(tmp_path.iterdir())) == (False, [])


def test_a_killed_holder_frees_its_lock(tmp_path):
    with lock_file(tmp_path / "lock") as lock:
        holder = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, pass_fds=[lock.fileno()])
    with holder:
        assert is_locked(tmp_path / "lock")
        holder.kill()
    assert not is_locked(tmp_path / "lock")
