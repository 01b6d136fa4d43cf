"""The settings of a campaign."""

import random
from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from evo2.config.base import NonNegativeInt, Section
from evo2.config.budget import BudgetConfig
from evo2.config.lineage import LineageConfig
from evo2.config.models import EvolverConfig, ModelConfig
from evo2.config.sandbox import SandboxConfig
from evo2.config.search import SearchConfig
from evo2.config.tasks import TasksConfig
from evo2.config.training import AgentConfig, BpeConfig, CompareConfig, TrainConfig
from evo2.core.registry import plugin_file
from evo2.core.text import digest


class Campaign(Section):
    """The settings of a campaign, as `load_campaign` reads them. docs/config.md explains each key."""

    harness: str
    executor: ModelConfig
    more_executors: list[ModelConfig] = []
    """More models for the harness, as a router needs. Each answers the requests that name it."""
    evolver: EvolverConfig | None = None
    embedder: ModelConfig | None = None
    judge: ModelConfig | None = None
    tasks: TasksConfig
    bpe: BpeConfig = BpeConfig()
    agent: AgentConfig = AgentConfig()
    search: SearchConfig = SearchConfig()
    train: TrainConfig = TrainConfig()
    compare: CompareConfig = CompareConfig()
    lineage: LineageConfig = LineageConfig()
    sandbox: SandboxConfig = SandboxConfig()
    budget: BudgetConfig = BudgetConfig()
    replay_from: list[Path] = []
    bill_replayed: bool = False
    not_secret: list[str] = []
    """Globs of the harness's files that may be sent and published although they seem to hold a secret."""
    seed: NonNegativeInt = 0
    folder: Path = Field(default=Path(), exclude=True)
    """The folder of the campaign's file. An evolver's command runs there."""
    file: Path | None = Field(default=None, exclude=True)

    @field_validator("executor")
    @classmethod
    def _no_command(cls, executor: ModelConfig) -> ModelConfig:
        if executor.command:
            raise ValueError("an executor cannot be a `command`; give `model`, and `base_url` for a server")
        return executor

    @field_validator("embedder")
    @classmethod
    def _check_embedder(cls, embedder: ModelConfig | None) -> ModelConfig | None:
        if embedder and (embedder.command or embedder.adapter or embedder.provider or embedder.engine):
            raise ValueError(
                "takes no `command`, `adapter`, `provider` or `engine`; give `model`, and `base_url` for a server"
            )
        return embedder

    @model_validator(mode="after")
    def _check_executor_names(self) -> Self:
        names = [self._no_command(each).model for each in (self.executor, *self.more_executors)]
        if len(set(names)) < len(names):
            raise ValueError("more_executors: a request chooses its executor by `model`, so each needs its own")
        return self

    @property
    def executors(self) -> dict[str, ModelConfig]:
        """Every executor, by its config key."""
        return {"executor": self.executor, **{f"more_executors.{n}": m for n, m in enumerate(self.more_executors)}}

    @property
    def helpers(self) -> dict[str, ModelConfig]:
        named = {"embedder": self.embedder, "judge": self.judge}
        return {name: config for name, config in named.items() if config}

    @property
    def reviewers(self) -> dict[str, ModelConfig]:
        return {f"lineage.reviewers.{index}": config for index, config in enumerate(self.lineage.reviewers)}

    @property
    def plugin_files(self) -> set[Path]:
        """The files from which the campaign loads code on the host."""
        models = [*self.executors.values(), *self.helpers.values(), *self.reviewers.values(), self.evolver_model]
        names = [self.search.method, self.search.evolver, self.search.objective, self.sandbox.backend]
        names += [*(part.suite for part in self.tasks.parts), *(model.provider_name for model in models)]
        return set(filter(None, map(plugin_file, names)))

    @property
    def evolver_section(self) -> str:
        """The config key that sets up the evolver's model, for messages."""
        return "evolver" if self.evolver and self.evolver.names_a_model else "executor"

    @property
    def evolver_model(self) -> EvolverConfig:
        """The evolver's model. By default it is the executor, without its adapter, `max_tokens` and `params`."""
        if self.evolver and self.evolver.names_a_model:
            return self.evolver
        inherited: dict[str, object] = vars(self.executor) | {"adapter": None, "max_tokens": None, "params": {}}
        return (self.evolver or EvolverConfig()).model_copy(update=inherited)


def seeded_rng(campaign: Campaign, *purpose: object) -> random.Random:
    """A generator that depends only on the random seed and the purpose, so that a resumed run draws the same."""
    return random.Random(digest(campaign.seed, *purpose))
