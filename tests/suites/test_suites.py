"""Loading task files, and grading single functions."""

import dataclasses
import gzip
import json

import pytest

from evo2.config.tasks import TasksConfig
from evo2.core.errors import BadInput, Outage
from evo2.suites import load_suite, mbpp
from support.campaign import solution, toy_task
from support.fake_openai import FakeOpenAI, Raw

FILES = {"humaneval": "humaneval/HumanEval.jsonl.gz", "mbpp": "mbpp/sanitized-mbpp.json"}


def suite(name, path=None):
    return load_suite(TasksConfig(suite=name, path=path))


@pytest.mark.parametrize("step", [20, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("name", "count"), [("starter", 150), ("humaneval", 164), ("mbpp", 427)])
def test_the_references_pass_in_the_sandbox(toy, request, name, count, step):
    path = request.getfixturevalue("data") / FILES[name] if name in FILES else None
    tasks = suite(name, path).tasks
    answers = {task.instruction: task.hidden["prelude"] + task.reference for task in tasks}
    toy.server.script = lambda request: answers[request.prompt]
    ids = f"tasks.ids={json.dumps([task.id for task in tasks[::step]])}"
    result = toy.eval(f"tasks.suite={name}", f"tasks.path={path or 'null'}", "tasks.test_timeout_s=120", ids)
    assert [(trial.task, trial.feedback) for trial in result.trials if trial.score != 1] == []
    assert (len(tasks), len(result.trials)) == (count, len(tasks[::step]))


@pytest.mark.slow
def test_starter_tests_reject_a_function_that_repeats_the_example(toy):
    tasks = suite("starter").tasks
    answers = {
        task.instruction: f"{task.reference}\nreal = {name}\n"
        f"def {name}(*given, first=[]):\n    first.append(real(*given))\n    return first[0]\n"
        for task in tasks
        if (name := task.public["entry_point"])
    }
    toy.server.script = lambda request: answers[request.prompt]
    result = toy.eval("tasks.path=null")
    assert {trial.feedback for trial in result.trials} == {"wrong result in a hidden test; the visible example passes"}


def test_humaneval_shows_the_examples_of_its_docstrings(data):
    first = suite("humaneval", data / FILES["humaneval"]).tasks[0]
    assert len(first.public["examples"]) == 2
    assert all(example.startswith("assert has_close_elements(") for example in first.public["examples"])


@pytest.mark.parametrize(
    ("code", "feedback"),
    [
        ("import sys; sys.exit(0)", "SystemExit while solution.py was loading"),
        ("import os; os._exit(0)", "ended the process"),
        ("print('passed')", "does not define"),
        ("def add_0(x): return 1", "wrong result"),
        ("while True: pass", "ran past its limit"),
    ],
)
def test_what_earns_nothing(toy, code, feedback):
    toy.tasks(1)
    toy.server.script = lambda request: code
    (trial,) = toy.eval("tasks.test_timeout_s=3").trials
    assert (trial.outcome, trial.score) == ("finished", 0)
    assert feedback in trial.feedback


def test_a_main_block_and_prints_do_no_harm(toy):
    toy.server.script = lambda request: f"{solution(request)}print('x' * 10**6)\nif __name__ == '__main__': input()"
    assert toy.eval().score == 1


ROWS = [toy_task(0), toy_task(1)]
CLEAN = "".join(json.dumps(row) + "\n" for row in ROWS)
SAVED = {
    "BOM, CRLF, blank lines": ("\ufeff\n" + CLEAN.replace("\n", "\n \n")).replace("\n", "\r\n").encode(),
    "UTF-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "one array": json.dumps(ROWS, indent=2).encode(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "clean").write_text(CLEAN)
    (tmp_path / "saved").write_bytes(content)
    saved, clean = (suite("starter", tmp_path / name).tasks for name in ("saved", "clean"))
    assert [dataclasses.replace(task, kind="clean") for task in saved] == list(clean)  # a kind is its file's name


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN[:-20].encode(), "line 2: not valid JSON"),
        (CLEAN.replace('"tests"', '"test"').encode(), "line 1: unknown key 'test'; did you mean 'tests'"),
        ((CLEAN * 2).encode(), "line 3: the id starter/add_0 is used twice"),
        (gzip.compress(CLEAN.encode())[:-30], "damaged or cut-off gzip"),
        (CLEAN.encode() + b"\xe9", "line 3: not UTF-8"),
        (b"\n", "holds no tasks"),
    ],
)
def test_a_damaged_file_is_named_with_its_line(tmp_path, content, message):
    (tmp_path / "tasks").write_bytes(content)
    with pytest.raises(BadInput, match=message):
        suite("starter", tmp_path / "tasks")


def test_a_publishers_file_is_fetched_once(tmp_path, monkeypatch):
    row = {"task_id": 1, "text": "Double it.", "code": "def f(x): return 2 * x", "test_list": ["assert f(1) == 2"]}
    publisher = FakeOpenAI()
    monkeypatch.setenv("EVO2_CACHE", str(tmp_path))
    monkeypatch.setattr(publisher.RequestHandlerClass, "do_GET", lambda self: self._send(Raw(200, [row])))
    monkeypatch.setattr(mbpp, "URL", f"{publisher.url}/mbpp.json")
    fetched = suite("mbpp").tasks
    publisher.close()
    assert suite("mbpp").tasks == fetched
    assert (fetched[0].id, fetched[0].public["entry_point"]) == ("mbpp/1", "f")
    monkeypatch.setattr(mbpp, "URL", f"{publisher.url}/other.json")
    with pytest.raises(Outage, match=r"give a copy as tasks\.path"):
        suite("mbpp")
