"""Searches and evals, read back from local stores by each tracker's own client."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from evo2.core.errors import BadInput
from evo2.evaluate import tracker_processes
from evo2.report.trackers.clients import TRACKERS
from evo2.report.trackers.run_log import RunLog
from evo2.store.run import RunStore
from support.campaign import EXTRACT, append, by_role

SPLIT = "tasks.split={search: 2, select: 1, test: 1}"
ADDED = '+code = reply.split("```")'
READ_MLFLOW = """
import json, sys, mlflow
mlflow.set_tracking_uri(sys.argv[1])
client = mlflow.MlflowClient()
(run,) = mlflow.search_runs(experiment_names=["evo2"], output_format="list")
print(json.dumps({
    "run": run.to_dictionary(),
    "scores": [[each.step, each.value] for each in client.get_metric_history(run.info.run_id, "variant/score")],
    "tree": client.load_table(run.info.experiment_id, "tree.json").fillna("").to_dict("list"),
    "diff": mlflow.artifacts.load_text(run.info.artifact_uri + "/winner.diff"),
}))
"""


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    """The trackers get a home folder of their own, no server and no telemetry."""
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_", "XDG_"))]:
        monkeypatch.delenv(name)
    (home := tmp_path / "home").mkdir()
    quiet = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    for name, value in {"HOME": str(home), "DO_NOT_TRACK": "true", **quiet}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(home)
    return home


def python(*words):
    return subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True, text=True).stdout


def test_mlflow_reads_back_a_search_and_its_extension_as_one_run(toy, offline):
    toy.server.script = by_role(proposer=[EXTRACT, append("a = 1")])
    sets = SPLIT, "train.report_to=[mlflow]", "search.pool.root_chance=1"
    toy.search(*sets)
    result = toy.search(*sets, "search.iterations=2")
    found = json.loads(python("-c", READ_MLFLOW, f"sqlite:///{toy.out}/logs/mlflow.db"))
    info, data = found["run"]["info"], found["run"]["data"]
    assert (info["status"], data["params"]["executor"]) == ("FINISHED", "standin")
    assert found["scores"] == [[0, 0], [1, 1], [2, 0]]
    assert (data["metrics"]["verdict/gain"], data["metrics"]["spent/tokens"]) == (1, result.usage.tokens)
    assert (found["tree"]["id"], found["tree"]["parent"]) == (["seed", "1a", "2a"], ["", "seed", "seed"])
    assert ADDED in found["diff"]
    assert not list(offline.glob("ml*"))


def test_wandb_reads_back_a_search(toy):
    result = toy.search(SPLIT, "train.report_to=[wandb]")
    (folder,) = (toy.out / "logs/wandb").glob("offline-run-*")
    found = json.loads(python("-m", "wandb", "leet", "summary", folder))
    summary = found["summary"]
    assert (found["state"], found["project"], found["config"]["executor"]) == ("finished", "evo2", "standin")
    assert (summary["verdict/gain"], summary["spent/tokens"]) == (1, result.usage.tokens)
    history = json.loads(python("-m", "wandb", "leet", "history", "--keys", "variant/score", folder))
    assert [(row["variants"], row["variant/score"]) for row in history["rows"]] == [(0, 0), (1, 1)]
    (table,) = folder.glob("files/media/table/tree_*.table.json")
    assert [row[:2] for row in json.loads(table.read_text())["data"]] == [["seed", None], ["1a", "seed"]]
    assert ADDED in (folder / "files/winner.diff").read_text()


def test_tensorboard_reads_back_an_eval_and_a_search(toy):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    def read(out):
        events = EventAccumulator(str(out / "logs/tensorboard")).Reload()
        return {tag: make_ndarray(events.Tensors(tag)[-1].tensor_proto).item() for tag in events.Tags()["tensors"]}

    result = toy.eval("train.report_to=[tensorboard]", out=toy.folder / "eval")
    found = read(toy.folder / "eval")
    assert (found["eval/score"], found["spent/tokens"]) == (0, result.usage.tokens)
    toy.search(SPLIT, "train.report_to=[tensorboard]")
    found = read(toy.out)
    assert (found["verdict/gain"], found["search/best_score"]) == (1, 1)
    assert ADDED in found["winner.diff"].decode()
    assert "Save only the fenced code." in found["tree"].decode()


def test_a_tracker_that_crashes_or_hangs_leaves_the_result_whole(toy, tmp_path, monkeypatch):
    (broken := tmp_path / "broken").mkdir()
    (broken / "mlflow.py").write_text("raise OSError('the server is down')")
    (broken / "wandb.py").write_text("import time; time.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(broken), prepend=os.pathsep)
    toy.tasks(1)
    result = toy.eval("train.report_to=[mlflow]")
    assert (result.stopped, result.score) == ("done", 0)
    assert "logging to mlflow failed (OSError: the server is down)" in result.warnings[-1]
    monkeypatch.setattr(tracker_processes, "SHUTDOWN_S", 1)
    result = toy.eval("train.report_to=[wandb]")
    assert (result.stopped, result.score) == ("done", 0)
    assert "logging to wandb failed (it did not finish in time)" in result.warnings[-1]


def test_no_diff_is_sent_from_a_harness_that_holds_a_secret(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "compatibility/stored/format-1.tar.xz", tmp_path)
    monkeypatch.setitem(TRACKERS, "mlflow", client := Mock())
    client.return_value.run_id = "id"
    (tmp_path / "run/logs").mkdir(exist_ok=True)
    with RunStore(tmp_path / "run") as run:
        source = run.harnesses.load(run.nodes()[0].commit).files["agent.py"].data.decode()
        monkeypatch.setenv("MY_API_KEY", source[:40])
        with pytest.raises(BadInput, match="not sent to a tracker"):
            RunLog(run, "mlflow").finish()
    assert (client.return_value.save_text.called, client.return_value.close.called) == (False, True)
