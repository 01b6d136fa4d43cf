"""The data sets modelled on SWE-bench. Their rows here are model-written, or one Verified row recast in each shape."""

import csv
import json
import tarfile
from unittest.mock import Mock

import pytest

import evo2
from evo2.config.tasks import TasksConfig
from evo2.core.files import File, write_files
from evo2.core.paths import data_dir
from evo2.evaluate.predictions import read_predictions
from evo2.suites import load_suite
from evo2.suites.split import split_tasks
from support import swebench_images

pytest.importorskip("swebench", reason="pip install 'evo2-harness[swebench]'")

import pyarrow
import pyarrow.parquet

from evo2.suites.swebench.official import END, START

INSTANCE, TESTS = swebench_images.SOUND[0], "testing/logging/test_fixture.py"
PATCH = "diff --git a/a.py b/a.py\n--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-old\n+new\n"
SOURCE = {
    "instance_id": "getmoto__moto-7",
    "repo": "getmoto/moto",
    "version": "5.0",
    "base_commit": "HEAD",
    "problem_statement": "Fix it.",
    "patch": PATCH,
    "test_patch": PATCH.replace("a.py", "t.py"),
    "FAIL_TO_PASS": ["t.py::new"],
    "PASS_TO_PASS": '["t.py::old"]',
}
REBENCH = {"install_config": {"test_cmd": "pytest -rA", "log_parser": "parse_log_pytest"}, "docker_image": "a/b"}
SPACED = REBENCH | {
    "install_config": {"test_cmd": "pytest -rA", "log_parser": "parse_log_pytest_v2"},
    "FAIL_TO_PASS": ["t.py::new[a"],
}
SMITH = {
    "instance_id": "getmoto__moto.694ce1f4.pr_7",
    "repo": "swesmith/getmoto__moto.694ce1f4",
    "image_name": "a/b",
    **{key: SOURCE[key] for key in ("problem_statement", "patch", "FAIL_TO_PASS", "PASS_TO_PASS")},
}
PRO = {
    "instance_id": "instance_a__b-1-vnan",
    "repo": "a/b",
    "base_commit": "HEAD",
    "problem_statement": "Fix it.",
    "requirements": "- Be right.",
    "fail_to_pass": "['t.py::new']",
    "pass_to_pass": '["t.py::old"]',
    "before_repo_set_cmd": f"exit 1\ngit checkout later -- {TESTS}",
    "selected_test_files_to_run": f'["{TESTS}"]',
}
PARSER = """import json, re, sys
found = re.findall(r"(?m)^(PASSED|FAILED) (\\S+)", open(sys.argv[1]).read())
json.dump({"tests": [{"name": name, "status": status} for status, name in found]}, open(sys.argv[3], "w"))
"""


