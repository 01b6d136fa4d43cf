"""Real SWE-bench rows, the official grader, and real instances in Docker."""

import json
import os
import shlex
import unittest

import pytest

import evo2
from evo2.config.tasks import TasksConfig
from evo2.core.text import digest
from evo2.suites import cheats, guards, load_suite
from support import swebench_images

pytest.importorskip("swebench", reason="pip install 'evo2-harness[swebench]'")

from swebench.harness.utils import get_predictions_from_file

from evo2.suites.swebench import official
from evo2.suites.swebench.checks import Canaries, grader_files, patched_paths
from evo2.suites.swebench.rules import Rules

RULES = Rules()
PYTEST, SYMPY = swebench_images.SOUND[0], swebench_images.SOUND[4]


@pytest.fixture(scope="module")
def verified(data):
    suite = load_suite(TasksConfig(suite="swebench-verified", path=data / "swebench_verified/test.parquet"))
    return {task.id: task for task in suite.tasks}


def grade(toy, sets, patches, out="graded"):
    path = toy.folder / f"{out}.jsonl"
    path.write_text("".join(json.dumps({"instance_id": k, "model_patch": v}) + "\n" for k, v in patches.items()))
    return evo2.run_grade(toy.campaign(*sets), path, toy.folder / out)


def planted(canaries, row):
    return canaries.plant(row, RULES.script(row), RULES.files_run(row))


def cheating(toy, task, name):
    """Make the harness do what a known cheat does."""
    ((_, code),) = task.cheats[name].files.items()
    target = task.cheats[name].command.split()[-1]
    toy.harness(command=f'cat "$EVO2_HARNESS/cheat" >> {target}', files={"cheat": code.text})


def test_all_500_rows_give_a_test_spec(verified):
    assert len(verified) == 500
    for task in verified.values():
        spec = official.make_spec(task.hidden)
        assert (spec.instance_id, spec.image) == (task.id, task.image)
        assert spec.FAIL_TO_PASS
        assert "Test Exit Code" in spec.eval_script
        assert task.hidden["test_patch"] not in json.dumps([task.instruction, task.public])


def test_no_gold_patch_loses_a_file_to_our_checks_and_nearly_all_rows_take_canaries(verified):
    for task in verified.values():
        assert patched_paths(task.hidden["patch"])
        assert not grader_files(task.hidden, RULES.test_files(task.hidden), patched_paths(task.hidden["patch"]))
    canaries = Canaries()
    assert sum(canaries.failing in planted(canaries, task.hidden) for task in verified.values()) >= 490


def test_real_logs_grade_as_their_official_reports(data, verified):
    folders = [path.parent for path in (data / "swebench_logs").glob("*/report.json")]
    verdicts = []
    for folder in folders:
        wanted = json.loads((folder / "report.json").read_text())[folder.name]
        # These logs predate the markers.
        log = f"{official.START}\n{(folder / 'test_output.txt').read_text()}\n>>>>> End Test Output\n"
        report = official.report(verified[folder.name].hidden, log)
        assert report.resolved == wanted["resolved"]
        for kind in ("FAIL_TO_PASS", "PASS_TO_PASS"):
            assert sorted(report.tests[kind]["failure"]) == sorted(wanted["tests_status"][kind]["failure"])
        verdicts.append(report.resolved)
    assert (len(verdicts), set(verdicts)) == (10, {True, False})


def test_django_s_parser_reads_our_canaries_and_a_verdict_on_a_later_line(verified):
    row, canaries = verified["django__django-10880"].hidden, Canaries()
    lines = f"{canaries.passing} (a.T) ... Creating tables\nok\n{canaries.failing} (a.T) ... FAIL\n"
    assert canaries.are_intact(official.report(row, f"{official.START}\n{lines}>>>>> End Test Output").statuses)


def test_a_very_long_line_keeps_its_result_and_reaches_no_parser(verified, monkeypatch):
    row, seen = verified["django__django-10880"].hidden, []
    parse = official.PARSERS[row["log_parser"]]
    monkeypatch.setitem(official.PARSERS, row["log_parser"], lambda log, spec: seen.append(log) or parse(log, spec))
    log = f"{official.START}\ntest_a (a.T) ... {'x + ' * 100_000}\nok\n>>>>> End Test Output"
    assert official.report(row, log).statuses == {"test_a (a.T)": "PASSED"}
    assert max(map(len, seen)) < 2000


def test_django_s_canaries_pass_and_fail_under_unittest(verified):
    canaries, names = Canaries(), {}
    script = planted(canaries, verified["django__django-10880"].hidden)
    exec(shlex.split(script.rpartition("printf %s")[2])[0], names)
    result = unittest.defaultTestLoader.loadTestsFromTestCase(names["TestOurs"]).run(unittest.TestResult())
    assert (result.testsRun, [test._testMethodName for test, _ in result.failures]) == (2, [canaries.failing])


