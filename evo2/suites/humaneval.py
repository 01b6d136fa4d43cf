"""HumanEval (Chen et al. 2021, MIT licence)."""

import re

from pydantic import BaseModel

from evo2.config.tasks import TasksConfig
from evo2.core.episode import Task
from evo2.core.python_syntax import parse_python
from evo2.suites.functions import FunctionSuite, function_task
from evo2.suites.rows import download, read_rows

URL = "https://raw.githubusercontent.com/openai/human-eval/master/data/HumanEval.jsonl.gz"


class HumanEvalRow(BaseModel):
    task_id: str | int
    prompt: str
    entry_point: str
    test: str
    canonical_solution: str = ""


def load(config: TasksConfig) -> FunctionSuite:
    tasks = ((place, _task(row)) for place, row in read_rows(config.path or download(URL), HumanEvalRow))
    return FunctionSuite(config, "humaneval: docstring shown, tests hidden, 1 try", tasks)


def _task(row: HumanEvalRow) -> Task:
    # The official scorer runs the prompt before the completion, and some tests use the helpers that it defines.
    return function_task(
        str(row.task_id),
        instruction=f"Write this Python function in full.\n\n```python\n{row.prompt.strip()}\n```",
        entry_point=row.entry_point,
        examples=_examples(row),
        tests=f"{row.test}\ncheck({row.entry_point})\n",
        reference=row.canonical_solution,
        prelude=row.prompt if parse_python(row.prompt) else f"{row.prompt}\n    pass\n",
    )


def _examples(row: HumanEvalRow) -> list[str]:
    """Return an assert for each `>>>` example in the docstring that shows a plain value."""
    shown = re.findall(rf">>> *({re.escape(row.entry_point)}\(.*\)) *\n *(\S.*)", row.prompt)
    return [line for call, value in shown if parse_python(line := f"assert {call} == {value.strip()}")]
