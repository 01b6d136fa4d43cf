"""A refused command leaves a finished run as it was."""

import shutil
from pathlib import Path

import pytest

import evo2
from evo2.store.run import RunStore
from evo2.store.snapshot import StateSnapshot
from support.campaign import by_role
from support.tiny_model import NEEDS


def test_a_refused_rerun_keeps_the_reason_for_stopping_the_settings_and_the_report(toy):
    toy.server.script = by_role()
    evolver = f"{{model: standin, base_url: '{toy.server.url}'}}"
    sets = ["compare.samples=1", "train.reward.tasks=1", "tasks.split={search: 2, select: 1, test: 1}"]
    first = evo2.run_compare(toy.campaign(*sets, f"compare.evolvers={{a: {evolver}, b: {evolver}}}"), toy.out)
    report = (toy.out / "report.html").read_bytes()
    changed = f"compare.evolvers={{a: {evolver.replace('standin', 'other')}, b: {evolver}}}"
    with pytest.raises(evo2.BadInput, match="was made with another"):
        evo2.run_compare(toy.campaign(*sets, changed), toy.out)
    after = evo2.read_run(toy.out)
    assert (after.stopped, after.stopped_because, after.warnings) == ("done", first.stopped_because, first.warnings)
    assert (toy.out / "report.html").read_bytes() == report
    with RunStore(toy.out) as run:
        assert run.state.config.compare.evolvers["a"].model == "standin"


@pytest.mark.parametrize(
    ("before", "calls", "after"), [("done", 0, "done"), ("done", 1, "error"), ("outage", 0, "error")]
)
def test_the_error_stands_if_the_rerun_paid_or_the_run_was_unfinished(tmp_path, before, calls, after):
    with RunStore(tmp_path, writable=True) as run:
        run.state.end(before, "")
        with pytest.raises(evo2.BadInput), StateSnapshot(run).restored_if_refused():
            run.add_usage(executor_calls=calls)
            run.state.end("error", "")
            raise evo2.BadInput("refused")
        assert run.state.stopped == after


def test_a_stored_agent_run_keeps_its_ending_though_the_default_limits_have_risen(tmp_path, monkeypatch):
    pytest.importorskip("peft", reason=NEEDS)
    shutil.unpack_archive(Path(__file__).parents[1] / "compatibility/stored/agent-train.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path / "models")
    with pytest.raises(evo2.BadInput, match=r"another train\.rank"):
        evo2.train_agent(evo2.load_campaign(tmp_path / "campaign.yaml", ["train.rank=3"]), tmp_path / "run")
    assert evo2.read_run(tmp_path / "run").stopped_because == "all is done"
