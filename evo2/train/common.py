"""What training the evolver and training the agent share, besides checkpoints and the GRPO loop."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from evo2.config.training import TrainConfig
from evo2.core.errors import BadInput, BudgetReached, Evo2Error
from evo2.evaluate.context import RunContext
from evo2.train.jobs import Segment
from evo2.train.records import WarmStart
from evo2.train.student import Tokens


class ZeroAdvantageError(Evo2Error):
    """Too many GRPO steps in a row had no rollout that did better than another of its group."""


@dataclass(frozen=True)
class SftDataset:
    """A warm start's rows, in training order over all epochs, with the tasks and harnesses that they came from."""

    rows: Sequence[Tokens | Segment]
    summary: WarmStart
    tasks: Collection[str] = ()
    harnesses: Collection[str] = ()


def describe_left_out(left_out: Mapping[str, int]) -> str:
    return "; ".join(f"{count} left out as {why}" for why, count in left_out.items() if count) or "none left out"


def check_has_stage(config: TrainConfig) -> None:
    if not (config.sft.epochs or config.grpo.rounds):
        raise BadInput("train.sft.epochs and train.grpo.rounds are both 0, so there is nothing to do")


@contextlib.contextmanager
def record_ending(context: RunContext, *, goal: str, done: str) -> Iterator[None]:
    """Record why the block ended. Reaching the budget before the `goal` is not an error, and nor are flat steps."""
    try:
        yield
    except BudgetReached as cap:
        context.end_run("budget", f"{cap} was reached before {goal}; raise it and run this again")
    except ZeroAdvantageError as flat:
        context.end_run("flat", str(flat))
    else:
        context.end_run("done", done)
