"""The parent pool: which variant an iteration starts from."""

import math
import random
from collections.abc import Callable, Sequence

from evo2.config.search import PoolConfig
from evo2.core.records import Node

SCORE_SCALE = 0.1
"""Under the `score` rule, a variant this far behind the best is drawn e times less often."""


def members(
    levels: Sequence[Sequence[Node]], config: PoolConfig, value: Callable[[Node], float], rng: random.Random
) -> list[Node]:
    """Return the pool: at each depth below the seed harness, the best and a few others that may be worth fixing."""
    pool = []
    for level in levels[1:]:
        scored = (node for node in level if node.score is not None)
        ranked = sorted(scored, key=value, reverse=True)
        best, rest = ranked[: config.best_per_depth], ranked[config.best_per_depth :]
        pool += best + rng.sample(rest, min(len(rest), config.others_per_depth))
    return pool


def weights(scores: Sequence[float], config: PoolConfig) -> list[float]:
    if config.rule != "score":
        return [config.floor + abs(score - 0.5) for score in scores]
    return [config.floor + math.exp((score - max(scores)) / SCORE_SCALE) for score in scores]


def draw_parent(
    levels: Sequence[Sequence[Node]], config: PoolConfig, value: Callable[[Node], float], rng: random.Random
) -> Node:
    pool = members(levels, config, value, rng)
    if not pool or rng.random() < config.root_chance:
        return rng.choice(levels[0])
    # The paper's rule favours weak variants too, so a price on tokens there would favour expensive ones.
    scores = [value(node) if config.rule == "score" else node.score or 0 for node in pool]
    return rng.choices(pool, weights(scores, config))[0]
