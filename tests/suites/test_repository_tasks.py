"""Rows of the jsonl suite that refer to a repository, a commit and a saved environment."""

import json
import zipfile

import pytest

import evo2
from evo2.core.git import Git
from evo2.suites import load_suite
from support.repositories import RUN_ALL, Repo, shell_change, shell_function

OWN = "tasks={suite: jsonl, path: sets/own.jsonl}"
BINARY = bytes(range(256))
FIX = "sed -i 's/+ 1/* 2/' double.sh"


@pytest.fixture
def repo(toy):
    repo = Repo(toy.folder / "my repo")
    repo.first = repo.commit("Start", shell_change("double", "$1 + 1", 1, 2) | {"logo.png": BINARY, "old.txt": "x"})
    test = f"{shell_change('double', '', 4, 8)['tests/double_4.sh']}cmp logo.png tests/same.png\n"
    files = {"double.sh": shell_function("double", "$1 * 2"), "tests/double_4.sh": test, "tests/same.png": BINARY}
    repo.second = repo.commit("SECRET fix", files | {"old.txt": None})
    return repo


def write(toy, repo, /, **fields):
    row = {"id": "t", "instruction": "Fix it.", "command": RUN_ALL, "repo": "../my repo", "commit": repo.first}
    (toy.folder / "sets").mkdir(exist_ok=True)
    (toy.folder / "sets/own.jsonl").write_text(json.dumps(row | fields))


def fix_fields(repo):
    return {"solution_commit": repo.second, "test_files": ["tests/double_4.sh", "tests/same.png"]}


def task_of(toy):
    (task,) = load_suite(toy.campaign(OWN).tasks).tasks
    return task


def test_hidden_tests_and_binary_files_come_from_the_commits(toy, repo, on_backend):
    write(toy, repo, **fix_fields(repo))
    toy.harness(command=f"ls tests; git log --all --format=%s; git status --short; {FIX}; git diff --name-only")
    (trial,) = toy.eval(OWN, *on_backend).trials
    assert trial.score == 1
    assert toy.trace(trial).output == "double_1.sh\nStart\ndouble.sh\n"
    toy.harness(command="true")
    assert toy.eval(OWN, *on_backend, out=toy.folder / "idle").trials[0].score == 0


def test_the_solution_is_the_later_commit_without_its_tests(toy, repo):
    write(toy, repo, **fix_fields(repo))
    task = task_of(toy)
    assert {path: file and file.text for path, file in task.solution.files.items()} == {
        "double.sh": shell_function("double", "$1 * 2"),
        "old.txt": None,
    }
    assert task.reference == "    echo $(($1 * 2))"


def test_git_cannot_undo_a_mutation(toy, repo):
    write(toy, repo, commit="main", mutation={"path": "double.sh", "line": 3, "text": "    echo $(($1 + 1))"})
    look = "git checkout -q .; git diff HEAD; git cat-file --batch-all-objects --batch | grep -aF '* 2'"
    toy.harness(command=f"{look}; true")
    (trial,) = toy.eval(OWN).trials
    assert (trial.score, toy.trace(trial).output) == (0, "")
    toy.harness(command=FIX)
    assert toy.eval(OWN, out=toy.folder / "fixed").trials[0].score == 1


def test_loading_reads_only_the_files_that_the_solution_changes_in_one_batch(toy, repo, monkeypatch):
    write(toy, repo, **fix_fields(repo))
    reads, real = [], Git.read
    monkeypatch.setattr(Git, "read", lambda self, blobs: reads.append(files := list(real(self, blobs))) or iter(files))
    monkeypatch.delattr(Git, "resolve")  # A full hash needs no git process of its own.
    task = task_of(toy)
    assert task.fingerprint and "logo.png" in task.workspace
    (batch,) = reads
    assert BINARY not in [file.data for file in batch]
    assert task.solution.fingerprint and len(reads) == 2
    assert task.workspace["logo.png"].data == BINARY


def test_the_fingerprint_follows_the_content_and_not_the_place(toy, repo):
    write(toy, repo, commit="main")
    before = task_of(toy).fingerprint
    write(toy, repo, repo=str(repo.path), commit=repo.second)
    assert task_of(toy).fingerprint == before
    repo.commit("More", {"new.txt": ""})
    write(toy, repo, commit="main")
    assert task_of(toy).fingerprint != before


def test_an_environment_reaches_the_harness_and_the_grader_and_is_no_change(toy, repo):
    write(toy, repo, environment="env.zip", command="greet && test -f modules/a && test -f done")
    with zipfile.ZipFile(toy.folder / "sets/env.zip", "w") as archive:
        (program := zipfile.ZipInfo("tmp/home/.local/bin/greet")).external_attr = 0o100755 << 16
        archive.writestr(program, "#!/bin/sh\necho hello\n")
        archive.writestr("workspace/modules/a", "")
        archive.writestr("workspace/../escape", "")
    toy.harness(command="greet; ls /escape 2> /dev/null; touch done")
    (trial,) = toy.eval(OWN).trials
    assert (trial.score, toy.trace(trial).output, list(toy.trace(trial).changes)) == (1, "hello\n", ["done"])


def test_hidden_paths_cannot_be_read(toy, repo, on_backend):
    write(toy, repo, hide=["/usr/share/git-core"])
    toy.harness(command="find /usr/share/git-core -type f 2> /dev/null | wc -l")
    (trial,) = toy.eval(OWN, *on_backend).trials
    assert toy.trace(trial).output == "0\n"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"repo": "nowhere"}, "is not a git repository"),
        ({"commit": "f" * 40}, "has no commit ffff"),
        ({"commit": "--all"}, "has no commit --all"),
        ({"commit": None}, "`repo` needs `commit`"),
        ({"test_files": ["a"]}, "`test_files` needs `solution_commit`"),
        ({"solution_commit": "main", "test_files": ["old.txt"]}, "has no file old.txt"),
        ({"mutation": {"path": "double.sh", "line": 5, "text": ""}}, "no line 5 in double.sh"),
        ({"mutation": {"path": "../x", "line": 1, "text": ""}}, "plain path"),
        ({"environment": "own.jsonl"}, "cannot read the environment"),
        ({"hide": ["/"]}, "absolute path"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(toy, repo, fields, cause):
    write(toy, repo, **fields)
    with pytest.raises(evo2.BadInput, match=f"own.jsonl, line 1: .*{cause}"):
        task_of(toy)
