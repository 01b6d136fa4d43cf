"""What `evo2 tasks check` found, kept in the cache for later searches on the same tasks under the same limits."""

from collections.abc import Collection, Iterable
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.core.episode import Task
from evo2.core.paths import cache_dir, write_atomically
from evo2.core.text import digest

GRADER_VERSION = 2
"""Increase this when a change to the graders can make a stored finding wrong."""


class UnfitTasks:
    def __init__(self, campaign: Campaign, protocol: str) -> None:
        limits = campaign.sandbox.model_dump(include={"image", "memory_mb", "processes", "disk_mb"})
        limits |= {"internet": True} if campaign.sandbox.internet else {}
        self._setting = digest(GRADER_VERSION, protocol, campaign.tasks.test_timeout_s, limits)
        self._folder = cache_dir() / "unfit-tasks"

    def record(self, task: Task, problem: str, untested: Collection[str]) -> None:
        """Store the task's problem. If it has none, forget an earlier one, unless that kind was `untested`."""
        path = self._path(task)
        if problem:
            self._folder.mkdir(exist_ok=True)
            write_atomically(path, problem.encode())
        elif path.exists() and path.read_text() not in untested:
            path.unlink(missing_ok=True)

    def unfit(self, tasks: Iterable[Task]) -> list[str]:
        return sorted(task.id for task in tasks if self._path(task).exists())

    def _path(self, task: Task) -> Path:
        return self._folder / digest(self._setting, task.fingerprint, task.solution and task.solution.fingerprint)[:32]
