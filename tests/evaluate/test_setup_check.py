"""Tests that cannot start stop a run with their own words, and no agent can bring that about."""

import json
import re

import pytest

import evo2
from evo2.evaluate import setup_check
from evo2.report.summary import check_summary
from evo2.store.run import RunStore
from evo2.suites.setup_faults import missing_runner
from support.campaign import block, by_role
from support.jsonl_tasks import OWN, RIGHT, task, write

AGENT = """from evo2_sdk import chat
open("app.py", "w").write(chat([{"role": "user", "content": "Fix it."}]))
"""


@pytest.fixture(autouse=True)
def fixing(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("evo2.evaluate.unfit_tasks.cache_dir", lambda: tmp_path)
    toy.harness(AGENT)
    toy.server.script = lambda request: RIGHT


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"command": "python3 -m testify"}, "No module named testify"),
        ({"command": "ward test", "solution": {}}, "ward: not found"),
        ({"tests": {"test_app.py": "import left_pad\n"}}, "No module named 'left_pad'"),
    ],
)
def test_a_search_an_eval_and_doctor_stop_before_any_call(toy, fields, words):
    write(toy, *(task(name, **fields) for name in "abcd"))
    for command, out in ((toy.search, "search"), (toy.eval, "eval")):
        with pytest.raises(evo2.BadInput, match=words):
            command(OWN, out=toy.folder / out)
    assert not toy.server.asked()
    (failed,) = (check for check in evo2.check_campaign(toy.campaign(OWN)).checks if not check.ok)
    assert (failed.name, words in failed.detail) == ("tests", True)


def test_an_environment_outside_the_sample_stops_the_run_and_stores_no_zero(toy, monkeypatch):
    monkeypatch.setattr(setup_check, "MAX_ENVIRONMENTS", 1)
    write(toy, task("a"), task("b"), task("c", command="ward test"))
    with pytest.raises(evo2.BadInput, match=r"tests of c cannot start.*ward: not found"):
        toy.eval(OWN, "sandbox.workers=1")
    with RunStore(toy.out) as run:
        assert [(trial.task, trial.score) for trial in run.trials(run.nodes()[0].harness)] == [("a", 1), ("b", 1)]
    checked = evo2.check_tasks(toy.campaign(OWN, "tasks.ids=[c]"), repeats=1, cheats=False)
    assert re.search(r"\n    \| .*ward: not found", check_summary(checked))
    assert toy.eval(OWN).score == pytest.approx(2 / 3)


@pytest.mark.parametrize("solution", [{}, {"app.py": RIGHT}])
def test_an_agent_that_prints_the_signs_only_scores_0(toy, solution):
    write(toy, task(solution=solution))
    lines = "curl: (6) Could not resolve host: a\\nsh: 1: pytest: not found\\n"
    toy.server.script = lambda request: f"import os\nos.write(1, b'{lines}')\nos._exit(127)"
    (trial,) = toy.eval(OWN).trials
    assert (trial.score, "pytest: not found" in toy.trace(trial).grader_output) == (0, True)
    assert "pytest: not found" in (toy.out / "report.html").read_text()


def test_what_the_answer_is_to_write_is_not_missing(toy):
    rows = [("a", "python3 -m app"), ("b", "./app.py")]
    write(toy, *(task(name, command=command, files={}, solution={}, edit=["app.py"]) for name, command in rows))
    assert [trial.score for trial in toy.eval(OWN).trials] == [1, 0]


def test_one_wrong_reference_is_a_warning(toy):
    write(toy, task("a", solution={"app.py": "double = abs"}), task("b"))
    result = toy.eval(OWN)
    assert (result.score, result.warnings[0][:24]) == (1, "the reference of a fails")


@pytest.mark.parametrize("is_down", [True, False])
def test_a_download_that_fails_in_a_test_is_an_outage_only_if_the_reference_s_fails_too(toy, monkeypatch, is_down):
    monkeypatch.setattr("evo2.suites.command_suite.CommandSuite.grading_network", True, raising=False)
    failing = "echo 1 failed: Temporary failure in name resolution; exit 1"
    write(toy, task(command=failing if is_down else f"python3 -m unittest || {{ {failing}; }}"))
    monkeypatch.setattr(setup_check, "try_sample", lambda *_: "")  # the network was up when the run began
    toy.server.script = lambda request: "double = abs"
    if is_down:
        with pytest.raises(evo2.Outage, match="a download fails in the tests of double"):
            toy.eval(OWN)
    else:
        assert toy.eval(OWN).score == 0


def test_predictions_are_not_graded_by_a_missing_runner(toy):
    write(toy, task(command="python3 -m testify"))
    (toy.folder / "p.json").write_text(json.dumps({"id": "double", "files": {"app.py": RIGHT}}))
    with pytest.raises(evo2.BadInput, match="No module named testify"):
        evo2.run_grade(toy.campaign(OWN), toy.folder / "p.json", toy.out)
    assert evo2.run_grade(toy.campaign(OWN, "tasks.skip_broken=false"), toy.folder / "p.json", toy.out).score == 0


@pytest.mark.parametrize(
    ("output", "is_fault"),
    [
        ("/tests/test.sh: line 9: uvx: command not found", True),
        ("/usr/bin/env: \u2018node\u2019: No such file or directory", True),
        ("ModuleNotFoundError: No module named 'pytest'", True),
        ("ModuleNotFoundError: No module named 'app'", False),
        ("sh: 1: pytest: not found\nRan 3 tests in 0.1s\n\nFAILED (failures=1)", False),
        ("Temporary failure resolving 'mirror'\n=== 2 failed in 0.1s ===", False),
        ("curl: (7) Failed to connect to localhost port 80", False),
    ],
)
def test_the_signs_of_a_missing_runner(output, is_fault):
    assert bool(missing_runner(output, "", "", or_network=False)) == is_fault


def test_the_evolver_never_reads_the_grader_s_output(toy):
    write(toy, *(task(name, command="echo MARK-$((6 * 7)); python3 -m unittest") for name in "abcd"))
    toy.server.script = by_role(executor="double = abs", proposer=block("Fix it.", "Fix it well."))
    seed = toy.search(OWN).nodes[0]
    assert "MARK-42" in toy.trace(toy.trials(seed)[0]).grader_output
    assert "proposer" in {request.role for request in toy.server.requests}
    assert not any("MARK-42" in request.prompt for request in toy.server.requests)