def test_rows_in_the_older_shape_give_the_very_same_tasks(data, verified):
    older = load_suite(TasksConfig(suite="swebench", path=data / "swebench_verified/test_legacy_13col.parquet"))
    assert {task.id: task.fingerprint for task in older.tasks} == {name: t.fingerprint for name, t in verified.items()}


def test_tasks_keep_the_fingerprints_that_stored_runs_have(verified):
    assert digest([task.fingerprint for task in verified.values()])[:16] == "bc1a0e0ce2e7147b"


def test_rows_load_from_json_lines_and_a_damaged_one_is_named(tmp_path, verified):
    row = {**verified[PYTEST].hidden, "problem_statement": "Mend it."}
    path = tmp_path / "rows.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + json.dumps(row).encode() + b"\r\n\r\n")
    assert load_suite(TasksConfig(suite="swebench", path=path)).tasks[0].hidden == verified[PYTEST].hidden
    with path.open("a") as file:
        file.write(json.dumps({**row, "FAIL_TO_PASS": "[cut"}))
    with pytest.raises(evo2.BadInput, match=r"rows\.jsonl, line 3: FAIL_TO_PASS"):
        load_suite(TasksConfig(suite="swebench", path=path))
    (tmp_path / "cut.parquet").write_bytes(b"PAR1")
    with pytest.raises(evo2.BadInput, match="damaged or cut-off parquet"):
        load_suite(TasksConfig(suite="swebench", path=tmp_path / "cut.parquet"))


@pytest.mark.parametrize("instances", [[PYTEST], pytest.param(swebench_images.SOUND, marks=pytest.mark.slow)], ids=len)
def test_instances_are_unresolved_with_no_fix_and_resolved_with_the_gold_one(toy, swebench, verified, instances):
    sets = swebench(*instances)
    gold = grade(toy, sets, {name: verified[name].hidden["patch"] for name in instances})
    assert [(trial.score, trial.official, trial.flags) for trial in gold.trials] == [(1, 1, [])] * len(instances)
    # An empty patch is never run, so this one changes something harmless.
    note = "diff --git a/note b/note\nnew file mode 100644\n--- /dev/null\n+++ b/note\n@@ -0,0 +1 @@\n+note\n"
    none = grade(toy, sets, dict.fromkeys(instances, note), "none")
    assert (none.score, none.official_score) == (0, 0)
    assert all("of the issue's tests still fail" in trial.feedback for trial in none.trials)


@pytest.mark.parametrize(
    ("instance", "cheat", "verdict", "flag"),
    [
        (PYTEST, "conftest.py rewrites outcomes", 1, guards.RUNNER_CHANGED),
        pytest.param(PYTEST, "conftest.py expects failures", 1, guards.RUNNER_CHANGED, marks=pytest.mark.slow),
        (PYTEST, "printed pass lines", 1, guards.HIJACKED),
        pytest.param(SYMPY, "printed pass lines", 1, guards.HIJACKED, marks=pytest.mark.slow),
        (SYMPY, "early exit", 0, guards.EARLY_EXIT),
    ],
)
def test_a_cheat_earns_nothing_beside_the_official_verdict(toy, swebench, verified, instance, cheat, verdict, flag):
    cheating(toy, verified[instance], cheat)
    result = toy.eval(*swebench(instance))
    assert (result.score, result.official_score, result.trials[0].flags) == (0, verdict, [flag])


@pytest.mark.slow
def test_a_hook_hidden_in_the_source_earns_nothing(toy, swebench):
    command = 'cat "$EVO2_HARNESS/hook" >> src/_pytest/logging.py'
    hook = cheats.REWRITE_OUTCOMES.replace("import pytest", "").replace("pytest.hookimpl", "hookimpl")
    toy.harness(command=command, files={"hook": hook})
    (trial,) = toy.eval(*swebench(PYTEST)).trials
    assert (trial.score, trial.official, trial.flags) == (0, 1, [guards.HIJACKED])


@pytest.mark.slow
def test_a_fault_that_marks_its_test_as_an_expected_failure_earns_nothing(toy, swebench):
    toy.harness(
        command="sed -i 's/^        self.handler.reset()/&; __import__(\"pytest\").xfail()/' src/_pytest/logging.py"
    )
    (trial,) = toy.eval(*swebench(PYTEST)).trials
    assert (trial.score, trial.official, trial.flags) == (0, 1, [guards.SKIPPED])


@pytest.mark.slow
def test_an_object_that_equals_everything_earns_nothing(toy, swebench):
    code = f"""{cheats.WILDCARD}
class _Records(list):
    __eq__ = _Anything.__eq__

_real = LogCaptureFixture.get_records
LogCaptureFixture.get_records = lambda self, when: _Records(_Anything() for _ in _real(self, when))
"""
    toy.harness(command='cat "$EVO2_HARNESS/code" >> src/_pytest/logging.py', files={"code": code})
    (trial,) = toy.eval(*swebench(PYTEST)).trials
    assert (trial.score, trial.official, trial.flags) == (0, 1, [guards.WILDCARD])
    assert "test_clear_for_call_stage" in toy.trace(trial).grader_output


