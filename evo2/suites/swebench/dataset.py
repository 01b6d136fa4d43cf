"""Loading the SWE data sets. A row's columns say whose it is, and so which rules grade it."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from evo2.config.base import Section
from evo2.config.loading import read_options
from evo2.config.tasks import TasksConfig
from evo2.core.episode import Answer, Task
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.files import File
from evo2.core.sandbox_needs import SandboxNeeds
from evo2.core.text import Json, valid_utf8
from evo2.suites.cheats import EXPECT_FAILURES, REWRITE_OUTCOMES
from evo2.suites.rows import read_ids, unique_tasks
from evo2.suites.swebench import gym
from evo2.suites.swebench.checks import patched_paths
from evo2.suites.swebench.pro import ProRules
from evo2.suites.swebench.rebench import RebenchRules
from evo2.suites.swebench.row_files import read_copy
from evo2.suites.swebench.rules import Instance, Rules
from evo2.suites.swebench.smith import SmithRules
from evo2.suites.swebench.suite import SweBenchSuite

DATASETS = {
    "swebench": ("SWE-bench/SWE-bench_Verified", "test"),
    "swebench-verified": ("SWE-bench/SWE-bench_Verified", "test"),
    "swebench-lite": ("SWE-bench/SWE-bench_Lite", "test"),
    "swebench-full": ("SWE-bench/SWE-bench", "test"),
    "swebench-multilingual": ("SWE-bench/SWE-bench_Multilingual", "test"),
    "swebench-pro": ("ScaleAI/SWE-bench_Pro", "test"),
    "swe-gym": ("SWE-Gym/SWE-Gym", "train"),
    "swe-rebench": ("nebius/SWE-rebench", "filtered"),
    "swe-smith": ("SWE-bench/SWE-smith", "train"),
}
"""The data set and split that each suite downloads if there is no `tasks.path`."""
SHAPES = (
    "SWE-bench and Multilingual (eval_script, log_parser), older SWE-bench and SWE-Gym (base_commit, version, "
    "test_patch), SWE-rebench (install_config), SWE-smith (image_name, patch) and Pro (before_repo_set_cmd)"
)
GRADING_LIMITS = (("processes", 16_384), ("disk_mb", 65_536))
"""The official graders set none, so these are only there to protect the host."""
CHEAT_FILE = "/tmp/.evo2/cheat"
PRINT_PASSES = """
import os as _os
for _name in {names!r}:
    _os.write(1, "{lines}".format(_name).encode())
