"""Progress reports from a running campaign."""

from collections.abc import Callable
from dataclasses import dataclass

from evo2.core.records import Usage

UNITS = {
    "search": "iterations",
    "sft": "steps",
    "update": "sequences",
    "grpo": "steps",
    "compare": "parents",
    "references": "tasks",
    "mine": "tasks",
}


@dataclass(frozen=True)
class Progress:
    """One report to a progress callback: `done` of `total` in a phase, the best score and the bill so far."""

    phase: str
    """Such as `eval`, `check`, `sft` or `grpo`; in a search `seed`, `search`, `select` or `test`. It may be empty."""
    done: int
    total: int
    """Iterations in `search`, steps in training, sequences in an `update`, parents in `compare`, tasks in `references`,
    and else trials."""
    best: float | None
    usage: Usage
    seconds_left: float | None
    message: str = ""
    """Something that has just happened. It may hold a model's words."""
    trials_done: int = 0
    trials_planned: int = 0
    """The trials that this start of the command has finished, and has asked for so far, over all its phases."""

    @property
    def unit(self) -> str:
        """What `done` and `total` count."""
        return UNITS.get(self.phase.rstrip(" 0123456789"), "trials")


ProgressCallback = Callable[[Progress], None]
