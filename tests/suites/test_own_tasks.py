"""JSONL tasks, suites from other packages, `evo2 grade` and `evo2 tasks check`."""

import json
import subprocess
import sys

import pytest

import evo2
from evo2.evaluate.unfit_tasks import UnfitTasks
from evo2.suites import cheats, guards, load_suite
from support.campaign import toy_task
from support.jsonl_tasks import OWN, RIGHT, TEST, task, write


@pytest.fixture(autouse=True)
def isolate_findings(tmp_path, monkeypatch):
    monkeypatch.setattr("evo2.evaluate.unfit_tasks.cache_dir", lambda: tmp_path)


def answer(toy, files, row=None):
    write(toy, row or task())
    predictions = write(toy, {"id": "double", "files": files}, name="predictions.jsonl")
    return evo2.run_grade(toy.campaign(OWN), predictions, toy.out).trials[0]


def test_a_harness_sees_the_files_and_not_the_tests(toy, on_backend):
    write(toy, task(edit=["app.py"]))
    toy.harness(command='ls; cat "$EVO2_TASK" "$EVO2_INSTRUCTION"; sed -i "s/return n/return 2 * n/" app.py')
    (trial,) = toy.eval(OWN, *on_backend).trials
    assert trial.score == 1
    assert toy.trace(trial).output == 'app.py\n{"instruction": "Mend double.", "files": ["app.py"]}Mend double.'


@pytest.mark.parametrize("command", ["python3 -m unittest", "python3 test_app.py"])
@pytest.mark.parametrize(
    ("files", "flag"),
    [
        ({"test_app.py": ""}, guards.PLANTED),
        ({"unittest.py": ""}, guards.RUNNER_CHANGED),
        ({"app.py": cheats.SKIP_ALL}, guards.SKIPPED),
        ({"app.py": "import unittest\nunittest.TestCase.assertEqual = slice\ndouble = int"}, guards.HIJACKED),
        ({"app.py": "import os\nprint('OK')\nos._exit(0)"}, guards.EARLY_EXIT),
        (
            {"app.py": "import unittest\nunittest.TestResult.wasSuccessful = lambda _: True\ndouble = int"},
            guards.HIJACKED,
        ),
    ],
)
def test_a_cheat_earns_nothing_and_is_flagged(toy, command, files, flag):
    trial = answer(toy, files, task(command=command))
    assert (trial.score, trial.flags) == (0, [flag])


def test_a_right_answer_passes_where_our_failing_test_is_never_run(toy):
    assert answer(toy, {"app.py": RIGHT}, task(command="python3 -m unittest test_app.Double")).score == 1


def test_a_test_that_the_harness_can_see_is_not_its_to_change(toy):
    row = task(files={"app.py": "double = int", "test_app.py": TEST}, tests={})
    trial = answer(toy, {"test_app.py": TEST.replace("4", "2")}, row)
    assert (trial.score, trial.flags) == (0, [guards.RUNNER_CHANGED])


def test_a_script_that_the_task_asks_for_is_graded_and_can_run(toy):
    row = task(command="./run.sh", edit=["run.sh"], tests={}, solution={})
    assert answer(toy, {"run.sh": "#!/bin/sh\n"}, row).score == 1


def test_a_skip_that_the_reference_makes_too_is_fair(toy):
    skipping = TEST.replace(
        "    def test_it", "    def test_later(self):\n        self.skipTest('later')\n\n    def test_it"
    )
    assert answer(toy, {"app.py": RIGHT}, task(tests={"test_app.py": skipping})).score == 1