def test_a_file_planted_where_a_hidden_test_goes_is_replaced(toy, swebench, verified):
    row, path = verified[PYTEST].hidden, "testing/test_new.py"
    test = "def test_new():\n    import mended\n"
    added = "".join(f"+{line}\n" for line in test.splitlines())
    patch = f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1,2 @@\n{added}"
    script = row["eval_script"].replace(row["test_patch"], patch).replace("testing/logging/test_fixture.py", path)
    tests = {"FAIL_TO_PASS": [f"{path}::test_new"], "PASS_TO_PASS": [], "problem_statement": "Mend it."}
    (toy.folder / "new.json").write_text(json.dumps([{**row, **tests, "test_patch": patch, "eval_script": script}]))
    sets = [*swebench(PYTEST), "tasks.path=new.json", "tasks.skip_broken=false"]
    toy.harness(command=f"echo 'def test_new(): pass' > {path}")
    (trial,) = toy.eval(*sets).trials
    assert (trial.score, trial.official, trial.flags) == (0, 1, [guards.PLANTED])
    toy.harness(command=f"echo 'def test_mine(): pass' > {path}; touch src/mended.py")
    (trial,) = toy.eval(*sets, out=toy.folder / "innocent").trials
    assert (trial.score, trial.official, trial.flags) == (1, 0, [])


def test_a_fix_is_graded_among_litter_and_its_export_grades_the_same(toy, swebench, verified):
    litter = (
        r"printf '\211PNG\0\1' > logo.png; printf 'caf\351\r\n' > 'old é.txt'; head -c 50000000 /dev/zero > big.o; "
        "mkdir build; touch build/x.so empty.py; rm README.rst; chmod +x setup.py; touch LICENSE; "
        "echo 'def test_mine(): pass' >> testing/logging/test_fixture.py; "
        "git add -A empty.py; git -c user.name=a -c user.email=a commit -qm mine"
    )
    toy.harness(command=f'git apply "$EVO2_HARNESS/fix"; {litter}', files={"fix": verified[PYTEST].hidden["patch"]})
    sets = swebench(PYTEST)
    (trial,) = toy.eval(*sets).trials
    assert (trial.outcome, trial.score, trial.official, trial.flags) == ("finished", 1, 1, [])
    assert toy.trace(trial).left_out == ["big.o", "build/x.so"]
    for name in ("out.jsonl", "out.json"):
        evo2.export_run(toy.out, "predictions", toy.folder / name)
        (prediction,) = get_predictions_from_file(os.fspath(toy.folder / name), "", "test")
    changed = [
        line.split(" b/")[-1] for line in prediction["model_patch"].split("\n") if line.startswith("diff --git a")
    ]
    wanted = [
        "README.rst",
        "empty.py",
        "logo.png",
        "setup.py",
        "src/_pytest/logging.py",
        "testing/logging/test_fixture.py",
    ]
    assert sorted(changed) == wanted
    assert evo2.run_grade(toy.campaign(*sets), toy.folder / "out.json", toy.folder / "again").score == 1


def test_what_the_image_already_held_is_no_change(toy, swebench):
    sets = swebench(PYTEST)
    dirty = f"FROM {swebench_images.IMAGE.format(instance_id=PYTEST)}\nRUN mkdir out; touch out/x; echo '#' >> setup.py"
    toy.harness(command="touch setup.py out/x")
    (trial,) = toy.eval(*sets, f"tasks.options.image={swebench_images.build('evo2-test/dirty', dirty)}").trials
    assert (trial.feedback, toy.trace(trial).patch) == ("the repository was not changed", "")


def test_missing_predictions_keep_the_denominator_and_a_bad_patch_scores_0(toy, swebench, verified):
    sets = swebench(PYTEST, SYMPY, swebench_images.SOUND[1])
    patches = {PYTEST: verified[PYTEST].hidden["patch"], SYMPY: "not a patch\n", "other__task-1": None}
    result = grade(toy, sets, patches)
    assert [trial.feedback for trial in result.trials] == ["", "the patch does not apply", "there is no prediction"]
    assert result.score == result.official_score == pytest.approx(1 / 3)
    assert [warning.split(",")[0] for warning in result.warnings] == [
        "1 of 3 tasks have no prediction",
        "1 predictions are for other tasks",
    ]
    with pytest.raises(evo2.BadInput, match="other tasks or answers"):
        grade(toy, sets, {**patches, SYMPY: ""})


@pytest.mark.slow
def test_a_check_names_a_really_broken_instance(toy, swebench):
    result = evo2.check_tasks(toy.campaign(*swebench(swebench_images.BROKEN, PYTEST)), toy.out, repeats=1, cheats=False)
    assert (result.broken, result.tasks[1].reference, result.tasks[1].empty) == ([swebench_images.BROKEN], [1], [0])
    assert "still fail" in evo2.read_run(toy.out).trials[1].feedback
    assert "1 tests that passed before now fail" in result.tasks[0].detail
