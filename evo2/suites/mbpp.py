"""MBPP (Austin et al. 2021, CC BY 4.0), in its sanitized or its original form."""

import re

from pydantic import AliasChoices, BaseModel, Field

from evo2.config.tasks import TasksConfig
from evo2.core.episode import Task
from evo2.suites.functions import FunctionSuite, function_task
from evo2.suites.rows import download, read_rows

URL = "https://raw.githubusercontent.com/google-research/google-research/master/mbpp/sanitized-mbpp.json"


class MbppRow(BaseModel):
    task_id: int | str
    prompt: str = Field(validation_alias=AliasChoices("prompt", "text"))
    code: str = ""
    test_list: list[str] = Field(min_length=1)
    test_imports: list[str] = []
    test_setup_code: str = ""


def load(config: TasksConfig) -> FunctionSuite:
    tasks = ((place, _task(row)) for place, row in read_rows(config.path or download(URL), MbppRow))
    return FunctionSuite(config, "mbpp: first test shown, graded on all, 1 try", tasks)


def _task(row: MbppRow) -> Task:
    example = row.test_list[0].strip()
    called = re.findall(r"(\w+) *\(", example)
    defined = re.findall(r"def +(\w+)", row.code)
    entry_point = next((name for name in called if name in defined), called[0] if called else "")
    setup = [*row.test_imports, *filter(None, [row.test_setup_code])]
    return function_task(
        f"mbpp/{row.task_id}",
        instruction=f"{row.prompt.strip()}\nYour Python code should pass this test:\n{example}",
        entry_point=entry_point,
        examples=[*setup, example],
        tests="\n".join([*setup, *row.test_list]),
        reference=row.code,
        # Several tasks ask for the same function in other words.
        group=entry_point.lower().replace("_", ""),
    )
