"""The terms on which a suite meets a harness. The suite owns the episode; the trial lends it sandboxes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Literal, Protocol

from evo2.core.files import Changes, Files
from evo2.core.text import Json

Tool = Callable[[Json], Json]
"""Runs on the host when the harness posts JSON to `$EVO2_TOOLS_URL/NAME`. A ValueError goes back to the harness."""


@dataclass(frozen=True)
class Task:
    id: str
    instruction: str
    group: str
    """Related tasks share a group. It stays on one side of a split, and intervals resample it whole."""
    workspace: Files = field(default_factory=dict)
    public: Json = field(default_factory=dict)
    """More keys for the harness's task file, such as `files`."""
    hidden: Json = field(default_factory=dict)
    """For the grader alone."""
    reference: str = ""
    """A right answer, which no edit may hold."""
    image: str | None = None
    workdir: str = "/workspace"


@dataclass(frozen=True)
class Ran:
    """How a command ended. None of its descendants is alive any more."""

    end: Literal["exited", "timed_out", "over_limit"]
    exit_code: int | None
    output: str
    """Standard output and error together: the head and the tail."""
    note: str = ""


@dataclass(frozen=True)
class Grade:
    score: float
    feedback: str = ""
    """The evolver reads this on search tasks, so it must not quote hidden tests."""
    items: Mapping[str, float] = field(default_factory=dict)
    state: Json = field(default_factory=dict)


class Box(Protocol):
    """A running sandbox. Relative paths start at the workspace. Each method may raise SandboxLost or Outage."""

    def put(self, changes: Changes) -> None: ...

    def read(self, path: str) -> bytes | None: ...

    def run(self, command: str, *, timeout_s: float, stdin: bytes = b"") -> Ran: ...


class Episode(Protocol):
    def workspace(self) -> AbstractContextManager[Box]:
        """A sandbox with the task's workspace and the harness."""

    def attempt(self, *, instruction: str | None = None, tools: Mapping[str, Tool] | None = None) -> Ran:
        """Run the harness in the open workspace. Call again, with feedback in `instruction`, for another try."""

    def changes(self) -> Changes:
        """What differs in the open workspace since it was set up, byte for byte."""

    def fresh(self) -> AbstractContextManager[Box]:
        """A new sandbox with the task's workspace, no harness and no model."""


class Suite(Protocol):
    @property
    def protocol(self) -> str:
        """What the harness sees and how it is graded. It is printed beside every score."""

    @property
    def tasks(self) -> Sequence[Task]: ...

    def play(self, task: Task, episode: Episode) -> Grade: ...
