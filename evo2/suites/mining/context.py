"""What every step of mining shares."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from evo2.config.sandbox import SandboxConfig
from evo2.core.episode import TaskSandbox
from evo2.core.files import Files, overlay
from evo2.suites import guards
from evo2.suites.mining.options import MineOptions
from evo2.suites.repository.content import Sources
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
    """The functions and tests that it is about. Tasks that share one are related."""
    prompt: str = ""
    """What to ask a model that writes its instruction."""
    checks: int = 1
    """How often it must be graded right, with the fix and without."""


@dataclass(frozen=True)
class Candidate:
    id: str
    make: Callable[[], TaskDraft]


class Sandboxes(Protocol):
    @property
    def limits(self) -> SandboxConfig: ...

    def stop(self) -> None:
        """End whatever runs in them."""

    def open(self, workspace: Files, hide: Sequence[str]) -> AbstractContextManager[TaskSandbox]:
        """A new sandbox with no network."""

    def open_online(self, workspace: Files) -> AbstractContextManager[tuple[TaskSandbox, Mapping[str, str]]]:
        """A new sandbox with a network, and the variables that lead to the host's package indexes."""


@dataclass
class MiningContext:
    options: MineOptions
    sandboxes: Sandboxes
    sources: Sources
    repo: str
    """Its path as the rows give it."""
    commit: str
    log: Callable[[str], None]
    environment: str | None = None
    hide: list[str] = field(default_factory=list)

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
    def open(self, commit: str) -> Iterator[TaskSandbox]:
        """A sandbox like the one that a task on this commit gets."""
        workdir = self.options.workdir
        inside, installed = self.sources.environment(self.environment).split(workdir) if self.environment else ({}, {})
        with self.sandboxes.open(overlay(inside, self.repository.tree(commit)), self.hide) as box:
            prepare(box, installed, self.hide)
            yield box

    def row(self, **fields: Any) -> TaskRow:
        place = self.options.model_dump(include={"image", "workdir", "timeout_s"})
        return TaskRow(repo=self.repo, environment=self.environment, hide=self.hide, **place, **fields)


def is_test(path: str) -> bool:
    in_folder = re.search(r"(^|/)(specs?|testdata|testing|fixtures|__snapshots__)/|[a-z]Tests?\.\w+$|(^|/)test-", path)
    return guards.is_test_file(path) or bool(in_folder) or path.endswith("conftest.py")


def is_source(path: str) -> bool:
    return not (is_test(path) or guards.is_runner_file(path) or NOT_CODE.search(path))
