"""What every step of mining shares."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evo2.config.sandbox import SandboxConfig
from evo2.core.episode import TaskSandbox
from evo2.core.files import Files, overlay
from evo2.sandboxes import open_backend
from evo2.sandboxes.base import SandboxBackend, SandboxSpec
from evo2.sandboxes.dependencies import INSTALL_LIMITS
from evo2.sandboxes.sandbox import Sandbox
from evo2.suites import guards
from evo2.suites.mining.options import MineOptions
from evo2.suites.repository.content import TaskSources
from evo2.suites.repository.environment import EXPORTS
from evo2.suites.repository.git_repository import SourceRepository
from evo2.suites.repository.prepared import prepare
from evo2.suites.repository.row import TaskRow

SCRATCH = "/tmp/.evo2/mining"
NOT_CODE = re.compile(
    r"(^|/)(\.[^/]*|docs?)(/|$)|(^|/)[A-Z_-]+$|\.(md|markdown|rst|txt|adoc|html|png|jpe?g|gif|svg|pdf|lock|ipynb)$"
    r"|(^|/)package-lock\.json$"
)


class CandidateDropped(Exception):
    """A candidate makes no sound task. The message is one of a few fixed reasons, so that they can be counted."""


@dataclass(frozen=True)
class TaskDraft:
    row: TaskRow
    subjects: list[str]
    """The functions and tests that the task is about. Tasks that share one are related."""
    prompt: str = ""
    """The prompt for a model that writes the task's instruction."""
    checks: int = 1
    """How many times the grader must pass the task with the fix and fail it without."""


TaskCandidate = tuple[str, Callable[[], TaskDraft]]
"""The id of a possible task, and a function that makes the task or raises CandidateDropped."""


@dataclass
class MiningContext:
    options: MineOptions
    limits: SandboxConfig
    sources: TaskSources
    repo: str
    """The repository's path as the rows give it, relative to the task file."""
    commit: str
    log: Callable[[str], None]
    environment: str | None = None
    hide: list[str] = field(default_factory=list)
    stop: threading.Event = field(default_factory=threading.Event)
    _backends: dict[tuple[str, ...], SandboxBackend] = field(default_factory=dict)

    @property
    def repository(self) -> SourceRepository:
        return self.sources.repository(self.repo)

    @property
    def name(self) -> str:
        return re.sub(r"[^\w.-]+", "-", self.repository.path.name.removesuffix(".git")) or "repo"

    @property
    def exports(self) -> str:
        return EXPORTS if self.environment else ""

    @contextlib.contextmanager
    def open(self, workspace: Files, *, online: bool = False) -> Iterator[TaskSandbox]:
        """Open a sandbox with these files. One that is `online` gets a network, and room to install packages."""
        # The first test run opens the last backend, before there is a second thread.
        if (hide := tuple(self.hide)) not in self._backends:
            private = [self.repository.path, self.sources.folder, *map(Path, hide)]
            self._backends[hide] = open_backend(self.limits, private, needs_images=bool(self.options.image))
            self._backends[hide].attach(self.log, self.stop)
        raised = {key: max(value, getattr(self.limits, key)) for key, value in INSTALL_LIMITS.items() if online}
        spec = SandboxSpec(self.options.workdir, self.options.image, network=online)
        with Sandbox(self._backends[hide], spec, self.limits.model_copy(update=raised), self.stop) as sandbox:
            sandbox.set_up(workspace)
            yield sandbox

    @contextlib.contextmanager
    def checkout(self, commit: str) -> Iterator[TaskSandbox]:
        """Open a sandbox like the one that a task on this commit gets."""
        workdir = self.options.workdir
        inside, installed = self.sources.environment(self.environment).split(workdir) if self.environment else ({}, {})
        with self.open(overlay(inside, self.repository.tree(commit))) as sandbox:
            prepare(sandbox, installed, self.hide)
            yield sandbox

    def close(self) -> None:
        for backend in self._backends.values():
            backend.close()

    def row(self, **fields: Any) -> TaskRow:
        place = self.options.model_dump(include={"image", "workdir", "timeout_s"})
        return TaskRow(repo=self.repo, environment=self.environment, hide=self.hide, **place, **fields)


def is_test(path: str) -> bool:
    in_folder = re.search(r"(^|/)(specs?|testdata|testing|fixtures|__snapshots__)/|[a-z]Tests?\.\w+$|(^|/)test-", path)
    return guards.is_test_file(path) or bool(in_folder) or path.endswith("conftest.py")


def is_source(path: str) -> bool:
    return not (is_test(path) or guards.is_runner_file(path) or NOT_CODE.search(path))