def write_rows(folder, *rows, name="rows.jsonl"):
    (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / name


def write_scripts(folder):
    texts = {
        "run_scripts/{}/run_script.sh": 'pytest $REPORT "$1"',
        "run_scripts/{}/parser.py": PARSER,
        "dockerfiles/base_dockerfile/{}/Dockerfile": "FROM a\nENV PYTHONPATH=/app/src:/opt/needs\n",
        "dockerfiles/instance_dockerfile/{}/Dockerfile": 'FROM b\n  ENV REPORT="-rA"\n',
    }
    write_files({path.format(PRO["instance_id"]): File(text.encode()) for path, text in texts.items()}, folder / "pro")
    return folder / "pro"


def load(folder, *rows, **keys):
    return load_suite(TasksConfig(suite="swebench", path=write_rows(folder, *rows), **keys))


@pytest.fixture
def real(data, swebench):
    """A Verified row whose image is there."""
    swebench(INSTANCE)
    rows = pyarrow.parquet.read_table(data / "swebench_verified/test_legacy_13col.parquet").to_pylist()
    return next(row for row in rows if row["instance_id"] == INSTANCE) | {"base_commit": "HEAD"}


def fixed_image(folder, row):
    """Build an image whose /testbed has the fix and its tests, and whose /app has them on a later branch."""
    write_files({"fix": File((row["patch"] + row["test_patch"]).encode())}, folder / "image")
    dockerfile = f"""FROM {swebench_images.IMAGE.format(instance_id=INSTANCE)}
COPY fix /tmp/fix
RUN git apply /tmp/fix && rm /tmp/fix && git -c user.name=a -c user.email=a commit -qam fix && cp -a /testbed /app \\
    && git -C /app branch later && git -C /app reset -q --hard HEAD~1
"""
    return swebench_images.build("evo2-test/fixed", dockerfile, str(folder / "image"))


def attempt(toy, row, image, command, fix, *sets):
    write_rows(toy.folder, row)
    toy.harness(command=f'{command}; git apply "$EVO2_HARNESS/fix"', files={"fix": fix})
    tasks = f"tasks={{suite: swebench, path: rows.jsonl, skip_broken: false, options: {{image: '{image}'}}}}"
    (trial,) = toy.eval(tasks, "sandbox.backend=docker", *sets).trials
    assert (trial.score, trial.official, trial.flags) == (1, 1, []), toy.trace(trial).grader_output
    return toy.trace(trial)


@pytest.mark.parametrize("shape", [{"repo": "iterative/dvc"}, pytest.param(REBENCH, marks=pytest.mark.slow)])
def test_a_fix_resolves_a_swe_gym_or_swe_rebench_row_even_where_the_agent_has_little_memory(toy, real, shape):
    image = swebench_images.IMAGE.format(instance_id=INSTANCE)
    hungry = "diff --git a/src/_pytest/big.py b/src/_pytest/big.py\nnew file mode 100644\n--- /dev/null\n"
    hungry += "+++ b/src/_pytest/big.py\n@@ -0,0 +1 @@\n+BIG = b'x' * (200 << 20)\n"
    use = "echo 'import _pytest.big' >> src/_pytest/main.py"
    attempt(toy, real | shape, image, use, real["patch"] + hungry, "sandbox.memory_mb=128")


@pytest.mark.slow
def test_results_are_found_at_the_end_of_a_log_that_is_too_long_to_read(toy, real):
    config = REBENCH["install_config"] | {"install": "head -c 60000000 /dev/zero"}
    image = swebench_images.IMAGE.format(instance_id=INSTANCE)
    attempt(toy, real | REBENCH | {"install_config": config}, image, "true", real["patch"])


def test_a_swe_smith_agent_gets_the_bug_and_neither_its_tests_nor_the_history(toy, real):
    image = fixed_image(toy.folder, real)
    bug = swebench_images.docker("run", "--rm", "--network=none", image, "git", "diff", "HEAD", "HEAD~1", "src").stdout
    row = SMITH | {"patch": bug} | {key: real[key] for key in ("FAIL_TO_PASS", "PASS_TO_PASS")}
    look = f"git log --all --format=%s; git status -s; ls {TESTS} /tmp/patch.diff 2>&-; git fsck --unreachable 2>&-"
    trace = attempt(toy, row, image, look, real["patch"])
    assert trace.output == "Start\n"
    assert [line for line in trace.patch.split("\n") if line.startswith("+++")] == ["+++ b/src/_pytest/logging.py"]


@pytest.mark.slow
def test_pro_takes_its_tests_from_a_history_that_neither_the_agent_nor_its_code_sees(toy, real):
    row = PRO | {"fail_to_pass": real["FAIL_TO_PASS"], "pass_to_pass": real["PASS_TO_PASS"]}
    check = "import os; assert os.system('git rev-parse -q --verify later')"
    look = f'pwd; git branch --list later; echo "{check}" >> src/_pytest/main.py; printf "\\0" > a.bin'
    scripts = f"tasks.scripts={write_scripts(toy.folder)}"
    assert attempt(toy, row, fixed_image(toy.folder, real), look, real["patch"], scripts).output == "/app\n"


@pytest.mark.parametrize(
    ("row", "log", "resolved"),
    [
        (SOURCE, "Applied patch t.py\nPASSED t.py::new\nSKIPPED t.py::old", True),
        (SOURCE, "Applied patch t.py\nPASSED t.py::new", False),
        (SOURCE, "PASSED t.py::new\nPASSED t.py::old", False),
        (SOURCE | {"repo": "pydantic/pydantic"}, "Applied patch\nt.py::new \x1b[32mPASSED\nt.py::old XFAIL", True),
        (SOURCE | REBENCH, f"{START}\nPASSED t.py::new\nPASSED t.py::old\n{END}\n>>>>> Test Exit Code: 1", True),
        (SOURCE | REBENCH, f"PASSED t.py::new\n{START}\nPASSED t.py::old\n{END}", False),
        (SOURCE | SPACED, f"{START}\n\x1b[32mPASSED\x1b[0m t.py::new[a b]\nt.py::old PASSED\n{END}", True),
        (SOURCE | SPACED, f"{START}\nFAILED t.py::new[a b] - wrong\nt.py::old PASSED\n{END}", False),
        (SMITH, f"{START}\nt.py::new PASSED [ 50%]\nt.py::old XFAIL\n{END}", True),
        (SMITH, f"{START}\nt.py::new FAILED [ 50%]\nt.py::old PASSED\n{END}", False),
        (PRO, [("t.py::new", "PASSED"), ("t.py::new", "FAILED"), ("t.py::old", "PASSED")], True),
        (PRO, [("t.py::new", "PASSED"), ("t.py::old", "SKIPPED")], False),
    ],
)
def test_each_publisher_reads_a_log_by_its_own_rule(tmp_path, row, log, resolved):
    suite = load(tmp_path, row, scripts=write_scripts(tmp_path))
    if row is PRO:
        log = "\n>>>>> Parsed Results\n" + json.dumps({"tests": [{"name": n, "status": s} for n, s in log]})
    assert suite.rules.report(suite.tasks[0].hidden, log).resolved == resolved


def test_pros_scripts_load_from_an_archive_too_and_a_missing_one_is_named(tmp_path):
    with tarfile.open(tmp_path / "pro.tar.gz", "w:gz") as archive:
        archive.add(write_scripts(tmp_path), "SWE-bench_Pro-os-main")
    (one,), (other,) = (load(tmp_path, PRO, scripts=tmp_path / name).tasks for name in ("pro", "pro.tar.gz"))
    assert (one.fingerprint, one.image) == (other.fingerprint, "jefzda/sweap-images:a.b-a__b-1")
    assert "Fix it.\n\nRequirements:\n- Be right." in one.instruction
    with pytest.raises(evo2.BadInput, match=r"line 1: .* has no run_scripts/other/run_script\.sh"):
        load(tmp_path, PRO | {"instance_id": "other"}, scripts=tmp_path / "pro")


def test_a_folder_of_shards_loads_without_the_rows_that_cannot_be_run(tmp_path):
    for number, issue in enumerate(["Fix it.", "", "Fix that."]):
        row = SMITH | {"instance_id": f"getmoto__moto.694ce1f4.bug_{number}", "problem_statement": issue}
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / f"train-{number}.parquet")
    suite = load_suite(TasksConfig(suite="swe-smith", path=tmp_path))
    assert [(task.id[-5:], task.reference) for task in suite.tasks] == [("bug_0", "old"), ("bug_2", "old")]
    assert suite.tasks[0].group == suite.tasks[1].group
    assert suite.protocol.startswith("swe-smith:") and "1 rows with no issue or no image left out" in suite.protocol


