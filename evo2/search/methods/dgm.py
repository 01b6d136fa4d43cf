"""The Darwin Gödel Machine (Zhang et al., 2025): an archive, parents by score and few children, and two stages."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from evo2.config.base import Fraction, Section
from evo2.core.records import SEED, Node, Trace, Trial
from evo2.search.methods.base import Method

CHANCE = 0.25
"""The chance of drawing each of the first three problems below, where it applies."""
EMPTY = "The agent often ends without leaving any answer."
RANDOMNESS = "The model's replies vary. The agent could try more than once, and learn from or choose among its tries."
OVERFLOW = "The agent sends more than the model's context holds."
FAILED = "The agent failed the task below. Find a weakness that it shares with other tasks."


def parent_weights(scores: Sequence[float], children: Sequence[int]) -> list[float]:
    return [
        1 / (1 + math.exp(-10 * (score - 0.5))) / (1 + count) for score, count in zip(scores, children, strict=True)
    ]


class Dgm(Method):
    class Options(Section):
        first_stage: Fraction = 1 / 6
        gate: Fraction = 0.4

    def parent(self, number: int) -> Node:
        archive = self.archive()
        children = Counter(node.parent for node in archive)
        scores = [fmean(self.outcomes(node).values()) for node in archive]
        return self.rng("parent", number).choices(archive, parent_weights(scores, [children[n.id] for n in archive]))[0]

    def iterate(self, number: int, parent: Node) -> None:
        self.improve(number, parent, [])

    def improve(self, number: int, parent: Node, others: Sequence[Node]) -> None:
        """Diagnose, edit and score in two stages. The diagnosis also sees one failure of each of the `others`."""
        targets = [choose_target(self, number, node) for node in (parent, *others)]
        cases = [(node, task) for node, (_, tasks) in zip((parent, *others), targets, strict=True) for task in tasks]
        child = self.propose(number, parent, self.diagnose(number, parent, targets[0][0], cases))
        first = self.tasks[: max(1, round(self.options.first_stage * len(self.tasks)))]
        self.run((child, task) for task in first)
        answered = any(trace.answer for trial, trace in self.trials(child) if trial.task in first)
        if answered and fmean(self.outcomes(child)[task] for task in first) >= self.options.gate:
            self.run((child, task) for task in self.tasks)
        self.remember(f"archived/{child.id}", lambda: answered)

    def archive(self) -> list[Node]:
        """Return the seed harness, and each finished child that left an answer to some task of the first stage."""
        done = {f"{iteration.number}a" for iteration in self.iterations() if iteration.done}
        return [
            node
            for node in self.variants()
            if node.id == SEED or (node.id in done and self.remember(f"archived/{node.id}", bool))
        ]


def choose_target(method: Method, number: int, node: Node) -> tuple[str, list[str]]:
    problem, tasks = method.remember(
        f"target/{number}/{node.id}", lambda: draw_target(method.trials(node), method.rng("target", number, node.id))
    )
    return problem, tasks


def draw_target(trials: Sequence[tuple[Trial, Trace]], rng: random.Random) -> tuple[str, list[str]]:
    """Draw the problem that a diagnosis is about, and a task that shows it, if one does."""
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