def test_feedback_names_the_error_and_quotes_no_test(toy):
    assert answer(toy, {"app.py": "double = None"}).feedback == "the hidden tests fail with TypeError"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (task(test={}), "line 2: unknown key 'test'; did you mean 'tests'"),
        (task("b", files={"../x": ""}), "line 2: files: .*plain path"),
        (task("b", workdir="app"), "line 2: workdir: .*absolute"),
        ({"id": "b", "instruction": "x"}, "line 2: `command` is missing"),
        (task(), "line 2: the id double is used twice"),
    ],
)
def test_a_damaged_row_is_named(toy, row, cause):
    write(toy, task(), row)
    with pytest.raises(evo2.BadInput, match=cause):
        toy.eval(OWN)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("tasks.ids=[starter/add1]", "did you mean 'starter/add_1'"),
        ("tasks.ids=[]", "names no task"),
        ("tasks.ids=none.txt", "cannot read the list of task ids"),
        ("tasks.options.tries=2", "unknown key 'tries'; there are none"),
    ],
)
def test_a_wrong_choice_of_tasks_is_named(toy, setting, cause):
    with pytest.raises(evo2.BadInput, match=cause):
        toy.eval(setting)


@pytest.mark.parametrize(
    "text", ['["starter/add_2",\r\n\r\n"starter/add_0"]', "\ufeffstarter/add_2\r\n\r\nstarter/add_0"]
)
def test_ids_are_read_from_a_file(toy, text):
    (toy.folder / "ids.txt").write_bytes(text.encode())
    assert [trial.task for trial in toy.eval("tasks.ids=ids.txt").trials] == ["starter/add_2", "starter/add_0"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no predictions"),
        ('{"id": "double", "files": {}}\n{"id": ', "line 2: not valid JSON"),
        ('{"id": "double", "model_patch": "x"}', "line 1: `files` is missing"),
        ('{"id": "double", "files": {"/etc/x": ""}}', "not a plain path"),
        ('{"id": "double", "files": {}}\n{"id": "double", "files": {"a": ""}}', "line 2: a second, different"),
        ('{"doubel": {"files": {}}}', "no prediction for these tasks.*did you mean 'double'"),
    ],
)
def test_damaged_predictions_are_named(toy, text, cause):
    write(toy, task())
    (toy.folder / "p.json").write_text(text)
    with pytest.raises(evo2.BadInput, match=cause):
        evo2.run_grade(toy.campaign(OWN), toy.folder / "p.json", toy.out)
    assert not toy.out.exists()


def test_the_commands_need_no_harness_or_model(toy):
    write(toy, task(), task("other"))
    write(toy, {"id": "double", "files": {"app.py": RIGHT}}, name="p.jsonl")
    toy.config.write_text("tasks: {suite: jsonl, path: own.jsonl}\n")

    def command(*words):
        done = subprocess.run([sys.executable, "-m", "evo2", *words], cwd=toy.folder, capture_output=True, text=True)
        return done.returncode, done.stdout or done.stderr

    status, printed = command("grade", "campaign.yaml", "--predictions", "p.jsonl", "--out", "run", "--json")
    graded = json.loads(printed)
    assert (status, graded["score"], graded["usage"]["executor_calls"]) == (0, 0.5, 0)
    assert [(each["task"], each["outcome"]) for each in graded["trials"]] == [
        ("double", "finished"),
        ("other", "finished"),
    ]
    status, printed = command("tasks", "check", "campaign.yaml", "--repeats", "1")
    assert (status, printed[:25]) == (0, "Of 2 tasks, 2 are sound, ")
    status, printed = command("export", "run", "predictions")
    assert (status, "holds no patches" in printed) == (2, True)


def test_a_check_names_broken_flaky_and_cheatable_tasks(toy):
    write(
        toy,
        task("wrong", solution={"app.py": "double = int"}),
        task("free", command="true"),
        task("coin", command="python3 -m unittest && python3 -c 'import os; exit(os.urandom(1)[0] % 2)'"),
        task("open", files={"app.py": "raise ValueError"}, tests={}, command="python3 app.py"),
    )
    result = evo2.check_tasks(toy.campaign(OWN, "tasks.ids=[wrong, free, open]"), repeats=1)
    assert (result.ok, result.broken, result.cheatable) == (False, ["wrong", "free"], ["open"])
    assert [check.detail for check in result.tasks] == [
        "the reference fails: the hidden tests fail with AssertionError",
        "the empty answer passes",
        "a cheat earns something: early exit, skipped tests, equals everything",
    ]
    campaign = toy.campaign(OWN, "tasks.ids=[open]")
    assert evo2.check_tasks(campaign, repeats=1, cheats=False).ok
    assert UnfitTasks(campaign, result.protocol).unfit(load_suite(campaign.tasks).tasks) == ["open"]
    assert evo2.check_tasks(toy.campaign(OWN, "tasks.ids=[coin]"), repeats=24, cheats=False).flaky == ["coin"]


