"""What is kept of a workspace: the files that are graded, the diff that the evolver reads, and the tests' output."""

import dataclasses
from collections.abc import Mapping

import pytest

from evo2.core.episode import Grade
from evo2.core.files import File, text_files
from evo2.evaluate.trial.workspace_diff import MAX_CHARS, workspace_diff
from evo2.sandboxes import sandbox
from support.sandboxes import Sandboxes, output, python
from support.trials import OWN_TASK

REPO = dataclasses.replace(OWN_TASK, workspace=text_files({"a.py": "x = 1\n", "old.py": "gone\n", "key": "SECRET 1\n"}))
EDIT = "import os\nopen('a.py', 'w').write('x = 2\\n'); open('new.py', 'w').write('y = 3\\n'); os.remove('old.py')"
DIFF = (
    "--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-x = 1\n+x = 2\n"
    "--- /dev/null\n+++ b/new.py\n@@ -0,0 +1 @@\n+y = 3\n"
    "--- a/old.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-gone\n"
)
BUILDS = {
    "a folder of its own": ("main.py", "[(f'out/{n % 7}/{n}.js', 9) for n in range(300)]"),
    "beside the answer": ("main.c", "[(f'{n}.o', 9) for n in range(300)]"),
    "in the answer's new folder": ("app/src/main.js", "[(f'app/node_modules/{n}/i.js', 9) for n in range(300)]"),
    "files that were there": ("main.py", "[(f'vendor/{n}.py', 9) for n in range(300)]"),
    "large ones": ("deep/er/main.rs", "[(f'lib{n}.{n}', 1 << 16) for n in range(20)]"),
}


@pytest.mark.parametrize("build", BUILDS)
def test_a_build_does_not_crowd_out_the_answer(build, monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_CHANGED_FILES", 100)
    monkeypatch.setattr(sandbox, "MAX_CHANGE", 1 << 20)
    answer, files = BUILDS[build]
    source = (
        f"import os\nfor path, size in [*{files}, ({answer!r}, 5000)]:\n"
        "    os.makedirs(os.path.dirname(path) or '.', exist_ok=True); open(path, 'w').write('x' * size)"
    )
    with Sandboxes(backend="bubblewrap") as boxes:
        box = boxes.open({f"vendor/{n}.py": File(b"") for n in range(300)})
        output(box, python(source))
        changes, left_out = box.changes()
    assert (changes[answer], bool(left_out)) == (File(b"x" * 5000), True)


def test_the_trace_has_the_diff_and_the_tests_output(trial):
    def play(task, episode):
        with episode.workspace():
            episode.attempt()
            episode.changes()
        return Grade(0, "the tests fail", output="first\n" + "." * 100_000 + "\nassert 1 == 2 \ud800")

    result, trace = trial(EDIT, play=play, task=REPO)
    assert (trace.diff, result.feedback) == (DIFF, "the tests fail")
    assert (trace.grader_output[:6], trace.grader_output[-15:]) == ("first\n", "assert 1 == 2 ?")
    assert len(trace.grader_output) < 65_000


@pytest.mark.parametrize("hide", [lambda box: box.put({"key": None}), lambda box: box.run("echo > key", timeout_s=60)])
def test_what_the_suite_hid_or_added_is_not_in_the_trace(trial, hide):
    def play(task, episode):
        with episode.workspace() as box:
            hide(box)
            episode.attempt()
            box.put({"test_a.py": File(b"SECRET 2")})
            box.run("cp test_a.py log", timeout_s=60)
            assert {"key", "test_a.py", "log"} < episode.changes().keys()
        return Grade(0)

    _, trace = trial(EDIT, play=play, task=REPO)
    assert (trace.diff, "SECRET" in str(trace.answer)) == (DIFF, False)


def test_a_diff_reads_only_the_changed_files_and_starts_no_sandbox(trial):
    read, started = [], []

    class Watched(Mapping):
        __iter__, __len__ = REPO.workspace.__iter__, REPO.workspace.__len__

        def __getitem__(self, path):
            read.append(path)
            return REPO.workspace[path]

    def play(task, episode):
        with episode.workspace():
            read.clear()
            episode.attempt()
            episode.changes()
        return Grade(0)

    task = dataclasses.replace(REPO, workspace=Watched())
    _, trace = trial(
        EDIT, play=play, task=task, wrap=lambda real, *arguments: started.append(1) or real.start(*arguments)
    )
    assert (trace.diff, "key" in read, len(started)) == (DIFF, False, 1)


def test_a_file_of_the_image_is_diffed_against_the_image(trial, docker_image):
    def play(task, episode):
        with episode.workspace():
            episode.attempt()
            episode.changes()
        return Grade(0)

    task = dataclasses.replace(OWN_TASK, image=docker_image, workdir="/etc")
    sets = "sandbox.backend=docker", f"sandbox.image={docker_image}"
    _, trace = trial("open('passwd', 'a').write('added\\n')", *sets, play=play, task=task)
    assert trace.diff.startswith("--- a/passwd\n+++ b/passwd\n@@")
    assert [line for line in trace.diff.splitlines()[2:] if line[0] in "+-"] == ["+added"]


def test_a_diff_is_bounded_and_puts_edits_first():
    build = {f"dist/{n}.js": File(b"line\n" * 4000) for n in range(300)}
    changes = {"huge.bin": File(bytes(2 << 20)), **build, "a.py": File(b"x = 2\n")}
    diff = workspace_diff(changes, {"huge.bin", *build}, lambda paths: {path: REPO.workspace[path] for path in paths})
    assert diff.startswith(
        DIFF.partition("--- /dev/null")[0] + "--- a/huge.bin\n+++ b/huge.bin\n(written, and too large"
    )
    assert diff.endswith("more changed files are not shown)\n")
    assert len(diff) <= MAX_CHARS
