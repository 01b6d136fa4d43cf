"""What the campaign and its trainer processes tell each other, as files in one folder."""

from pathlib import Path
from typing import Literal

from evo2.config.training import TrainConfig
from evo2.core.adapters import AdapterCard
from evo2.core.records import Record

JOB = "job.json"
ALIVE = "alive"
"""The campaign holds a lock on it. The trainer ends when it can take that lock, however the campaign died."""
STOP = "stop"
PROGRESS = "progress"
OPTIMISER = "optimiser.safetensors"


Stage = Literal["sft", "grpo", "episodes"]


class Segment(Record):
    """Turns of an episode, each of whose prompts carries on from the turn before."""

    prompt: list[int]
    rest: list[int]
    own: list[int]
    """1 for each token of the `rest` that the model sampled, and 0 for what it was told in between."""


class TrainRow(Record):
    prompt: list[int]
    reply: list[int]
    reward: float | None = None
    """In GRPO, None takes the row out of its group."""
    stretches: list[Segment] = []
    """For an episode, whose own prompt and reply only hold its place."""


NO_ROW = TrainRow(prompt=[0], reply=[0])


class TrainBatch(Record):
    """Data to train on, and the adapter to make of it."""

    rows: list[TrainRow]
    card: AdapterCard
    to: Path
    metrics: dict[str, float]


class TrainJob(Record):
    stage: Stage
    model: str
    config: TrainConfig
    max_tokens: int
    seed: int
    start: Path | None
    """The adapter to go on from."""
    resumes: bool
    """Whether its optimiser goes on too."""
    partial: Path | None = None
    """SFT saves now and then, to this path with the step's number added."""
    logs: Path
    groups: int = 1
    kl: float = 0
    reference: Path | None = None
    """These three are for episodes: the tasks of a step, and the pull toward an adapter, or else the base model."""


def batch_path(folder: Path, number: int) -> Path:
    return folder / f"order-{number}.json"
