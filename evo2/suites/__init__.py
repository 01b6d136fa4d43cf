"""Task suites, which load tasks and grade the answers to them."""

import re
from pathlib import Path

from evo2.config.tasks import TasksConfig
from evo2.core.episode import Task
from evo2.core.errors import BadInput, one_line
from evo2.core.registry import Registry
from evo2.core.text import read_text, suggest
from evo2.suites.base import JoinedSuite, Suite, SuiteSubset
from evo2.suites.rows import parse_json, unique_tasks

_MODULES = {
    **{name: name for name in ("humaneval", "jsonl", "mbpp", "starter")},
    **{name: f"memory.{name}" for name in ("locomo", "longmemeval")},
    **dict.fromkeys(("swebench", "swe-gym", "swe-rebench", "swe-smith"), "swebench.dataset"),
    **{f"swebench-{name}": "swebench.dataset" for name in ("full", "lite", "multilingual", "pro", "verified")},
    "alfworld": "alfworld.suite",
    "harbor": "harbor.folders",
    "livecodebench": "livecodebench.dataset",
    "polyglot": "polyglot.exercises",
}
SUITES = Registry[Suite](Suite, "evo2.suites", {name: f"evo2.suites.{each}:load" for name, each in _MODULES.items()})


def load_suite(config: TasksConfig) -> Suite:
    """Load the tasks that a campaign names. Raises BadInput if they cannot be read, and Outage if a download fails."""
    if config.test_on:
        own, other = map(load_suite, config.parts)
        return JoinedSuite(own, other, skip_shared=config.skip_shared)
    suite = SUITES.create(config.suite, "tasks.suite", config)
    if not (isinstance(suite.protocol, str) and suite.tasks and all(isinstance(task, Task) for task in suite.tasks)):
        raise BadInput(f"{config.suite} must give an object with `protocol`, `play` and `tasks`, a list of evo2.Task")
    known = {task.id: task for task in unique_tasks((config.suite, task) for task in suite.tasks)}
    if config.ids is None:
        return suite
    wanted = _read_ids(config.ids) if isinstance(config.ids, Path) else config.ids
    for name in wanted:
        if name not in known:
            raise BadInput(f"tasks.ids: {config.suite} has no task '{one_line(name, 80)}'; {suggest(name, known)}")
    if not wanted:
        raise BadInput("tasks.ids names no task; name some, or remove the key")
    return SuiteSubset(suite, [known[name] for name in dict.fromkeys(wanted)])


def _read_ids(path: Path) -> list[str]:
    """Read task ids from a JSON list, several lists joined with `cat`, or a file with one id on each line."""
    text = read_text(path, "list of task ids", 10)
    listed = (
        parse_json(re.sub(r'"(\s*)\](\s*)\[', r'"\1,\2', text), path)
        if text.lstrip().startswith("[")
        else text.split("\n")
    )
    assert isinstance(listed, list)
    return [name for each in listed if (name := str(each).strip())]
