"""Outcome tables, and the sensitivity-aware split."""

import csv
import json
import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import evo2
from evo2.config.tasks import SplitSizes
from evo2.evaluate.outcome_table import OutcomeTable, read_outcomes, sensitivity
from evo2.study.diverse_harnesses import medoids
from evo2.study.sensitive import RatedTask, stratified_split
from support import skill_levels

TABLE = "system,a,b\nx,1,0.5\ny,,0\n"
SAVED = {
    "Excel": "\ufeffsystem,a,b\r\nx,TRUE,0.5\r\n\r\ny,N/A,FALSE\r\n,,\r\n".encode(),
    "semicolons": b"system;a;b;\nx;1;0,5;\ny;;0;\n",
    "tabs, UTF-16": "system\ta\tb\nx\t1\t0.5\ny\t\t0".encode("utf-16"),
    "spaces and quotes": b'\nsystem, "a", b\n"x", 1 , 0.5\ny, nan, 0\n',
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    assert read_outcomes(tmp_path / "t.csv").as_csv() == TABLE


BROKEN = {
    "": "holds no outcomes",
    "system,a\n": "holds no outcomes",
    "system,a,a\nx,1,0": "'a' has 2 columns",
    "system,a,b\n\nx,1": "line 3 has 1 scores for 2 tasks",
    "system,a\nx,75": "line 2: a has '75'",
    "system,a\nx,inf": "give a score from 0 to 1",
}


@pytest.mark.parametrize(("content", "cause"), BROKEN.items())
def test_a_broken_table_names_its_fault(tmp_path, content, cause):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(evo2.BadInput, match=cause):
        read_outcomes(tmp_path / "t.csv")


@given(st.lists(st.text("=+-@'\",a/é", min_size=1, max_size=5), min_size=1, max_size=4, unique=True))
def test_names_survive_a_table_and_are_no_formulas(tmp_path_factory, names):
    text = OutcomeTable(names, names, np.eye(len(names))).as_csv()
    (path := tmp_path_factory.mktemp("table") / "t.csv").write_text(text, encoding="utf-8")
    assert (read_outcomes(path).systems, read_outcomes(path).tasks) == (names, names)
    assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(text.splitlines()) for cell in row)


@given(st.integers(0, 10_000))
def test_sensitivity_is_the_correlation_with_the_other_tasks(seed):
    scores = np.random.default_rng(seed).random((6, 5))
    scores[0, 1], scores[:, 4] = np.nan, 1
    for task, found in enumerate(sensitivity(scores)[:4]):
        rows = scores[~np.isnan(scores[:, task])]
        assert found == pytest.approx(stats.pearsonr(rows[:, task], np.nanmean(np.delete(rows, task, 1), axis=1))[0])
    assert sensitivity(scores)[4] == 0


def test_each_stratum_gives_its_most_sensitive_tasks_to_every_side():
    rated = [
        RatedTask(f"{level}.{rank}", 1 - rank / 10 - level / 100, level / 5) for level in range(5) for rank in range(8)
    ]
    groups = {each.task: each.task for each in rated}
    sides = stratified_split(rated, groups, SplitSizes(search=5, select=5, test=10), random.Random(0))
    assert sorted(task for tasks in sides.values() for task in tasks) == [
        f"{a}.{b}" for a in range(5) for b in range(4)
    ]
    assert sorted(task[0] for task in sides["search"]) == list("01234")
    assert sides != stratified_split(rated, groups, SplitSizes(search=5, select=5, test=10), random.Random(1))