@pytest.mark.parametrize("repo", ["python__mypy.e93f06ce", "jquery__jquery.c28c26ae", "a__new.01234567"])
def test_a_repository_that_swesmith_cannot_grade_is_named_and_does_not_stop_the_others(tmp_path, repo):
    row = SMITH | {"instance_id": f"{repo}.pr_1", "repo": f"swesmith/{repo}"}
    suite = load(tmp_path, SMITH, row)
    assert [task.id for task in suite.tasks] == [SMITH["instance_id"]]
    assert suite.protocol.endswith(f"{repo}) left out")
    with pytest.raises(evo2.BadInput, match=r"pr_1 cannot be run, as it is a row with .*swesmith"):
        load(tmp_path, SMITH, row, ids=[row["instance_id"]])


def test_a_swe_smith_agent_keeps_a_module_whose_doctest_fails(tmp_path):
    suite = load(tmp_path, SMITH | {"FAIL_TO_PASS": ["moto/core.py::moto.core.f", "tests/b.py::new"]})
    sandbox = Mock(**{"run.return_value.exit_code": 0, "read.return_value": b""})
    suite.rules.prepare(sandbox, suite.tasks[0], for_agent=True)
    assert "git ls-files -z -- tests/b.py >" in sandbox.run.call_args_list[0].args[0]


def test_swe_rebench_does_not_run_a_test_file_that_the_fix_deletes(tmp_path):
    deletion = "diff --git a/u.py b/u.py\ndeleted file mode 100644\n--- a/u.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-old\n"
    (task,) = load(tmp_path, SOURCE | REBENCH | {"test_patch": deletion + SOURCE["test_patch"]}).tasks
    assert "\npytest -rA t.py\n" in task.hidden["eval_script"]


def test_pros_gold_patch_loses_its_binary_parts_as_a_prediction_does(tmp_path):
    binary = "diff --git a/a.png b/a.png\nindex 1234567..89abcde 100644\nBinary files a/a.png and b/a.png differ\n"
    (task,) = load(tmp_path, PRO | {"patch": binary + PATCH}, scripts=write_scripts(tmp_path)).tasks
    assert [file.text for file in task.solution.files.values()] == [PATCH]


def test_a_folder_from_the_hub_gives_one_split(tmp_path):
    (tmp_path / "data").mkdir()
    for split in ("dev", "test"):
        table = pyarrow.Table.from_pylist([SOURCE | {"instance_id": split}])
        pyarrow.parquet.write_table(table, tmp_path / f"data/{split}-00000-of-00001.parquet")

    def ids(suite, path, **options):
        return [task.id for task in load_suite(TasksConfig(suite=suite, path=path, options=options)).tasks]

    assert ids("swebench-lite", tmp_path / "data") == ids("swebench-lite", tmp_path) == ["test"]
    assert ids("swebench-lite", tmp_path, dataset_split="dev") == ["dev"]
    with pytest.raises(evo2.BadInput, match=r"no split 'train'; set tasks\.options\.dataset_split to one of dev, test"):
        ids("swe-gym", tmp_path)


