"""What a running campaign tells whoever watches."""

from collections.abc import Callable
from dataclasses import dataclass

from evo2.core.records import Usage


@dataclass(frozen=True)
class Progress:
    phase: str
    """`eval`, `grade`, `check`, `compare`, `sft`, `grpo`; in a search `seed`, `search`, `select`, `test`; or empty."""
    done: int
    total: int
    """Iterations in `search`, steps in training, parents in `compare`, and trials in the other phases."""
    best: float | None
    usage: Usage
    seconds_left: float | None
    message: str = ""
    """Something that has just happened. It may hold a model's words."""


Watcher = Callable[[Progress], None]
