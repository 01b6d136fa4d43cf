"""Stopping, by any means, and going on."""

import itertools
import json
import sqlite3
import threading

import pytest
from fault_suite.drill import SCRIPT, shape
from standin import error
from world import block, by_role, chatty, solution, task_number

import evo2

SETS = ["tasks.split={search: 2, select: 1, test: 2}", "search.recoveries=0", "sandbox.workers=1"]


@pytest.mark.slow
def test_more_iterations_later_equal_one_longer_run(world):
    world.tasks(5)
    world.server.script = SCRIPT
    straight = world.search(*SETS, "search.iterations=4", out=world.folder / "straight")
    world.search(*SETS, "search.iterations=2")
    assert shape(world.search(*SETS, "search.iterations=4"))[:2] == shape(straight)[:2]


def test_only_unscored_trials_run_again_and_none_is_a_zero(world):
    world.tasks(10)
    world.server.script = lambda request: (
        error(504, "late", retry_after=0) if task_number(request) < 3 else solution(request)
    )
    process = world.start("eval")
    out, err = process.communicate()
    paused = json.loads(out)
    assert (process.returncode, paused["score"], paused["stopped"], len(err.splitlines())) == (3, None, "outage", 1)
    assert [(t["outcome"], t["score"]) for t in paused["trials"]] == [("unscored", None)] * 3 + [("finished", 1)] * 7
    world.server.requests.clear()
    world.server.script = solution
    assert world.eval().score == 1
    assert sorted(map(task_number, world.server.requests)) == [0, 1, 2]


def test_an_outage_during_a_childs_trials_gives_it_no_rank_until_they_are_redone(world):
    reword = block('task["instruction"]', 'task["instruction"] + " please"')
    down = by_role(
        lambda request: error(429, "slow", retry_after=0) if "please" in request.prompt else chatty(request), reword
    )
    world.server.script = down
    with pytest.raises(evo2.Outage):
        world.search()
    assert [node.score for node in evo2.read_run(world.out).nodes] == [0, None]
    world.server.script = by_role(solution, reword)
    assert world.search().best == "1a"
    assert len(world.server.asked("proposer")) == 1


def test_a_full_disk_pauses_and_records_no_zero(world, monkeypatch):
    world.server.script, writes = solution, itertools.count()
    real = evo2.store.run.write_whole

    def filling(path, data):
        if next(writes) >= 2:
            raise OSError(28, "No space left on device")
        real(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(evo2.store.run, "write_whole", filling)
        with pytest.raises(evo2.Outage, match="No space left"):
            world.eval()
    assert [trial.score for trial in evo2.read_run(world.out).trials] == [1, 1]
    assert (world.eval().score, len(world.server.requests)) == (1, 4)


@pytest.mark.parametrize("change", ["executor.model=other", "seed=1", "sandbox.timeout_s=9", "harness=library:raw"])
def test_a_change_that_would_mix_scores_is_refused(world, change):
    world.eval()
    with pytest.raises(evo2.BadInput, match=f"another {change.partition('=')[0]}"):
        world.eval(change)
    assert len(world.eval("sandbox.workers=3", "budget.hours=1").trials) == 4


def test_a_start_that_paid_nothing_does_not_bind_the_folder(world):
    world.server.script = lambda request: (
        solution(request) if request.body["model"] == "standin" else error(404, "no model")
    )
    with pytest.raises(evo2.BadInput, match=r"executor\.model"):
        world.eval("executor.model=typo")
    assert world.eval().score == 1


def test_a_live_run_can_be_read_but_not_written(world):
    asked, release = threading.Event(), threading.Event()
    world.server.script = lambda request: asked.set() or (release.wait(60) and solution(request))
    process = world.start("eval")
    assert asked.wait(60)
    assert evo2.read_run(world.out).stopped is None
    with pytest.raises(evo2.BadInput, match="another campaign is writing"):
        world.eval()
    release.set()
    assert json.loads(process.communicate()[0])["score"] == 1


def test_a_newer_or_damaged_database_is_refused(world):
    world.eval()
    connection = sqlite3.connect(world.out / "run.db")
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    with pytest.raises(evo2.BadInput, match="format 99"):
        world.eval()
    (world.out / "run.db").write_bytes(b"not a database" * 100)
    with pytest.raises(evo2.BadInput, match="damaged"):
        evo2.read_run(world.out)
