"""The options and the result of mining."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from evo2.config.base import Section
from evo2.core.records import Record
from evo2.suites.repository.row import TIMEOUT_S

Command = Annotated[str, Field(pattern=r"^[^\x00]*$"), AfterValidator(str.strip)]
Count = Annotated[int, Field(ge=1, le=100_000)]


class MineOptions(Section):
    test: Command = ""
    """A shell command that exits with 0 if the tests pass. By default pytest, which is installed if need be."""
    setup: Command | None = None
    """A shell command that installs what the tests need. It runs once, with a network."""
    image: str | None = None
    workdir: Annotated[str, Field(pattern=r"^(/[\w-][\w.-]*)+$")] = "/workspace"
    source: Literal["both", "history", "mutation"] = "both"
    count: Count = 100
    """Mining stops when the file has this many tasks from the repository."""
    revision: Annotated[str, Field(pattern=r"^[^\x00\n]+$")] = "HEAD"
    max_commits: Count = 2000
    max_lines: Count = 200
    """The most lines of source that a commit may change, and the longest function to mutate."""
    instructions: Literal["commit", "test", "model"] = "commit"
    timeout_s: Annotated[float, Field(gt=0, le=86_400)] = TIMEOUT_S
    seed: int = 0


class MineResult(Record):
    """What `mine_tasks` left in the task file at `path`."""

    path: str
    tasks: int
    """How many tasks the file now has from this repository."""
    new: int
    """How many of those tasks this call added."""
    groups: int
    """How many groups of related tasks they form. A split keeps each group together."""
    kinds: dict[str, int]
    """How many came from `history` and how many from `mutation`."""
    rejected: dict[str, int]
    """How many candidates were dropped for each reason."""
    tokens: int = 0
    """The tokens that a model spent on writing instructions in this call."""
