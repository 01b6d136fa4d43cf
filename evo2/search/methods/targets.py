"""DGM's choice of what a diagnosis is about. HGM and GEA use it too."""

import random
from collections.abc import Sequence

from evo2.core.records import Node, Trace, Trial
from evo2.search.methods.base import Method

CHANCE = 0.25
EMPTY = "The agent often ends without leaving any answer."
RANDOMNESS = "The model's replies vary. The agent could try more than once, and learn from or choose among its tries."
OVERFLOW = "The agent sends more than the model's context holds."
FAILED = "The agent failed the task below. Find a weakness that it shares with other tasks."


def choose_target(method: Method, number: int, node: Node) -> tuple[str, list[str]]:
    problem, tasks = method.remember(
        f"target/{number}/{node.id}", lambda: draw_target(method.trials(node), method.rng("target", number, node.id))
    )
    return problem, tasks


def draw_target(trials: Sequence[tuple[Trial, Trace]], rng: random.Random) -> tuple[str, list[str]]:
    """A problem, and a task that shows it, if one does."""
    empty = [trial.task for trial, trace in trials if not trace.answer]
    overflowed = [trial.task for trial, trace in trials if any(_overflowed(call.response) for call in trace.calls)]
    failed = [trial.task for trial, _ in trials if trial.score != 1]
    if empty and len(empty) >= 0.1 * len(trials) and rng.random() < CHANCE:
        return EMPTY, [rng.choice(empty)]
    if rng.random() < CHANCE:
        return RANDOMNESS, []
    if overflowed and rng.random() < CHANCE:
        return OVERFLOW, [rng.choice(overflowed)]
    return (FAILED, [rng.choice(failed)]) if failed else (RANDOMNESS, [])


def _overflowed(response: dict[str, dict[str, object]]) -> bool:
    return "choices" not in response and response["error"].get("code") == "context_length_exceeded"
