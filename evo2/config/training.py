"""The sections that set up training: `train`, `compare`, `bpe` and `agent`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from evo2.config.base import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, Section
from evo2.config.models import ModelConfig


class SftMix(Section):
    """Each kind of example's weight in the warm start."""

    a: NonNegativeFloat = 1
    b: NonNegativeFloat = 1
    reflect: NonNegativeFloat = 1


class SftConfig(Section):
    epochs: Annotated[NonNegativeFloat, Field(le=1000)] = 2
    batch: Annotated[PositiveInt, Field(le=4096)] = 8
    learning_rate: PositiveFloat = 2e-4
    min_examples: PositiveInt = 16
    mix: SftMix = SftMix()


class GrpoConfig(Section):
    rounds: Annotated[NonNegativeInt, Field(le=1000)] = 2
    steps: Annotated[PositiveInt, Field(le=1000)] = 10
    group: Annotated[NonNegativeInt, Field(ge=2, le=256)] = 8
    batch: Annotated[PositiveInt, Field(le=256)] = 1
    """How many parents the evolver edits in one step, with a group for each."""
    resample: Annotated[NonNegativeInt, Field(le=16)] = 1
    """How many times a flat group of edits is replaced by one on another parent."""
    learning_rate: PositiveFloat = 1e-5
    temperature: Annotated[NonNegativeFloat, Field(ge=0.1, le=2)] = 1.0
    flat_steps: PositiveInt = 5


class RewardConfig(Section):
    """The evolver's reward. Each penalty is in score units, and is subtracted."""

    tasks: PositiveInt = 16
    pool: PositiveInt | None = None
    malformed: NonNegativeFloat = 0.5
    unapplied: NonNegativeFloat = 0.4
    unstartable: NonNegativeFloat = 0.3
    invalid_crossover: NonNegativeFloat = 0.2
    no_op: NonNegativeFloat = 0.1
    named_files: NonNegativeFloat = 0.02


class TrainConfig(Section):
    runs: list[Path] = []
    parents: list[str] = []
    """More harnesses for GRPO to edit."""
    model: str | None = None
    rank: Annotated[PositiveInt, Field(le=512)] = 16
    modules: list[str] = []
    processes: Annotated[PositiveInt, Field(le=64)] | None = None
    shard: bool | None = None
    quantize: bool | None = None
    offload: bool | None = None
    report_to: list[Literal["mlflow", "tensorboard", "wandb"]] = []
    sft: SftConfig = SftConfig()
    grpo: GrpoConfig = GrpoConfig()
    reward: RewardConfig = RewardConfig()

    @model_validator(mode="after")
    def _can_shard(self) -> Self:
        if self.shard and (self.quantize or self.processes == 1):
            raise ValueError("`shard` needs two `processes` or more, and does not go with `quantize`")
        return self


class CompareConfig(Section):
    evolvers: dict[str, ModelConfig] = {}
    parents: list[str] = []
    samples: Annotated[PositiveInt, Field(le=256)] = 4


BpeStore = Literal["belief", "progress", "experience"]


class BpeConfig(Section):
    mode: Literal["none", "always_on", "inline"] = "inline"
    stores: list[BpeStore] = ["belief", "progress", "experience"]
    experience: Path | None = None
    consolidator: ModelConfig | None = None
    background: bool = False

    @property
    def has_experience(self) -> bool:
        return self.mode != "none" and "experience" in self.stores


class AgentRewardConfig(Section):
    """The weights of the agent's reward. The defaults are those of EvoHarness-RL."""

    solved: NonNegativeFloat = 10
    speed: NonNegativeFloat = 1
    diversity: NonNegativeFloat = 0.5
    anneal_steps: PositiveInt = 150
    repeat: NonNegativeFloat = 0.1
    max_repeats: NonNegativeInt = 10
    invalid: NonNegativeFloat = 0.1


class AgentConfig(Section):
    teacher: ModelConfig | None = None
    teacher_tasks: PositiveInt | None = None
    batch: Annotated[PositiveInt, Field(le=1024)] = 16
    kl: NonNegativeFloat = 0.01
    reward: AgentRewardConfig = AgentRewardConfig()
