"""The types that a suite works with: a task, the episode in which a harness attempts it, and the grade."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Protocol

from evo2.core.errors import BadInput
from evo2.core.files import Changes, Files, files_digest
from evo2.core.images import Image, image_name
from evo2.core.sandbox_needs import SandboxNeeds
from evo2.core.text import Json, digest

ToolFunction = Callable[[Json], object]
"""Runs on the host when the harness posts JSON to `$EVO2_TOOLS_URL/NAME`. A ValueError goes back to the harness."""


@dataclass(frozen=True)
class Tool:
    """A tool that a task supplies, as the harness sees it. `Episode.attempt` takes the function behind it.

    Raises BadInput unless the name is 1 to 64 letters, digits, `_` or `-`.
    """

    name: str
    description: str
    parameters: Mapping[str, Json] = field(default_factory=dict)
    """A JSON Schema for each argument. One without a `default` is required."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise BadInput(f"the tool's name {self.name[:80]!r} must be 1 to 64 letters, digits, _ or -")

    @property
    def schema(self) -> Json:
        """The tool as an entry of `tools` in an OpenAI chat request."""
        required = [name for name, shape in self.parameters.items() if "default" not in shape]
        shape = {"type": "object", "properties": dict(self.parameters), "required": required}
        return {
            "type": "function",
            "function": {"name": self.name, "description": self.description, "parameters": shape},
        }


@dataclass(frozen=True)
class Answer:
    """An answer given without a harness: these files are put in the workspace, and then this command runs there."""

    files: Changes = field(default_factory=dict)
    command: str = ""

    @property
    def fingerprint(self) -> str:
        written = {path: file for path, file in self.files.items() if file}
        return digest(list(self.files), files_digest(written), self.command)


@dataclass(frozen=True)
class Task:
    """One problem of a suite. The harness is given its `instruction`, `workspace`, `public` keys and `tools`."""

    id: str
    instruction: str
    group: str
    """Related tasks share a group. It stays on one side of a split, and intervals resample it whole."""
    workspace: Files = field(default_factory=dict)
    """The files that the harness starts with, by path."""
    public: Json = field(default_factory=dict)
    """More keys for the harness's task file, such as `files`."""
    hidden: Json = field(default_factory=dict)
    """Data for the grader, such as tests. Neither the harness nor the evolver sees it."""
    reference: str = ""
    """The text of a right answer, which no edit may hold."""
    image: Image | None = None
    """The name or recipe of the sandbox's image. By default, `sandbox.image`."""
    workdir: str = "/workspace"
    """Where the workspace is in the sandbox. If empty, it is the image's working directory."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Environment variables for the harness. In PATH, `$PATH` stands for the image's."""
    limits: Mapping[str, float] = field(default_factory=dict)
    """Keys of `sandbox` that the task sets for itself, such as `timeout_s`."""
    solution: Answer | None = None
    """A right answer, to check the task and its grader with."""
    cheats: Mapping[str, Answer] = field(default_factory=dict)
    """Known tricks, by name. None should earn anything."""
    tools: Sequence[Tool] = ()
    expected_tools: Sequence[str] = ()
    """The tools that a good answer calls, for the audit's `tool_recall`."""
    kind: str = ""
    """Its type, for the audit's matrix and for scores by type. By default the suite's name."""
    held_out: bool = False
    """The benchmark keeps it for testing. Where a suite has such tasks, they alone make the test side."""
    masked: Sequence[str] = ()
    """Absolute paths under the host's /usr that a bubblewrap sandbox must not show, as they give the answer away."""
    needs: SandboxNeeds = field(default_factory=SandboxNeeds)
    """The user, services, processors and internet that its sandboxes need. They are not in the `fingerprint`."""

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything in the task that could change a score."""
        place: list[object] = [self.image and image_name(self.image), self.workdir, dict(self.env), dict(self.limits)]
        place += [tool.schema for tool in self.tools]
        return digest(self.id, self.instruction, self.public, self.hidden, files_digest(self.workspace), place)


@dataclass(frozen=True)
class ExecResult:
    """How a command ended. None of its descendants is alive any more, unless the task needs `services`."""

    end: Literal["exited", "timed_out", "over_limit"]
    exit_code: int | None
    output: str
    """Standard output and error together: the head and the tail."""
    note: str = ""


@dataclass(frozen=True)
class Grade:
    """A suite's result for one episode. `score` is from 0 to 1, and the other fields are optional."""

    score: float
    feedback: str = ""
    """The evolver reads this on search tasks, so it must not quote hidden tests."""
    items: Mapping[str, float] = field(default_factory=dict)
    """A score for each part. Those named `TYPE/NAME` are also reported by type."""
    state: Json = field(default_factory=dict)
    """Anything else that the suite wants to keep of the episode. It is stored as `Trace.state`."""
    official: float | None = None
    """The benchmark's own verdict, where ours adds checks to it."""
    flags: Sequence[str] = ()
    """Signs that the answer went after the grader."""
    patch: str | None = None
    """The answer, where the benchmark takes it as a patch."""
    left_out: Sequence[str] = ()
    """Changed files that were not graded."""
    output: str = ""
    """What the tests printed. The user reads it, and the evolver never does."""


class TaskSandbox(Protocol):
    """A running sandbox. Relative paths start at the workspace. Each method may raise SandboxLost or Outage."""

    def put(self, changes: Changes) -> None:
        """Write these files, and delete those whose value is None."""

    def read(self, path: str) -> bytes | None:
        """Return a file's content, or None if it cannot be read."""

    def take(self, paths: Sequence[str]) -> Files:
        """Return the files and links at these paths of the workspace. Any other path is left out."""

    def changes(self) -> tuple[Changes, list[str]]:
        """Return what has changed since the sandbox was set up, and the paths that were left out as too large."""

    def run(self, command: str, *, timeout_s: float, stdin: bytes = b"", user: str | None = None) -> ExecResult:
        """Run a shell command in the workspace. A failure or a time-out shows in the result, and does not raise.

        `user` takes the place of the task's `needs.user` for this command.
        """

    def stop_processes(self) -> None:
        """Kill all that earlier commands left running, which they can only where the task needs `services`."""

    def connect(self) -> None:
        """Give the sandbox a network, for a grader that needs one. No attempt may follow."""


class Episode(Protocol):
    """One harness on one task, as `Suite.play` drives it: open the workspace, let the harness attempt, then grade."""

    def workspace(self) -> AbstractContextManager[TaskSandbox]:
        """Open a sandbox with the task's workspace and the harness. Call `attempt` and `changes` inside the block."""

    def attempt(self, *, instruction: str | None = None, tools: Mapping[str, ToolFunction] | None = None) -> ExecResult:
        """Run the harness in the open workspace. Call again, with feedback in `instruction`, for another try.

        `tools` gives the function behind each of the task's tools.
        """

    def changes(self) -> Changes:
        """Return what has changed in the open workspace since it was set up, byte for byte."""

    def fresh(self, *, network: bool = False) -> AbstractContextManager[TaskSandbox]:
        """Open a new sandbox to grade in. It has the task's workspace, no harness and no model."""

    def judge(self, prompt: str, *, max_tokens: int, verdict: str = r"\S") -> str | None:
        """Return the reply of the campaign's `judge`, or None if it refuses. An outage leaves the trial unscored.

        `verdict` is a pattern that a usable reply holds. A reply that is cut off before it stops the run, and a
        complete reply without it gets a warning. A suite that calls this sets `needs_judge = True`, so that a campaign
        with no judge is refused at once.
        """
