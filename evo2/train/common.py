"""What training the evolver and training the agent have in common, besides their stages."""

import contextlib
from collections.abc import Iterator

from evo2.config.training import TrainConfig
from evo2.core.errors import BadInput, BudgetReached, Evo2Error
from evo2.evaluate.context import RunContext

UNSHAPED = {
    "top_p": 1,
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "return_token_ids": True,
}
"""The gradient is that of plain sampling. A setting that is not sent comes from the model's own defaults."""


class ZeroAdvantageError(Evo2Error):
    """The groups have stopped teaching anything."""


def check_has_stage(config: TrainConfig) -> None:
    if not (config.sft.epochs or config.grpo.rounds):
        raise BadInput("train.sft.epochs and train.grpo.rounds are both 0, so there is nothing to do")


@contextlib.contextmanager
def ending(context: RunContext, *, goal: str, done: str) -> Iterator[None]:
    """Record why the block ended. A budget that is reached before the `goal`, and flat groups, are no errors."""
    try:
        yield
    except BudgetReached as cap:
        context.end("budget", f"{cap} was reached before {goal}; raise it and run this again")
    except ZeroAdvantageError as flat:
        context.end("flat", str(flat))
    else:
        context.end("done", done)
