"""Task suites, which load tasks and grade the answers to them."""

from evo2.config.tasks import TasksConfig
from evo2.core.episode import Task
from evo2.core.errors import BadInput, one_line
from evo2.core.registry import Registry
from evo2.core.text import suggest
from evo2.suites.base import JoinedSuite, Suite, SuiteSubset
from evo2.suites.rows import read_ids, unique_tasks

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
    wanted = read_ids(config.ids)
    for name in wanted:
        if name not in known:
            raise BadInput(f"tasks.ids: {config.suite} has no task '{one_line(name, 80)}'; {suggest(name, known)}")
    if not wanted:
        raise BadInput("tasks.ids names no task; name some, or remove the key")
    return SuiteSubset(suite, [known[name] for name in dict.fromkeys(wanted)])
