"""Stopping, by any means, and going on."""

import itertools
import json
import random
import sqlite3
import threading
import time

import pytest
from standin import error
from world import KEEP, block, by_role, chatty, solution, task_number

import evo2
from evo2.core.text import digest
from evo2.store.run import Run

SETS = [
    "tasks.split={search: 2, select: 1, test: 2}",
    "search.iterations=6",
    "search.recoveries=0",
    "sandbox.workers=1",
]


def proposer(request):
    """Its reply depends on the prompt alone, so a resumed run that built another prompt would grow another tree."""
    mark = digest(request.prompt)[:6]
    if int(mark, 16) % 4 == 0:
        return "No edit."
    if "code = reply\n" in request.prompt:
        return block("code = reply", f'code = reply.split("```")[1][6:]  # {mark}')
    return block('task["instruction"]', f'task["instruction"] + " {mark}"')


def reflector(request):
    return KEEP if int(digest(request.prompt), 16) % 2 else '{"action": "revise", "directive": "Go on."}'


def shape(result):
    return [(node.id, node.parent, node.commit, node.score) for node in result.nodes], result.iterations, result.verdict


def stored(folder):
    with Run(folder) as run:
        trials = {tuple(row[:3]): row[3] for row in run.db.rows("SELECT * FROM trials")}
        return trials, run.usage().executor_calls + run.usage().evolver_calls


def test_sigkill_at_any_point_loses_no_trial_and_repeats_no_stored_call(world):
    world.tasks(5)
    script = world.server.script = by_role(proposer=proposer, reflector=reflector)
    unbroken = world.search(*SETS, out=world.folder / "unbroken")
    calls = len(world.server.requests)
    assert any(iteration.refusal for iteration in unbroken.iterations)

    rng, arrived = random.Random(0), threading.Semaphore(0)
    world.server.script = lambda request: arrived.release() or script(request)
    kept, kills = {}, 0
    while True:
        before, paid_before = len(world.server.requests), stored(world.out)[1] if kills else 0
        process = world.start("search", *SETS)
        for _ in range(rng.randint(2, 5)):
            while not arrived.acquire(timeout=0.05) and process.poll() is None:
                pass
        time.sleep(rng.choice([0, 0.003, 0.03, 0.1, 0.2]))
        process.kill()
        process.communicate()
        trials, paid = stored(world.out)
        assert kept.items() <= trials.items()
        assert len(world.server.requests) - before - (paid - paid_before) in (0, 1)  # at most the call in flight
        kept = trials
        if evo2.read_run(world.out).stopped != "killed":
            break
        kills += 1
    resumed = evo2.read_run(world.out)
    assert kills >= 4
    assert shape(resumed) == shape(unbroken)
    assert stored(world.out)[1] == calls


@pytest.mark.slow
def test_more_iterations_later_equal_one_longer_run(world):
    world.tasks(5)
    world.server.script = by_role(proposer=proposer, reflector=reflector)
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
