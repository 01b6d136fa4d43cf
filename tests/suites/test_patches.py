"""A patch carries changes byte for byte, and a repository keeps no later history."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evo2.core.files import File, changes_between, read_tree, write_files
from evo2.suites.patches import fits_in_git, make_patch
from support import swebench_images
from support.repositories import PLAIN_GIT

PIECES = [b"one", b"\n", b"\r\n", b"\r", b"caf\xe9", "é".encode(), b"\0", b"--- a/x", b"\\", b"\xef\xbb\xbf", b" "]
CONTENTS = st.lists(st.sampled_from(PIECES), max_size=8).map(b"".join)
FILES = st.builds(File, CONTENTS, st.sampled_from(["file", "executable"])) | st.just(File(b"target", "link"))
TREES = st.dictionaries(
    st.sampled_from(["a.py", "pkg/new é.py", "pkg/__init__.py", 'q"\t\\', "-x", "caf\udce9"]), FILES
)


@settings(max_examples=60)
@given(TREES, TREES)
def test_a_patch_that_went_through_json_gives_the_same_tree(before, after):
    changes = changes_between(before, after)
    patch = json.loads(json.dumps(make_patch({path: before[path] for path in changes if path in before}, changes)))
    assert bool(patch) == bool(changes)
    with tempfile.TemporaryDirectory() as folder:
        write_files(before, Path(folder))
        env = {**os.environ, **PLAIN_GIT, "GIT_DIR": os.devnull}
        subprocess.run(["git", "apply", "--allow-empty"], input=patch.encode(), cwd=folder, env=env, check=True)
        assert read_tree(Path(folder), 1) == after


@pytest.mark.parametrize(
    ("path", "fits"), [("a/.git", False), (".GIT/x", False), ("git~1", False), (".github/x", True)]
)
def test_a_path_that_git_refuses_is_known(path, fits):
    assert fits_in_git(path) == fits


HISTORY = """
FROM {}
WORKDIR /repo
RUN git init -q && git config user.name a && git config user.email a \\
 && commit() {{ echo $1 > file; git add file; git commit -qm $1; }} \\
 && commit old && git tag -a v1 -m v1 && commit base && base=$(git rev-parse HEAD) \\
 && for place in branch tag remote reflog; do commit SECRET-$place; git rev-parse HEAD >> /hashes; \\
    case $place in branch) git branch later;; tag) git tag -a v2 -m v2;; \\
    remote) git update-ref refs/remotes/o/m HEAD;; esac; git reset -q --hard $base; done \\
 && git gc -q && echo SECRET-stash > file && git stash -q \\
 && echo SECRET-dangling | git hash-object -w --stdin >> /hashes
"""
LOOK = (
    "git cat-file --batch-all-objects --batch | grep -a SECRET; grep -ra SECRET .git; "
    'for hash in $(cat /hashes); do git cat-file -e $hash 2> /dev/null && echo "SECRET $hash"; done; '
    "git describe; git log --format=%s; git status --short"
)


def test_later_history_cannot_be_read_by_the_harness_or_by_its_answer(toy, docker_image):
    image = swebench_images.build("evo2-test/history", HISTORY.format(docker_image))
    assert "SECRET-reflog" in swebench_images.docker("run", "--rm", "--network=none", image, "sh", "-c", LOOK).stdout
    task = {"instruction": "Look.", "command": f"! {{ {LOOK}; }} | grep SECRET", "image": image, "workdir": "/repo"}
    (toy.folder / "own.json").write_text(json.dumps([{"id": name, **task} for name in "ab"]))
    toy.harness(command=LOOK)
    result = toy.eval("tasks={suite: jsonl, path: own.json}", "sandbox.backend=docker", "sandbox.workers=1")
    assert result.score == 1
    for trial in result.trials:
        described, *subjects = toy.trace(trial).output.split()
        assert (described[:5], subjects) == ("v1-1-", ["base", "old"])