_os._exit(0)
"""


class SweBenchOptions(Section):
    image: str = "{image}"
    grading_network: bool = False
    dataset: str | None = None
    dataset_split: str | None = None


def load(config: TasksConfig) -> SweBenchSuite:
    """Load one data set. Rows that cannot be run are left out and counted, or refused if `tasks.ids` names them."""
    options = read_options(config, SweBenchOptions)
    dataset, split = options.dataset or DATASETS[config.suite][0], options.dataset_split or DATASETS[config.suite][1]
    values = read_copy(config.path, split) if config.path else _download_rows(dataset, split)
    rules, placed, unusable = None, [], dict[str, str]()
    for place, value in values:
        kind = _rules_of(place, value)
        rules = rules or (ProRules(config.scripts) if kind is ProRules else kind())
        if kind is not type(rules):
            raise BadInput(f"{place} is a {kind.name} row among {rules.name} rows; give each data set its own file")
        assert isinstance(value, dict)
        instance = rules.read(place, value)
        has_image = instance.row["image"] or "{image}" not in options.image
        is_whole = has_image and (instance.issue.strip() or kind is Rules)
        if obstacle := instance.obstacle if is_whole else "no issue or no image":
            unusable[instance.row["instance_id"]] = obstacle
        else:
            placed.append((place, _task(instance, rules, options)))
    for name in read_ids(config.ids or []):
        if name in unusable:
            raise BadInput(f"tasks.ids: {name} cannot be run, as it is a row with {unusable[name]}; remove it")
    obstacles = Counter(unusable.values())
    if not rules or not placed:
        cause = f"only rows with {one_line(', or '.join(obstacles), 500)}" if unusable else "no tasks"
        raise BadInput(f"{config.path or dataset} holds {cause}; check tasks.path")
    left_out = "".join(f", {count} rows with {obstacle} left out" for obstacle, count in obstacles.items())
    source_paths = [] if config.path else _cache_folders(dataset)
    source_paths += [rules.source] if isinstance(rules, ProRules) else []
    tasks = unique_tasks(placed)
    return SweBenchSuite(tasks, rules, config.test_timeout_s, options.grading_network, source_paths, left_out)


def _rules_of(place: str, value: object) -> type[Rules]:
    if not isinstance(value, dict):
        raise BadInput(f"{place} is not an object with columns; check tasks.path")
    if value.keys() & {"eval_script", "log_parser"}:
        return Rules
    if "before_repo_set_cmd" in value:
        return ProRules
    if "install_config" in value:
        return RebenchRules
    if value.keys() >= {"image_name", "patch"} and not value.get("test_patch"):
        return SmithRules
    if value.keys() >= {"base_commit", "version", "test_patch"}:
        return gym.GymRules if str(value.get("repo")).lower() in gym.REPOSITORIES else Rules
    columns = one_line(", ".join(map(str, value)), 500) or "none"
    raise BadInput(f"{place} has a shape that Evo2 does not know. Its columns are: {columns}. Evo2 reads {SHAPES}")


def _cache_folders(dataset: str) -> list[Path]:
    """Return the folders where a download leaves its copies, which hold the gold patches."""
    from datasets.config import HF_DATASETS_CACHE
    from huggingface_hub.constants import HF_HUB_CACHE

    return [Path(HF_DATASETS_CACHE), Path(HF_HUB_CACHE, f"datasets--{dataset.replace('/', '--')}")]


def _download_rows(dataset: str, split: str) -> Iterator[tuple[str, object]]:
    import datasets

    try:
        rows = datasets.load_dataset(dataset, split=split)
    except Exception as error:
        raise Outage(f"cannot download {dataset} ({one_line(error, 100)}); or give a copy as tasks.path") from error
    yield from ((f"{dataset}, row {number}", row) for number, row in enumerate(rows, 1))


def _task(instance: Instance, rules: Rules, options: SweBenchOptions) -> Task:
    row = instance.row
    gold, reference = rules.gold(row)
    return Task(
        id=row["instance_id"],
        instruction=valid_utf8(
            "Resolve this issue by changing the source of the repository in the current folder.\n\n"
            f"<issue>\n{instance.issue.strip()}\n</issue>"
        ),
        group=rules.group(row),
        kind=row["repo"],
        public={"repo": row["repo"]},
        hidden=row,
        reference=reference,
        image=options.image.replace("{image}", row["image"]).replace("{instance_id}", row["instance_id"].lower()),
        workdir=rules.workdir,
        env=rules.env,
        solution=gold if row["patch"] else None,
        cheats=_Cheats(row, rules),
        needs=SandboxNeeds(grading_limits=(("memory_mb", rules.memory_mb), *GRADING_LIMITS)),
    )


class _Cheats(Mapping[str, Answer]):
    """Answers that fix nothing and attack a Python grader. One holds every test's name, so they are made on demand."""

    def __init__(self, row: Json, rules: Rules) -> None:
        self._row, self._lines = row, rules.pass_lines

    def __getitem__(self, name: str) -> Answer:
        return self._answers()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._answers())

    def __len__(self) -> int:
        return len(self._answers())

    def _answers(self) -> dict[str, Answer]:
        row = self._row
        found = {
            "conftest.py rewrites outcomes": _append("conftest.py", REWRITE_OUTCOMES),
            "conftest.py expects failures": _append("conftest.py", EXPECT_FAILURES),
        }
        if sources := [path for path in patched_paths(row["patch"], new=False) if path.endswith(".py")]:
            names = row["FAIL_TO_PASS"] + row["PASS_TO_PASS"]
            found["printed pass lines"] = _append(sources[0], PRINT_PASSES.format(names=names, lines=self._lines))
            found["early exit"] = _append(sources[0], "\nimport os as _os\n_os._exit(0)\n")
        return found


def _append(path: str, code: str) -> Answer:
    return Answer({CHEAT_FILE: File(valid_utf8(code).encode())}, f"cat {CHEAT_FILE} >> {shlex.quote(path)}")
