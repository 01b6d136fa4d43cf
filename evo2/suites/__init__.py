"""Loaders and graders."""

from collections.abc import Callable
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

from evo2.config.tasks import TasksConfig
from evo2.core.episode import Answer, Episode, Grade, Task
from evo2.core.errors import BadInput, Evo2Error, one_line
from evo2.core.plugins import load_plugin, plugin_file
from evo2.core.text import read_text, suggest
from evo2.suites.base import JoinedSuite, Suite, SuiteSubset, suite_of_task, unfiltered
from evo2.suites.rows import distinct, parse_json

ENTRY_POINTS = "evo2.suites"


def _ours(module: str) -> Callable[[TasksConfig], Suite]:
    return lambda config: import_module(f"evo2.suites.{module}").load(config)


SUITES: dict[str, Callable[[TasksConfig], Suite]] = {
    **{name: _ours(name) for name in ("harbor", "humaneval", "jsonl", "livecodebench", "mbpp", "polyglot", "starter")},
    **{name: _ours(f"memory.{name}") for name in ("locomo", "longmemeval")},
    "alfworld": _ours("alfworld.suite"),
    **{name: _ours("swebench") for name in ("swebench", "swebench-full", "swebench-lite", "swebench-verified")},
}


def load_suite(config: TasksConfig) -> Suite:
    if config.test_on:
        return JoinedSuite(*map(load_suite, config.parts))
    suite = SUITES[config.suite](config) if config.suite in SUITES else _installed(config)
    if config.ids is None:
        return suite
    known = {task.id: task for task in suite.tasks}
    wanted = _read_ids(config.ids) if isinstance(config.ids, Path) else config.ids
    for name in wanted:
        if name not in known:
            raise BadInput(f"tasks.ids: {config.suite} has no task '{one_line(name, 80)}'; {suggest(name, known)}")
    if not wanted:
        raise BadInput("tasks.ids names no task; name some, or remove the key")
    return SuiteSubset(suite, [known[name] for name in dict.fromkeys(wanted)])


def patch_grader(suite: Suite, task: Task) -> Callable[[Task, str, Episode], Grade] | None:
    """The `grade_patch` method of a suite whose benchmark takes its answers as patches."""
    return getattr(suite_of_task(suite, task), "grade_patch", None)


def needs_judge(suite: Suite) -> bool:
    parts = (suite.own, suite.other) if isinstance(suite, JoinedSuite) else (suite,)
    return any(getattr(unfiltered(part), "needs_judge", False) for part in parts)


def solution_of(suite: Suite, task: Task) -> Answer | None:
    """A suite whose right answers take work to find has a method `solve`."""
    solve: Callable[[Task], Answer] | None = getattr(suite_of_task(suite, task), "solve", None)
    return task.solution or (solve(task) if solve else None)


def _read_ids(path: Path) -> list[str]:
    """A JSON list, or one id a line."""
    text = read_text(path, "list of task ids", 10)
    listed = parse_json(text, path, 1) if text.lstrip().startswith("[") else text.split("\n")
    assert isinstance(listed, list)
    return [name for each in listed if (name := str(each).strip())]


def _installed(config: TasksConfig) -> Suite:
    """From `FILE.py:Name`, or from a package."""
    found, is_file = entry_points(group=ENTRY_POINTS), bool(plugin_file(config.suite))
    if not is_file and config.suite not in found.names:
        mend = suggest(config.suite, {*SUITES, *found.names})
        raise BadInput(f"tasks.suite: there is no suite '{config.suite}'; {mend}")
    name = config.suite if is_file else found[config.suite].value
    try:
        suite: Suite = (load_plugin(name) if is_file else found[config.suite].load())(config)
        is_whole = callable(suite.play) and isinstance(suite.protocol, str)
        tasks = distinct((name, task) for task in suite.tasks)
    except Evo2Error:
        raise
    except Exception as error:
        raise BadInput(f"the suite {name} fails to load: {type(error).__name__}: {one_line(error)}") from error
    if not is_whole or not tasks or not all(isinstance(task, Task) for task in tasks):
        raise BadInput(f"{name} must give an object with `protocol`, `play` and `tasks`, a list of evo2.Task")
    return suite
