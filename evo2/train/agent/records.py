"""The records that an agent's runs store."""

from typing import Literal

from evo2.core.records import Interval, Record

BatchStage = Literal["learn", "grpo"]
EvalStage = Literal["untrained", "sft", "grpo"]


class EpisodeStats(Record):
    """Means over some episodes."""

    episodes: int
    success: float
    steps: float
    valid: float | None
    """The share of all their actions that were valid."""
    calls: dict[str, float]
    """An episode's calls to the BPE workspace, by verb."""

    @property
    def harness_calls(self) -> float:
        return sum(self.calls.values())


class EpisodeBatch(Record):
    """Episodes that were played with one policy and one state of Experience."""

    number: int
    stage: BatchStage
    step: int = 0
    tasks: list[str]
    experience: int
    """How many batches that Experience had taken in."""
    play: EpisodeStats | None = None
    """None until the batch is finished."""
    reward: float | None = None
    diversity: float | None = None
    """The weight of the diversity term in the reward."""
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

    stage: EvalStage
    play: EpisodeStats
    by_kind: dict[str, tuple[float, int]]
    gain: Interval | None = None
    p: float | None = None
    """The gain and its p-value are paired with the previous evaluation."""
