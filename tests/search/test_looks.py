"""What a verdict counts: the looks of the runs that it builds on, and no task that is known to be unfit."""

import json
import shutil

import pytest

import evo2
from evo2.store.run import RunStore
from support.campaign import EXTRACT, append, by_role, toy_task

SPLIT = "tasks.split={search: 1, select: 1, test: 2}"


def search(toy, name, *sets, edit=None):
    toy.server.script = by_role(proposer=EXTRACT + append(f"note = {edit or name!r}", ""))
    return toy.search(SPLIT, *sets, out=toy.folder / name)


def test_looks_add_up_along_a_chain_of_runs_and_a_replayed_look_counts_once(toy):
    assert search(toy, "a").verdict.looks == 1
    assert search(toy, "again", "replay_from=[a]", edit="a").verdict.looks == 1
    assert search(toy, "b", "search.library=[a]", "replay_from=[again]").verdict.looks == 2
    shutil.rmtree(toy.folder / "a")
    verdict = search(toy, "c", "replay_from=[b]").verdict
    assert (verdict.looks, "p must be under 0.0167" in verdict.note) == (3, True)
    evo2.export_run(toy.folder / "c", "bundle", toy.folder / "bundle")
    verified = evo2.verify_bundle(toy.folder / "bundle", regrade=False)
    assert (verified.problems, verified.verdict.looks) == ([], 3)
    (toy.folder / "tasks.jsonl").write_text(json.dumps([toy_task(n) for n in range(10, 14)]))
    assert search(toy, "elsewhere", "replay_from=[c]").verdict.looks == 1


def test_a_test_task_leaves_the_verdict_once_it_is_found_broken(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("evo2.evaluate.unfit_tasks.cache_dir", lambda: tmp_path)
    assert (before := search(toy, "run")).verdict.tasks == 2
    with RunStore(toy.out) as run:
        broken, _ = run.state.split.test
    rows = [toy_task(n) | ({"reference": "wrong"} if broken.endswith(f"_{n}") else {}) for n in range(4)]
    (toy.folder / "tasks.jsonl").write_text(json.dumps(rows))
    (found,) = evo2.check_tasks(toy.campaign(f"tasks.ids=[{broken}]"), repeats=1).tasks
    assert (found.problem, "NameError" in found.output, found.cheats["equals everything"]) == ("broken", True, 0)
    after = search(toy, "run")
    assert (after.verdict.tasks, after.verdict.looks, after.skipped) == (1, 1, [broken])
    assert after.usage.tokens == pytest.approx(before.usage.tokens)
    evo2.export_run(toy.out, "bundle", toy.folder / "bundle")
    assert evo2.verify_bundle(toy.folder / "bundle", regrade=False).ok
