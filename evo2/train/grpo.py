"""The loop of GRPO steps on the campaign's side, for the evolver and the agent alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from evo2.config.training import GrpoConfig
from evo2.train.checkpoints import CheckpointManager
from evo2.train.common import ZeroAdvantageError

PLAIN_SAMPLING = {
    "top_p": 1,
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "seed": None,  # a fixed one would make a group's samples all alike
    "return_token_ids": True,
}
"""The gradient assumes plain sampling, and a setting that is not sent would come from the model's own defaults."""


class GrpoLoop(ABC):
    """Runs rounds of steps. A step is flat, and makes no update, if each group's rollouts all got the same reward."""

    def __init__(self, config: GrpoConfig, checkpoints: CheckpointManager, adapters: list[str | None]) -> None:
        """`adapters` names the adapter that each finished step made, with None for a flat step."""
        self.config, self.checkpoints, self.adapters = config, checkpoints, adapters

    @abstractmethod
    def step(self, number: int) -> str | None:
        """Sample and score rollouts, update unless they are flat, and store the step. Return the new adapter's name."""

    @abstractmethod
    def explain_flat_steps(self) -> str:
        """Say why the last `flat_steps` steps were flat, and what to change."""

    @property
    def latest(self) -> str | None:
        return next(filter(None, reversed(self.adapters)), None)

    def run_round(self, number: int, before_step: Callable[[], None] = lambda: None) -> None:
        """Take the steps that this round still lacks, and promote the latest adapter. Raises ZeroAdvantageError."""
        while len(self.adapters) < number * self.config.steps:
            self._stop_if_flat()
            before_step()
            self.adapters.append(self.step(len(self.adapters) + 1))
            self.checkpoints.prune(self.latest)
        if len(self.adapters) == number * self.config.steps:
            self._stop_if_flat()
            if self.latest:
                self.checkpoints.promote(self.latest)

    def _stop_if_flat(self) -> None:
        if len(self.adapters) >= self.config.flat_steps and not any(self.adapters[-self.config.flat_steps :]):
            raise ZeroAdvantageError(self.explain_flat_steps())
