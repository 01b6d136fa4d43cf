"""What agent training stores."""

from typing import Literal

from evo2.core.records import Interval, Record


class EpisodeStats(Record):
    """Means over some episodes."""

    episodes: int
    success: float
    steps: float
    valid: float | None
    """The share of all their actions."""
    calls: dict[str, float]
    """To the BPE workspace in one episode, by verb."""

    @property
    def harness_calls(self) -> float:
        return sum(self.calls.values())


class EpisodeBatch(Record):
    """Episodes that were played with one policy and one state of Experience."""

    number: int
    stage: Literal["learn", "grpo"]
    step: int = 0
    tasks: list[str]
    experience: int
    """How many batches that Experience had taken in."""
    play: EpisodeStats | None = None
    """None until it is done."""
    reward: float | None = None
    diversity: float | None = None
    """The weight of that term in the reward."""
    adapter: str | None = None
    """The folder that the update made. None if every group was flat."""


class Consolidation(Record):
    """One call to the consolidator."""

    batch: int
    kind: str
    model: str
    prompt: str = ""
    reply: str = ""
    reasoning: str = ""
    edits: dict[str, int] = {}
    problem: str = ""
    """Why nothing was changed."""


class HeldOutEval(Record):
    """One policy on the test tasks, with Experience frozen."""

    stage: Literal["untrained", "sft", "grpo"]
    play: EpisodeStats
    by_kind: dict[str, tuple[float, int]]
    gain: Interval | None = None
    p: float | None = None
    """Both are paired with the exam before."""
