"""The starter suite: 150 short, model-written tasks that ship with the package."""

from pydantic import BaseModel, ConfigDict

from evo2.config.tasks import TasksConfig
from evo2.core.episode import Task
from evo2.core.errors import BadInput
from evo2.core.paths import data_dir
from evo2.suites.functions import FunctionSuite, function_task
from evo2.suites.rows import read_rows


class StarterRow(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    signature: str
    does: str
    example: str
    tests: str
    reference: str = ""
    group: str | None = None


def load(config: TasksConfig) -> FunctionSuite:
    path = config.path or data_dir("tasks") / "starter"
    files = sorted(path.glob("*.y*ml")) if path.is_dir() else [path]
    if not files:
        raise BadInput(f"{path} holds no YAML files; check tasks.path")
    tasks = ((place, _task(row, file.stem)) for file in files for place, row in read_rows(file, StarterRow))
    return FunctionSuite(config, "starter: one example shown, tests hidden, 1 try", tasks)


def _task(row: StarterRow, kind: str) -> Task:
    return function_task(
        f"starter/{row.name}",
        instruction=f"Write a Python function `{row.signature}` that {row.does}.\nExample: {row.example}",
        entry_point=row.name,
        examples=[row.example],
        tests=f"{row.example}\n{row.tests}",
        reference=row.reference,
        group=row.group,
        kind=kind,
    )