@pytest.mark.parametrize("row", [PRO, SOURCE | {"version": "5.10", "FAIL_TO_PASS": '["t.py::new"]'}])
def test_a_csv_export_gives_the_same_task(tmp_path, row):
    row, path, scripts = row | {"patch": PATCH + '+"é",\r\n' * 200_000}, tmp_path / "rows.csv", write_scripts(tmp_path)
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([row, row.values()])
    config = TasksConfig(suite="swebench-pro", path=path, scripts=scripts)
    assert load_suite(config).tasks[0].fingerprint == load(tmp_path, row, scripts=scripts).tasks[0].fingerprint
    for cut in (path.read_bytes()[:200], b""):
        path.write_bytes(cut)
        with pytest.raises(evo2.BadInput, match="not a whole CSV file"):
            load_suite(config)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"org": "a", "fix_patch": ""}], "Its columns are: org, fix_patch. Evo2 reads SWE-bench.*SWE-smith.*Pro"),
        ([SOURCE | {"repo": "a/b"}], "publishes a test command for a/b"),
        ([SOURCE, SMITH], "line 2 is a swe-smith row among swe-gym rows"),
        ([{"install_config": {}, "language": "c"}], "SWE-rebench V2"),
        ([SOURCE | REBENCH | {"docker_image": None}], "only rows with no issue or no image"),
        ([SMITH | {"repo": "swesmith/new"}], r"no swesmith profile \(swesmith/new"),
        ([PRO | {"fail_to_pass": "[__import__('os')]"}], "line 1: fail_to_pass"),
    ],
)
def test_a_row_that_cannot_be_graded_is_refused_by_name(tmp_path, rows, cause):
    with pytest.raises(evo2.BadInput, match=cause):
        load(tmp_path, *rows, scripts=tmp_path)


@pytest.mark.parametrize("twin", [SMITH, SOURCE | REBENCH, SOURCE | REBENCH | {"instance_id": "renamed"}])
def test_an_instance_is_never_both_searched_on_and_tested_on(tmp_path, twin):
    other = twin | {"instance_id": "getmoto__moto.694ce1f4.pr_8", "patch": PATCH.replace("new", "newer")}
    test_on = {"suite": "swe-gym", "path": write_rows(tmp_path, SOURCE, name="gym.jsonl")}
    with pytest.raises(evo2.BadInput, match=r"1 tasks are also in tasks\.test_on.*getmoto__moto-7.*skip_shared"):
        load(tmp_path, twin, other, test_on=test_on)
    suite = load(tmp_path, twin, other, test_on=test_on, skip_shared=True)
    assert [(task.id[-4:], task.held_out) for task in suite.tasks] == [("pr_8", False), ("to-7", True)]


def test_dgms_60_tasks_are_the_presets_test_side_as_the_manual_says(tmp_path, data):
    lists = [(data / f"dgm_subsets/swebench_{size}.json").read_text() for size in ("small", "medium")]
    (tmp_path / "dgm.json").write_text("".join(lists))
    rows = data / "swebench_verified/test.parquet"
    test_on = f"tasks.test_on={{suite: swebench-verified, ids: {tmp_path}/dgm.json, path: {rows}}}"
    preset = data_dir("configs") / "paper-swe60-haiku.yaml"
    config = evo2.load_campaign(preset, [f"tasks.path={rows}", test_on, "tasks.skip_shared=true"]).tasks
    sides = split_tasks(load_suite(config).tasks, config, 0).ids()
    assert set(sides["test"]) == {name for text in lists for name in json.loads(text)}
    assert len({*sides["search"], *sides["select"], *sides["test"]}) == 100


@pytest.mark.parametrize(
    ("prediction", "patch"),
    [
        ({"test_result": {"git_patch": PATCH}, "instance": SOURCE, "history": [], "error": None}, PATCH),
        ({"test_result": {}, "error": "the agent is stuck"}, ""),
        ({"git_patch": PATCH, "test_result": {}}, PATCH),
        ({"patch": PATCH, "prefix": "mine"}, PATCH),
        (SOURCE | {"model_patch": "mine"}, "mine"),
    ],
)
def test_predictions_load_as_openhands_and_pro_write_them(tmp_path, prediction, patch):
    path = write_rows(tmp_path, prediction | {"instance_id": "a"})
    assert read_predictions(path, {}, takes_patches=True) == {"a": patch}


def test_a_data_sets_own_patch_is_nobodys_prediction(tmp_path):
    with pytest.raises(evo2.BadInput, match="`model_patch` is missing"):
        read_predictions(write_rows(tmp_path, SOURCE), {}, takes_patches=True)
