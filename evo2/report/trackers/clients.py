"""Each tracker's own client, behind one interface. Each takes its server and project from its usual variables."""

import os
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from evo2.core.formatting import aligned
from evo2.core.text import Json
from evo2.traces.transcript import fence


class Tracker(Protocol):
    """One run in a tracker. It is made from a name, a folder for its files, settings, and an earlier start's id."""

    run_id: str

    def __init__(self, name: str, logs: Path, settings: Json, run_id: str) -> None: ...

    def log(self, metrics: Mapping[str, float], axis: str, step: int) -> None:
        """Add a point to each metric's curve. `axis` names what `step` counts."""

    def save_table(self, name: str, rows: list[Json]) -> None: ...

    def save_text(self, name: str, text: str) -> None: ...

    def close(self, *, failed: bool) -> None: ...


class MlflowTracker:
    """An MLflow run, with the tables and texts as its artifacts."""

    def __init__(self, name: str, logs: Path, settings: Json, run_id: str) -> None:
        import mlflow

        experiment, client = os.environ["MLFLOW_EXPERIMENT_NAME"], mlflow.MlflowClient()
        # The default place for artifacts is the working folder, which may be the harness's.
        if str(logs) in mlflow.get_tracking_uri() and not client.get_experiment_by_name(experiment):
            client.create_experiment(experiment, artifact_location=(logs / "mlruns").as_uri())
        try:
            run = mlflow.start_run(run_id or None, run_name=name)
        except mlflow.MlflowException:  # the earlier run was deleted, or is on another server
            run = mlflow.start_run(run_name=name)
        mlflow.log_params({key: value for key, value in settings.items() if key not in run.data.params})
        self._mlflow, self.run_id = mlflow, run.info.run_id

    def log(self, metrics: Mapping[str, float], axis: str, step: int) -> None:
        self._mlflow.log_metrics(dict(metrics), step)

    def save_table(self, name: str, rows: list[Json]) -> None:
        # The layout and the tag of `mlflow.log_table`, which would add these rows to those of an earlier start.
        self._mlflow.log_dict({"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}, f"{name}.json")
        self._mlflow.set_tag("mlflow.loggedArtifacts", f'[{{"path": "{name}.json", "type": "table"}}]')

    def save_text(self, name: str, text: str) -> None:
        self._mlflow.log_text(text, name)

    def close(self, *, failed: bool) -> None:
        self._mlflow.end_run("FAILED" if failed else "FINISHED")


class WandbTracker:
    """A W&B run, with the texts among its files."""

    def __init__(self, name: str, logs: Path, settings: Json, run_id: str) -> None:
        import wandb

        self._wandb, self.run_id = wandb, run_id or uuid.uuid4().hex[:12]
        # This process only watches, so its own output, code and load say nothing about the run.
        quiet = wandb.Settings(console="off", x_disable_stats=True, x_disable_meta=True, disable_git=True)
        self._run = wandb.init(id=self.run_id, name=name, config=settings, resume="allow", settings=quiet)
        self._defined: set[str] = set()

    def log(self, metrics: Mapping[str, float], axis: str, step: int) -> None:
        for metric in metrics.keys() - self._defined:
            self._run.define_metric(metric, step_metric=axis)
        self._defined.update(metrics)
        self._run.log({**metrics, axis: step})

    def save_table(self, name: str, rows: list[Json]) -> None:
        self._run.log({name: self._wandb.Table(columns=list(rows[0]), data=[list(row.values()) for row in rows])})

    def save_text(self, name: str, text: str) -> None:
        (path := Path(self._run.dir, name)).write_text(text, encoding="utf-8")
        self._run.save(path, base_path=self._run.dir, policy="now")

    def close(self, *, failed: bool) -> None:
        self._run.finish(int(failed))


class TensorBoardTracker:
    """A folder of TensorBoard's events, with the settings, tables and texts under its Text tab."""

    def __init__(self, name: str, logs: Path, settings: Json, run_id: str) -> None:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._writer, self.run_id = EventFileWriter(str(logs / "tensorboard")), name
        self.save_table("settings", [{"setting": key, "value": value} for key, value in settings.items()])

    def log(self, metrics: Mapping[str, float], axis: str, step: int) -> None:
        from tensorboard.plugins.scalar.summary_v2 import scalar_pb

        for metric, value in metrics.items():
            self._add(scalar_pb(metric, value, f"By {axis}"), step)

    def save_table(self, name: str, rows: list[Json]) -> None:
        table = [list(rows[0]), *(["-" if cell is None else str(cell) for cell in row.values()] for row in rows)]
        self.save_text(name, "\n".join(aligned(table)))

    def save_text(self, name: str, text: str) -> None:
        from tensorboard.plugins.text.summary_v2 import text_pb

        self._add(text_pb(name, fence(text)), 0)

    def close(self, *, failed: bool) -> None:
        self._writer.close()

    def _add(self, summary: object, step: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self._writer.add_event(Event(summary=summary, step=step, wall_time=time.time()))
        self._writer.flush()


TRACKERS: dict[str, type[Tracker]] = {"mlflow": MlflowTracker, "tensorboard": TensorBoardTracker, "wandb": WandbTracker}
