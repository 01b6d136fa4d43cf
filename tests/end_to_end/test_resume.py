"""Stopping, by any means, and going on."""

import itertools
import json
import sqlite3
import threading

import pytest

import evo2
from support.campaign import block, by_role, chatty, solution, task_number
from support.fake_openai import error
from support.fault_drill import SCRIPT, shape

SETS = ["tasks.split={search: 2, select: 1, test: 2}", "search.recoveries=0", "sandbox.workers=1"]


def test_more_iterations_later_equal_one_longer_run(toy):
    toy.tasks(5)
    toy.server.script = SCRIPT
    straight = toy.search(*SETS, "search.iterations=4", out=toy.folder / "straight")
    toy.search(*SETS, "search.iterations=2")
    assert shape(toy.search(*SETS, "search.iterations=4"))[:2] == shape(straight)[:2]


def test_only_unscored_trials_run_again_and_none_is_a_zero(toy):
    toy.tasks(10)
    toy.server.script = lambda request: (
        error(504, "late", retry_after=0) if task_number(request) < 3 else solution(request)
    )
    process = toy.start("eval")
    out, err = process.communicate()
    paused = json.loads(out)
    assert (process.returncode, paused["score"], paused["stopped"], len(err.splitlines())) == (3, None, "outage", 1)
    assert [(t["outcome"], t["score"]) for t in paused["trials"]] == [("unscored", None)] * 3 + [("finished", 1)] * 7
    toy.server.requests.clear()
    toy.server.script = solution
    assert toy.eval().score == 1
    assert sorted(map(task_number, toy.server.requests)) == [0, 1, 2]


def test_an_outage_during_a_childs_trials_gives_it_no_rank_until_they_are_redone(toy):
    reword = block('task["instruction"]', 'task["instruction"] + " please"')
    down = by_role(
        lambda request: error(429, "slow", retry_after=0) if "please" in request.prompt else chatty(request), reword
    )
    toy.server.script = down
    with pytest.raises(evo2.Outage):
        toy.search()
    assert [node.score for node in evo2.read_run(toy.out).nodes] == [0, None]
    toy.server.script = by_role(solution, reword)
    assert toy.search().best == "1a"
    assert len(toy.server.asked("proposer")) == 1


def test_a_full_disk_pauses_and_records_no_zero(toy, monkeypatch):
    toy.server.script, writes = solution, itertools.count()
    real = evo2.store.run.write_atomically

    def filling(path, data):
        if next(writes) >= 2:
            raise OSError(28, "No space left on device")
        real(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(evo2.store.run, "write_atomically", filling)
        with pytest.raises(evo2.Outage, match="No space left"):
            toy.eval()
    assert [trial.score for trial in evo2.read_run(toy.out).trials] == [1, 1]
    assert (toy.eval().score, len(toy.server.requests)) == (1, 4)


@pytest.mark.parametrize("change", ["executor.model=other", "seed=1", "sandbox.timeout_s=9", "harness=library:raw"])
def test_a_change_that_would_mix_scores_is_refused(toy, change):
    toy.eval()
    with pytest.raises(evo2.BadInput, match=f"another {change.partition('=')[0]}"):
        toy.eval(change)
    assert len(toy.eval("sandbox.workers=3", "budget.hours=1").trials) == 4


def test_a_start_that_paid_nothing_does_not_bind_the_folder(toy):
    toy.server.script = lambda request: (
        solution(request) if request.body["model"] == "standin" else error(404, "no model")
    )
    with pytest.raises(evo2.BadInput, match=r"executor\.model"):
        toy.eval("executor.model=typo")
    assert toy.eval().score == 1


def test_a_live_run_can_be_read_but_not_written(toy):
    asked, release = threading.Event(), threading.Event()
    toy.server.script = lambda request: asked.set() or (release.wait(60) and solution(request))
    process = toy.start("eval")
    assert asked.wait(60)
    assert evo2.read_run(toy.out).stopped is None
    with pytest.raises(evo2.BadInput, match="another campaign is writing"):
        toy.eval()
    release.set()
    assert json.loads(process.communicate()[0])["score"] == 1


def test_a_newer_or_damaged_database_is_refused(toy):
    toy.eval()
    connection = sqlite3.connect(toy.out / "run.db")
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    with pytest.raises(evo2.BadInput, match="format 99"):
        toy.eval()
    (toy.out / "run.db").write_bytes(b"not a database" * 100)
    with pytest.raises(evo2.BadInput, match="damaged"):
        evo2.read_run(toy.out)
