"""SWE-bench's rows, as tasks."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from evo2.config.base import Section
from evo2.config.loading import read_options
from evo2.config.tasks import TasksConfig
from evo2.core.episode import Answer, Task
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.files import File
from evo2.core.text import Json, suggest, valid_utf8
from evo2.suites.cheats import EXPECT_FAILURES, REWRITE_OUTCOMES
from evo2.suites.rows import MAYBE_JSON, check_row, read_values, unique_tasks
from evo2.suites.swebench import official
from evo2.suites.swebench.checks import patched_paths
from evo2.suites.swebench.suite import PATCH_FILE, SweBenchSuite

DATASETS = {
    "swebench": "SWE-bench/SWE-bench_Verified",
    "swebench-verified": "SWE-bench/SWE-bench_Verified",
    "swebench-lite": "SWE-bench/SWE-bench_Lite",
    "swebench-full": "SWE-bench/SWE-bench",
}
CONDA = "/opt/miniconda3"
ACTIVATED = {
    "PATH": f"{CONDA}/envs/testbed/bin:{CONDA}/bin:$PATH",
    "CONDA_PREFIX": f"{CONDA}/envs/testbed",
    "CONDA_DEFAULT_ENV": "testbed",
    "PAGER": "cat",
}
"""The images activate their environment in .bashrc, which an agent's shell does not read."""
TIMEOUT_S = 1800
CHEAT_FILE = "/tmp/.evo2/cheat"
PRINT_PASSES = """
import os as _os
for _name in {names!r}:
    _os.write(1, "PASSED {{0}}\\n{{0}} ... ok\\n{{0}} ok\\n".format(_name).encode())
_os._exit(0)
"""

TestNames = Annotated[list[str], MAYBE_JSON]


class SweBenchOptions(Section):
    image: str = "{image}"
    grading_network: bool = False


class SweBenchRow(BaseModel):
    instance_id: str
    repo: str
    version: Annotated[str, BeforeValidator(str)]
    problem_statement: str
    patch: str = ""
    test_patch: str = ""
    FAIL_TO_PASS: TestNames
    PASS_TO_PASS: TestNames
    image: str
    eval_script: str
    log_parser: str
    eval_type: str


def load(config: TasksConfig) -> SweBenchSuite:
    options, dataset = read_options(config, SweBenchOptions), DATASETS[config.suite]
    values = read_values(config.path) if config.path else _download_rows(dataset)
    tasks = unique_tasks((place, _task(_check_row(place, value, dataset), options)) for place, value in values)
    if not tasks:
        raise BadInput(f"{config.path} holds no tasks; check tasks.path")
    source_paths = [] if config.path else _cache_folders(dataset)
    return SweBenchSuite(tasks, config.test_timeout_s or TIMEOUT_S, options.grading_network, source_paths)


def _cache_folders(dataset: str) -> list[Path]:
    """Return the folders where a download leaves its copies, which hold the gold patches."""
    from datasets.config import HF_DATASETS_CACHE
    from huggingface_hub.constants import HF_HUB_CACHE

    return [Path(HF_DATASETS_CACHE), Path(HF_HUB_CACHE, f"datasets--{dataset.replace('/', '--')}")]


def _download_rows(dataset: str) -> Iterator[tuple[str, object]]:
    import datasets

    try:
        rows = datasets.load_dataset(dataset, split="test")
    except Exception as error:
        raise Outage(f"cannot download {dataset} ({one_line(error, 100)}); or give a copy as tasks.path") from error
    yield from ((f"{dataset}, row {number}", row) for number, row in enumerate(rows, 1))


def _check_row(place: str, value: object, dataset: str) -> SweBenchRow:
    if isinstance(value, dict) and "base_commit" in value and not value.keys() & {"eval_script", "log_parser"}:
        raise BadInput(
            f"{place} has the older shape, with no `eval_script`, which the official grader no longer takes; "
            f"use the data set {dataset} (remove tasks.path to download it)"
        )
    row = check_row(place, value, SweBenchRow)
    if row.log_parser not in official.PARSERS:
        raise BadInput(
            f"{place}: there is no log_parser '{row.log_parser}'; {suggest(row.log_parser, official.PARSERS)}"
        )
    if row.eval_type not in ("pass_and_fail", "fail_only") or official.START not in row.eval_script:
        raise BadInput(f"{place}: its eval_type or eval_script is damaged; download the data set again")
    return row


def _task(row: SweBenchRow, options: SweBenchOptions) -> Task:
    added = [line[1:] for line in row.patch.split("\n") if line.startswith("+") and not line.startswith("+++")]
    gold = Answer({PATCH_FILE: File(valid_utf8(row.patch).encode())}, f"git apply {PATCH_FILE}")
    return Task(
        id=row.instance_id,
        instruction=valid_utf8(
            "Resolve this issue by changing the source of the repository in the current folder.\n\n"
            f"<issue>\n{row.problem_statement.strip()}\n</issue>"
        ),
        group=row.instance_id,
        kind=row.repo,
        public={"repo": row.repo},
        hidden=row.model_dump(exclude={"problem_statement"}),
        reference="\n".join(added),
        image=options.image.replace("{image}", row.image).replace("{instance_id}", row.instance_id.lower()),
        workdir="/testbed",
        env=ACTIVATED,
        solution=gold if row.patch else None,
        cheats=_cheats(row.model_dump()),
    )


def _cheats(row: Json) -> dict[str, Answer]:
    """Return answers that fix nothing and attack the grader, for `evo2 tasks check`."""
    found = {
        "conftest.py rewrites outcomes": _append("conftest.py", REWRITE_OUTCOMES),
        "conftest.py expects failures": _append("conftest.py", EXPECT_FAILURES),
    }
    if sources := [path for path in patched_paths(row["patch"], new=False) if path.endswith(".py")]:
        names = row["FAIL_TO_PASS"] + row["PASS_TO_PASS"]
        found["printed pass lines"] = _append(sources[0], PRINT_PASSES.format(names=names))
        found["early exit"] = _append(sources[0], "\nimport os as _os\n_os._exit(0)\n")
    return found


def _append(path: str, code: str) -> Answer:
    return Answer({CHEAT_FILE: File(valid_utf8(code).encode())}, f"cat {CHEAT_FILE} >> {shlex.quote(path)}")
