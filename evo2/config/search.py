"""The `search` section of a campaign file."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from evo2.config.base import Fraction, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, Section
from evo2.core.registry import PluginName


class PoolConfig(Section):
    """The parent pool. With none of these set, a search that races builds on its leader instead."""

    rule: Literal["paper", "score"] | None = None
    root_chance: Fraction = 0.2
    floor: PositiveFloat = 0.05
    best_per_depth: PositiveInt = 2
    others_per_depth: NonNegativeInt = 1


MAX_GOAL_CHARS = 4000
SCALING = ("parallel", "sequential")
CONTROLS = ("random", *SCALING)
"""The methods that ask no evolver."""


class RacingConfig(Section):
    enabled: bool = True
    trials: PositiveInt | None = None
    first: PositiveInt | None = None
    round: PositiveInt = 8
    risk: Fraction = 0.005
    outcomes: Path | None = None


class SaturationConfig(Section):
    variants: PositiveInt = 12
    gain: Annotated[PositiveFloat, Field(le=1)] = 0.01
    stop: bool = False


class SearchConfig(Section):
    """The method of a search, and how far it goes. docs/config.md explains each key."""

    method: PluginName = "evo2"
    options: dict[str, Any] = {}
    """The method's own settings, which it checks."""
    evolver: PluginName = "model"
    objective: PluginName = "score"
    margin: Annotated[PositiveFloat, Field(lt=1)] = 0.05
    """With cost as the objective, how far the score may fall."""
    goal: Annotated[str, Field(max_length=MAX_GOAL_CHARS)] = ""
    """The user's own words to the evolver."""
    iterations: NonNegativeInt = 20
    variants: PositiveInt | None = None
    racing: RacingConfig = RacingConfig()
    saturation: SaturationConfig = SaturationConfig()
    token_price: NonNegativeFloat = 0
    reflector: bool = True
    crossover: bool = True
    concurrency: PositiveInt | None = None
    edits: Literal["any", "write", "adopt"] = "any"
    recoveries: NonNegativeInt = 2
    offered: PositiveInt = 8
    show_donor_patch: bool = True
    finalists: PositiveInt = 3
    adaptive_test: bool = True
    """Whether the test may stop early on a large gain, and sample its tasks by an outcome table."""
    report: Literal["winner", "better-of-top-two"] = "winner"
    pool: PoolConfig = PoolConfig()
    builtin_strategies: bool = True
    library: list[Path] = []
    prompts: Path | None = None

    @property
    def cost_margin(self) -> float | None:
        """The margin if cost is the objective, and otherwise None."""
        return self.margin if self.objective == "cost" else None

    @property
    def shares_edits(self) -> bool:
        """Whether one branch's edits are offered to another."""
        return self.method == "evo2" and self.crossover
