"""The parent pool: which variant an iteration starts from."""

import math
import random
from collections.abc import Sequence

from evo2.config.search import PoolConfig, SearchConfig
from evo2.core.records import Node

SCORE_SCALE = 0.1
"""Under the `score` rule, a variant this far behind the best is drawn e times less often."""


def members(levels: Sequence[Sequence[Node]], search: SearchConfig, rng: random.Random) -> list[Node]:
    """For each depth below the seed, its best scorers and a few of the rest, which may be worth repairing."""
    pool, config = [], search.pool
    for level in levels[1:]:
        scored = (node for node in level if node.score is not None)
        ranked = sorted(scored, key=lambda node: -node.merit(search.token_price))
        best, rest = ranked[: config.best_per_depth], ranked[config.best_per_depth :]
        pool += best + rng.sample(rest, min(len(rest), config.others_per_depth))
    return pool


def weights(scores: Sequence[float], config: PoolConfig) -> list[float]:
    if config.rule == "paper":
        return [config.floor + abs(score - 0.5) for score in scores]
    return [config.floor + math.exp((score - max(scores)) / SCORE_SCALE) for score in scores]


def draw_parent(levels: Sequence[Sequence[Node]], search: SearchConfig, rng: random.Random) -> Node:
    pool, config = members(levels, search, rng), search.pool
    if not pool or rng.random() < config.root_chance:
        return rng.choice(levels[0])
    # The paper's rule likes the weak too, so a price there would favour the dear.
    price = 0 if config.rule == "paper" else search.token_price
    return rng.choices(pool, weights([node.merit(price) for node in pool], config))[0]
