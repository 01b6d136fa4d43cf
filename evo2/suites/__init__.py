"""Loaders and graders."""

from collections.abc import Callable

from evo2.core.config import TasksConfig
from evo2.core.episode import Suite
from evo2.core.errors import BadInput
from evo2.core.text import suggest
from evo2.suites import humaneval, mbpp, starter

SUITES: dict[str, Callable[[TasksConfig], Suite]] = {
    "humaneval": humaneval.load,
    "mbpp": mbpp.load,
    "starter": starter.load,
}


def load_suite(config: TasksConfig) -> Suite:
    if config.suite not in SUITES:
        raise BadInput(f"tasks.suite: there is no suite '{config.suite}'; {suggest(config.suite, SUITES)}")
    return SUITES[config.suite](config)
