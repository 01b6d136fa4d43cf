"""EvoHarness-RL's reward. Its cost is in steps, not tokens."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

from evo2.config.training import AgentRewardConfig
from evo2.train.agent.episodes import AgentStep


def diversity_weight(weights: AgentRewardConfig, updates: int) -> float:
    """It falls along a cosine, so that the agent first tries every kind of action, and later keeps those that pay."""
    return weights.diversity / 2 * (1 + math.cos(math.pi * min(updates, weights.anneal_steps) / weights.anneal_steps))


def reward(weights: AgentRewardConfig, score: float, moves: Sequence[AgentStep], limit: int, updates: int) -> float:
    actions = [move.action.lower() for move in moves]
    verbs = {found[0] for action in actions if (found := re.search(r"[^\s\[]+", action))}
    repeats = sum(one == other for one, other in pairwise("".join(action.split()) for action in actions))
    return (
        score * (weights.solved + weights.speed * max(0, 1 - len(moves) / limit))
        + diversity_weight(weights, updates) * len(verbs) / max(1, len(moves))
        - weights.repeat * min(repeats, weights.max_repeats)
        - weights.invalid * sum(not move.valid for move in moves)
    )