@given(st.integers(0, 10_000), st.integers(1, 4))
def test_related_tasks_stay_on_one_side(seed, size):
    rng = random.Random(seed)
    rated = [RatedTask(str(number), rng.random(), rng.random()) for number in range(40)]
    groups = {each.task: str(int(each.task) // size) for each in rated}
    sides = stratified_split(rated, groups, None, rng)
    held = [{groups[task] for task in tasks} for tasks in sides.values()]
    assert sum(map(len, held)) == len(set().union(*held))
    assert all(sides.values())


def test_medoids_cover_the_clusters():
    points = np.array([0, 1, 2, 50, 51, 52, 100, 101, 102])
    assert medoids(np.abs(points - points[:, None]).astype(float), 3) == [1, 4, 7]


def test_the_command_splits_by_a_table_and_a_search_uses_the_split(toy):
    toy.tasks(9)
    rows = [["", *(f"starter/add_{n}" for n in range(8)), "other"]]
    rows += [
        [f"s{k}", *(str(int(n < k)) for n in range(5)), "1", str(int(k < 2)), "1" if k else "", "0"] for k in range(6)
    ]
    (toy.folder / "t.csv").write_text("\n".join(map(",".join, rows)))
    words = [
        "tasks",
        "split",
        "campaign.yaml",
        "--outcomes",
        "t.csv",
        "--sensitive-test",
        "--set=tasks.split={search: 2, test: 2}",
        "--json",
    ]
    done = subprocess.run([sys.executable, "-m", "evo2", *words], cwd=toy.folder, capture_output=True, check=True)
    made = json.loads(done.stdout)
    assert sorted(made["sensitivity"]) == [f"starter/add_{n}" for n in range(5)]
    assert sorted(made["left_out"].values()) == [1, 1, 2]
    assert len(made["warnings"]) == 2
    result = toy.search("tasks.split_file=split.json")
    assert {trial.task for trial in toy.trials(result.nodes[0])} == {*made["sides"]["search"], *made["sides"]["test"]}
    assert any("picked because harnesses differ" in warning for warning in result.warnings)
    with pytest.raises(evo2.BadInput, match="exists already"):
        evo2.split_tasks(toy.campaign(), toy.folder / "split.json", outcomes=toy.folder / "t.csv")


@pytest.mark.parametrize(
    ("content", "cause"),
    [("s,x,y\na,1,0", "no column of t.csv is a task"), ("s,starter/add_0\na,1\nb,1\nc,1", "1 have the same outcome")],
)
def test_a_table_that_tells_nothing_is_refused(toy, content, cause):
    (toy.folder / "t.csv").write_text(content)
    with pytest.raises(evo2.BadInput, match=cause):
        evo2.split_tasks(toy.campaign(), toy.folder / "s.json", outcomes=toy.folder / "t.csv", sensitive_test=True)


def test_a_table_has_no_say_in_the_test_side_by_default(toy):
    toy.tasks(12)
    rows = [["", *(f"starter/add_{n}" for n in range(12))]]
    rows += [[f"s{k}", *(str(int(n < k)) for n in range(12))] for k in range(13)]
    (toy.folder / "t.csv").write_text("\n".join(map(",".join, rows)))
    campaign = toy.campaign("tasks.split={search: 2, test: 4}")
    made = evo2.split_tasks(campaign, toy.folder / "split.json", outcomes=toy.folder / "t.csv")
    assert len(made.sides["test"]) == 4
    assert made.sensitivity.keys().isdisjoint(made.sides["test"])


def test_harnesses_evolved_on_other_tasks_find_the_sensitive_ones(toy):
    split = skill_levels.set_up(toy, 0, search=[0], test=[5])
    toy.server.script = skill_levels.script([skill_levels.edit(skill) for skill in (2, 3, 4, 5)])
    toy.search(split, "search.iterations=4")
    to, out = toy.folder / "new.json", toy.folder / "panel"
    campaign = toy.campaign("tasks.split={search: 1, test: 1}")
    made = evo2.split_tasks(campaign, to, runs=[toy.out], out=out)
    table = read_outcomes(out / "outcomes.csv")
    assert [name.split("/")[1] for name in table.systems] == ["1a", "2a", "3a", "4a"]
    # These harnesses share the seed's luck, so they have not run the test task.
    assert sorted(table.tasks + made.sides["test"]) == [f"starter/add_{n}" for n in range(1, 6)]
    assert {*made.sides["search"]} <= {f"starter/add_{n}" for n in range(2, 5)} - {*made.sides["test"]}
    assert (len(made.sides["search"]), json.loads(to.read_text())["sensitive"]) == (1, False)


SPLIT_FILES = {
    '{"search": ["starter/add_9"]}': "has no task 'starter/add_9'",
    '{"search": ["starter/add_1"], "test": ["starter/add_1"]}': "keep them on one",
    '{"serch": []}': "did you mean 'search'",
    "[]": "must hold an object",
}


@pytest.mark.parametrize(("content", "cause"), SPLIT_FILES.items())
def test_a_bad_split_file_is_refused(toy, content, cause):
    (toy.folder / "split.json").write_text(content)
    with pytest.raises(evo2.BadInput, match=cause):
        toy.search("tasks.split_file=split.json")
