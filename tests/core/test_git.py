"""The one git runner."""

import pytest

from evo2.core.errors import BadInput
from evo2.core.files import File
from evo2.core.git import Blob, Git, tree_script

FILES = {
    "bin/run": File(b"#!/bin/sh\r\n", "executable"),
    "bin/link": File(b"run", "link"),
    'odd "name"\n\udcff': File(b"\0\xff\n"),
    "empty": File(b""),
}


@pytest.fixture
def git(tmp_path):
    git = Git.bare(tmp_path)
    git.output("init", "--bare")
    git.output("fast-import", stdin=tree_script("main", FILES))
    return git


def test_files_come_back_byte_for_byte(git):
    blobs = git.blobs(git.resolve("main"))
    assert dict(zip(blobs, git.read(blobs.values()), strict=True)) == FILES
    assert git.size(blobs.values()) == sum(len(file.data) for file in FILES.values())
    assert set(git.blobs("main", "bin/")) == {"run", "link"}


def test_what_is_missing_is_named(git):
    assert (git.resolve("other"), git.resolve("--all")) == (None, None)
    with pytest.raises(BadInput, match="git fails in"):
        git.blobs("other")
    with pytest.raises(BadInput, match="lacks the object"):
        list(git.read([Blob("file", "1" * 40)]))


def test_the_repositorys_hooks_do_not_run(git, tmp_path):
    (hook := tmp_path / "hooks/reference-transaction").parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    git.output("update-ref", "refs/heads/copy", "main")
    assert git.resolve("copy") == git.resolve("main")


def test_the_variables_of_a_calling_hook_are_ignored(git, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(tmp_path / "elsewhere"))
    assert git.blobs("main").keys() == FILES.keys()