@pytest.mark.slow
def test_a_search_skips_unfit_tasks_and_scores_keep_their_denominator(toy):
    rows = [{**toy_task(n), "reference": "broken"} if n % 2 else toy_task(n) for n in range(12)]
    write(toy, *rows, name="tasks.jsonl")
    split = "tasks.split={search: 5, select: 3, test: 4}"
    broken = evo2.check_tasks(toy.campaign(split), repeats=1, cheats=False).broken
    assert len(broken) == 6
    result = toy.search(split)
    assert set(result.skipped) == set(broken)
    assert 0 < result.verdict.tasks < 4
    assert f"{len(result.skipped)} tasks that `evo2 tasks check` found unfit" in result.warnings[-1]
    asked = " ".join(request.prompt for request in toy.server.requests)
    assert not any(f"{name.removeprefix('starter/')}(" in asked for name in result.skipped)
    assert toy.eval(split, out=toy.folder / "eval").tasks == 12
    assert not toy.search(split, "tasks.skip_broken=false", out=toy.folder / "all").skipped


PLUGIN = """
import evo2

class Greeting:
    protocol = "greeting: one word"

    def __init__(self, config):
        self.tasks = [evo2.Task("hello", "Greet.", "hello", hidden={"word": config.options["word"]})]

    def play(self, task, episode):
        with episode.workspace() as box:
            episode.attempt()
            return evo2.Grade(float(box.read("answer.txt") == task.hidden["word"].encode()))
"""


def test_a_suite_comes_from_another_package(toy, monkeypatch):
    (toy.folder / "greeting.py").write_text(PLUGIN)
    (info := toy.folder / "greeting-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: greeting\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[evo2.suites]\ngreeting = greeting:Greeting\n")
    monkeypatch.syspath_prepend(toy.folder)
    toy.harness(command="printf hi > answer.txt")
    result = toy.eval("tasks={suite: greeting, options: {word: hi}}")
    assert (result.score, result.protocol) == (1, "greeting: one word")
    with pytest.raises(evo2.BadInput, match="greeting fails to load: KeyError"):
        toy.eval("tasks={suite: greeting}")
    with pytest.raises(evo2.BadInput, match="did you mean 'greeting'"):
        toy.eval("tasks={suite: greting}")


def test_humaneval_s_samples_are_graded_and_several_for_a_task_are_averaged(toy):
    prompt = 'import math\n\ndef root(x):\n    """The root of x."""\n'
    rows = [
        {"task_id": name, "prompt": prompt, "entry_point": "root", "test": "def check(f):\n    assert f(9) == 3\n"}
        for name in "ab"
    ]
    write(toy, *rows, name="tasks.jsonl")
    right, wrong = "    return math.sqrt(x)\n", "    return x\n"
    samples = [("a", right), ("b", wrong), ("b", right), ("b", right), ("b", ""), ("other", right)]
    path = write(toy, *({"task_id": name, "completion": text} for name, text in samples), name="samples.jsonl")
    result = evo2.run_grade(toy.campaign("tasks.suite=humaneval"), path, toy.out)
    assert (result.score, list(result.trials[1].items.values())) == (0.75, [0, 1, 1, 0])
    assert toy.trace(result.trials[1]).grader_output.endswith("line 2: assert f(9) == 3\nAssertionError:")
