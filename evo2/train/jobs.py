"""The files through which the campaign sends work to its trainer processes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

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
"""`grpo` is the evolver's GRPO, and `episodes` is the agent's. Each names a folder of logs."""


class Segment(Record):
    """One sequence of tokens: a turn, or several turns if each one's prompt continues the turn before."""

    prompt_ids: list[int]
    completion_ids: list[int]
    loss_mask: list[int]
    """1 for each completion token that the model sampled, and 0 for those that it was given between turns."""


class TrainRow(Record):
    """An SFT example or a rollout. In GRPO, a row with no reward only pads its group."""

    segments: list[Segment] = []
    reward: float | None = None

    @classmethod
    def single_turn(cls, prompt_ids: list[int], completion_ids: list[int], reward: float | None = None) -> Self:
        segment = Segment(prompt_ids=prompt_ids, completion_ids=completion_ids, loss_mask=[1] * len(completion_ids))
        return cls(segments=[segment], reward=reward)


class TrainBatch(Record):
    """Rows to train on, and the folder to write the adapter `to`."""

    rows: list[TrainRow]
    card: AdapterCard
    to: Path
    metrics: dict[str, float] = {}


@dataclass(frozen=True)
class Strategy:
    """How the trainer holds the model. The fields are keys of `train`."""

    processes: int = 1
    shard: bool = False
    quantize: bool = False
    offload: bool = False

    @classmethod
    def as_configured(cls, config: TrainConfig) -> Self:
        """Return the strategy that has only what the settings ask for."""
        processes = config.processes or (2 if config.shard else 1)
        return cls(processes, bool(config.shard), bool(config.quantize), bool(config.offload))


class TrainJob(Record):
    """What a trainer process is started with."""

    stage: Stage
    model: str
    config: TrainConfig
    max_tokens: int
    row_tokens: int = 0
    """The longest row that may come, with its prompt. `TrainerProcess` chooses the `strategy` by it."""
    strategy: Strategy = Strategy()
    seed: int
    start: Path | None
    resumes: bool
    """Training continues from the adapter `start`, and if it `resumes`, from that adapter's optimiser too."""
    partial: Path | None = None
    """SFT saves its checkpoints to this path, with the step's number added."""
    logs: Path
    groups: int = 1
    kl: float = 0
    reference: Path | None = None
    """A GRPO batch has so many `groups`. The `kl` penalty pulls toward the `reference`, or else the base model."""


PADDING = Segment(prompt_ids=[0], completion_ids=[0], loss_mask=[0])
"""A segment with no loss, for a process that has nothing to do in a step that all must take."""


def batch_path(folder: Path, number: int) -> Path:
    return folder / f"batch-{number}.json"
