"""LiveCodeBench's rows, as tasks. Its files are gigabytes of tests, so those of a large file stay on disk."""

from collections.abc import Callable, Iterator
from datetime import date, datetime
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from evo2.config.base import Section
from evo2.config.loading import read_options
from evo2.config.tasks import TasksConfig
from evo2.core.episode import Task
from evo2.core.errors import BadInput
from evo2.core.files import File
from evo2.core.text import digest, valid_utf8
from evo2.suites import rows
from evo2.suites.functions import SOLUTION, function_cheats
from evo2.suites.livecodebench.cases import ProblemCase, read_cases
from evo2.suites.livecodebench.suite import LiveCodeBenchSuite, run_command

URL = "https://huggingface.co/datasets/livecodebench/code_generation_lite/resolve/main/test{}.jsonl"
TIMEOUT_S = 6
EXAMPLES = """\
# The visible examples. Run this file to try solution.py on them.
import json, subprocess

for given, wanted in {cases!r}:
    ran = subprocess.run({command!r}, shell=True, input=given, stdout=subprocess.PIPE, universal_newlines=True)
    read = {read}
    if ran.returncode or not ran.stdout or read(ran.stdout) != read(wanted):
        raise SystemExit("Input:\\n%s\\nExpected:\\n%s\\nGot:\\n%s" % (given, wanted, ran.stdout[:2000]))
"""


class LiveCodeBenchOptions(Section):
    release: Annotated[int, Field(ge=1, le=6)] = 6
    start: date | None = None
    end: date | None = None


class ProblemMetadata(BaseModel):
    func_name: Annotated[str, Field(pattern=r"^\w+$")] | None = None


class LiveCodeBenchRow(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    question_id: str
    difficulty: str = ""
    question_content: str
    contest_date: datetime
    starter_code: str = ""
    public_test_cases: str
    private_test_cases: str | None = None
    metadata: Annotated[ProblemMetadata, rows.MAYBE_JSON]


def load(config: TasksConfig) -> LiveCodeBenchSuite:
    options = read_options(config, LiveCodeBenchOptions)
    start, end = options.start or date.min, options.end or date.max
    placed, private, public_only = [], {}, 0
    for path in _files(config.path, options.release):
        for place, value, reread in _read_rows(path):
            row = rows.check_row(place, value, LiveCodeBenchRow)
            if start <= row.contest_date.date() <= end:
                task = _task(row, place)
                placed.append((place, task))
                private[task.id] = partial(_private_cases, reread, place)
                public_only += (row.private_test_cases or "").strip() in ("", "[]")
                if not rows.is_large_jsonl(path):
                    private[task.id]()
    window = f"from {options.start or 'the first'} to {options.end or 'the last'}"
    if not placed:
        raise BadInput(f"{config.path or 'LiveCodeBench'} has no task {window}; check tasks.path and tasks.options")
    protocol = f"livecodebench: contests {window}, examples shown, tests hidden, 1 try"
    protocol += f", {public_only} tasks have no hidden tests" * bool(public_only)
    return LiveCodeBenchSuite(rows.unique_tasks(placed), protocol, private, config.test_timeout_s or TIMEOUT_S)


def _files(path: Path | None, release: int) -> list[Path]:
    if not path:
        return [rows.download(URL.format("" if number == 1 else number)) for number in range(1, release + 1)]
    return sorted(path.glob("*.jsonl")) if path.is_dir() else [path]


def _read_rows(path: Path) -> Iterator[tuple[str, object, Callable[[], object]]]:
    """Yield each row's place, its value, and a function that reads that value again."""
    if rows.is_large_jsonl(path):
        return rows.read_lines(path)
    return ((place, value, partial(lambda held: held, value)) for place, value in rows.read_values(path))


def _private_cases(reread: Callable[[], object], place: str) -> list[ProblemCase]:
    row = rows.check_row(place, reread(), LiveCodeBenchRow)
    return read_cases(row.private_test_cases or "", f"{place}: private_test_cases")


def _task(row: LiveCodeBenchRow, place: str) -> Task:
    public, method = read_cases(row.public_test_cases, f"{place}: public_test_cases"), row.metadata.func_name
    if not public and (row.private_test_cases or "").strip() in ("", "[]"):
        raise BadInput(f"{place} has no tests, so any answer would pass; fix the row")
    how = "Write a Python program that reads standard input and prints the answer."
    if method:
        how = f"Write the answer in Python, starting from this code:\n```python\n{row.starter_code.rstrip()}\n```"
    cases, read = [(case.input, case.output) for case in public], "json.loads" if method else "str.split"
    return Task(
        id=f"lcb/{row.question_id}",
        instruction=valid_utf8(f"{row.question_content.strip()}\n\n{how}"),
        group=row.question_id,
        kind=row.difficulty,
        workspace={"examples.py": File(EXAMPLES.format(cases=cases, command=run_command(method), read=read).encode())},
        public={"files": [SOLUTION], "entry_point": method or ""},
        hidden={"public": cases, "method": method, "private": digest(row.private_test_cases)},
        cheats=function_cheats("Solution"),
    )
