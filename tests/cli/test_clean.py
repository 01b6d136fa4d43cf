"""`evo2 clean` frees what can go, and nothing else."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time

import docker
import pytest

import evo2
from evo2 import clean
from evo2.config.sandbox import SandboxConfig
from evo2.core.paths import cache_dir
from evo2.sandboxes.backends.docker.backend import engine_name
from evo2.sandboxes.backends.docker.images import ImageProvider
from evo2.sandboxes.owners import ResourceOwner
from evo2.search.edits.coverage import edit_coverage
from evo2.store.run import RunStore
from support.campaign import EXTRACT, block, by_role, solution
from support.fake_registry import registry  # noqa: F401
from support.fault_injection import FullDisk, small_disk

SETS = ["tasks.split={search: 2, select: 1, test: 1}", "search.iterations=2", "search.finalists=1"]
SETS += ["search.pool.root_chance=1"]


def traces(toy):
    return {path.parent.name for path in toy.out.glob("traces/*/*.gz")}


def test_only_old_traces_of_losers_go_and_the_run_is_still_whole(toy, monkeypatch):
    monkeypatch.setattr(clean, "LEADERS", 1)
    toy.server.script = by_role(proposer=[block("code = reply", "code = ''"), EXTRACT, block("reply\n", "'#'\n")])
    result = toy.search(*SETS)
    seed, loser, winner = (node.harness for node in result.nodes)
    assert evo2.clean_up([toy.out]).removed == []
    would = evo2.clean_up([toy.out], days=0, dry_run=True)
    assert (would.bytes > 0, traces(toy)) == (True, {seed, loser, winner})
    assert evo2.clean_up([toy.out], days=0) == would
    assert traces(toy) == {seed, winner}
    assert evo2.read_run(toy.out).nodes == result.nodes
    evo2.export_run(toy.out, "bundle", toy.folder / "bundle")
    assert toy.search(*SETS, "search.iterations=3").stopped == "iterations"


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, for a disk of its own")
def test_a_full_disk_can_be_cleaned(toy, monkeypatch):
    monkeypatch.setattr(clean, "LEADERS", 1)
    toy.server.script = by_role(solution, block("code = reply", "code = ''"))
    with small_disk(toy.folder / "disk") as disk:
        toy.search("tasks.split={search: 1}", out=disk / "run")
        with FullDisk(disk).strike(None, None):
            assert evo2.clean_up([disk / "run"], days=0).bytes > 0
        assert len(list(disk.glob("run/traces/*/*.gz"))) == 1


def test_a_cleaned_parent_is_no_evidence_that_an_edit_changed_the_calls(toy):
    toy.server.script = by_role(proposer="Add a note.\n" + block("code = reply", "code = reply  # as it is"))
    seed, child = (toy.trials(node)[0] for node in toy.search("tasks.split={search: 1}").nodes)
    assert edit_coverage({}, {}, [(toy.trace(seed), toy.trace(child))], 0).ran == "no"
    shutil.rmtree(toy.out / "traces" / seed.harness)
    found = edit_coverage({}, {}, [(toy.trace(seed), toy.trace(child))], 0)
    assert (found.ran, found.other_calls) == ("unknown", 0)


def test_a_store_that_a_long_campaign_used_lately_stays(toy):
    toy.server.script = lambda request: [os.utime(lock, (0, 0)) for lock in locks()] and "pass"
    began = time.time() - 1
    toy.eval("tasks.ids=[starter/add_0]")
    assert max(lock.stat().st_mtime for lock in locks()) > began  # by the grader's sandbox


def locks():
    return list(cache_dir().glob("evo2-runtime-*.lock"))


def test_a_live_run_an_eval_and_a_wrong_folder_are_refused(toy):
    toy.eval()
    with RunStore(toy.out, writable=True), pytest.raises(evo2.BadInput, match="a campaign is writing"):
        evo2.clean_up([toy.out])
    for runs, days, cause in ([toy.out], 0, "not a search"), ([toy.folder], 0, "not a run"), ([], -1, "--days"):
        with pytest.raises(evo2.BadInput, match=cause):
            evo2.clean_up(runs, days=days)
    assert len(list(toy.out.glob("traces/*/*.gz"))) == 4


def test_stale_stores_go_unless_a_campaign_is_running(tmp_path, monkeypatch):
    monkeypatch.setenv("EVO2_CACHE", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    for name in ("evo2-runtime-old", "evo2-runtime-new", "tasks"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "ready").write_text("12345")
        (tmp_path / f"{name}.lock").touch()
    os.utime(tmp_path / "evo2-runtime-old.lock", (0, 0))
    with contextlib.closing(ResourceOwner("bubblewrap")):
        assert evo2.clean_up().removed == []
    said = subprocess.run([sys.executable, "-m", "evo2", "clean", "--json"], capture_output=True, check=True).stdout
    assert json.loads(said)["removed"] == [{"what": str(tmp_path / "evo2-runtime-old"), "bytes": 5}]
    assert sorted(path.parent.name for path in tmp_path.glob("*/ready")) == ["evo2-runtime-new", "tasks"]


def test_only_images_that_we_pulled_and_have_not_used_go(registry, docker_image, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("EVO2_CACHE", str(tmp_path))
    old, new = registry.add("old"), registry.add("new")
    with contextlib.closing(docker.from_env()) as engine:
        images = ImageProvider(engine.api, engine_name(engine.info()), SandboxConfig())
        images.get(old)
        for entry in cache_dir().glob("images/*/*.image"):
            os.utime(entry, (0, 0))
        images.get(new)
        images.get(docker_image)
        (removed,) = evo2.clean_up().removed
        assert (removed.what, removed.bytes) == (f"the image {old}", 1_000_000)
        assert [each.what for each in evo2.clean_up(days=0).removed] == [f"the image {new}"]
        tags = {tag for image in engine.api.images() for tag in image["RepoTags"] or []}
        assert tags & {old, new, docker_image} == {docker_image}
