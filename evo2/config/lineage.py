"""The `lineage` section of a campaign file."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from evo2.config.base import Fraction, NonNegativeFloat, NonNegativeInt, PositiveInt, Section
from evo2.config.models import ModelConfig


class LineageConfig(Section):
    """The guardrails of an agent in service. They are the owner's, and no edit can reach them."""

    branch: str = "evo2/live"
    home: Path = Path("lineage")
    mode: Literal["light", "advanced", "pro"] = "advanced"
    constitution: Path | None = None
    protected: list[str] = []
    reviewers: list[ModelConfig] = []
    quorum: PositiveInt | None = None
    checklist: dict[str, str] = {}
    approval: bool | None = None
    tolerance: Fraction = 0
    max_cost_ratio: Annotated[NonNegativeFloat, Field(ge=1)] = 3
    max_diff_chars: PositiveInt = 60_000
    regression_tasks: NonNegativeInt = 20
    crashes: PositiveInt = 3
    recurs: PositiveInt = 2
    tries: PositiveInt = 2
    failures: PositiveInt = 3
    reserve: Annotated[NonNegativeFloat, Field(lt=1)] = 0.1
    score_every: NonNegativeInt = 1

    @model_validator(mode="after")
    def _check_reviewers(self) -> Self:
        if self.approval is False and not self.reviewers:
            raise ValueError("with no `reviewers`, a person must approve; add some, or remove `approval`")
        if self.quorum and self.quorum > len(self.reviewers):
            raise ValueError(f"a `quorum` of {self.quorum} needs that many `reviewers`")
        return self

    @property
    def reviews_needed(self) -> int:
        return self.quorum or min(2, len(self.reviewers))

    @property
    def needs_approval(self) -> bool:
        return bool(self.approval) or not self.reviewers
