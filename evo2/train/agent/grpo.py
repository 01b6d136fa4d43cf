"""The agent's GRPO step: roll out groups of episodes, give each EvoHarness-RL's reward, and update the executor."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from evo2.config.training import AgentRewardConfig
from evo2.core.errors import BadInput
from evo2.core.records import ModelCall
from evo2.train.agent.episodes import AgentStep, episode_stats
from evo2.train.agent.rollouts import RolloutRunner
from evo2.train.checkpoints import CheckpointManager
from evo2.train.grpo import PLAIN_SAMPLING, GrpoLoop
from evo2.train.jobs import Segment, TrainRow
from evo2.train.segments import join_turns


def diversity_weight(weights: AgentRewardConfig, updates: int) -> float:
    """Anneal the weight along a cosine, so that the agent first tries every kind of action, and then keeps the best."""
    return weights.diversity / 2 * (1 + math.cos(math.pi * min(updates, weights.anneal_steps) / weights.anneal_steps))


def reward(weights: AgentRewardConfig, score: float, moves: Sequence[AgentStep], limit: int, updates: int) -> float:
    """Return an episode's reward. Its speed is counted in steps, not in tokens."""
    actions = [move.action.lower() for move in moves]
    verbs = {found[0] for action in actions if (found := re.search(r"[^\s\[]+", action))}
    repeats = sum(one == other for one, other in pairwise("".join(action.split()) for action in actions))
    # Or in a group that all fail, the episode that gave up first would seem the most diverse.
    length = max(1, len(moves), 0 if score else limit)
    return (
        score * (weights.solved + weights.speed * max(0, 1 - len(moves) / limit))
        + diversity_weight(weights, updates) * len(verbs) / length
        - weights.repeat * min(repeats, weights.max_repeats)
        - weights.invalid * sum(not move.valid for move in moves)
    )


def segments_of(calls: Sequence[ModelCall], model: str, context_tokens: int) -> list[Segment]:
    """Return an episode's tokens as sampled. A turn whose prompt begins with the whole segment before extends it."""
    turns = []
    for call in calls:
        if "choices" not in call.response or call.model not in ("", model):
            continue
        prompt, completion = call.response.get("prompt_token_ids"), call.response["choices"][0].get("token_ids")
        if not prompt or completion is None:
            raise BadInput("the executor's server gave no token ids, which GRPO needs; use vLLM")
        if completion and len(prompt) + len(completion) <= context_tokens:
            turns.append((prompt, completion))
    return join_turns(turns)


class AgentTrainer(GrpoLoop):
    def __init__(self, rollouts: RolloutRunner, checkpoints: CheckpointManager, teacher_batches: int) -> None:
        self._rollouts, self._context, self._teacher_batches = rollouts, rollouts.context, teacher_batches
        # Experience may not have taken in every finished batch before the run was interrupted.
        finished = [rollouts.finish_batch(batch) for batch in rollouts.stored_batches("grpo") if batch.play]
        super().__init__(self._context.campaign.train.grpo, checkpoints, [batch.adapter for batch in finished])

    def step(self, number: int) -> str | None:
        rollouts, checkpoints, campaign = self._rollouts, self.checkpoints, self._context.campaign
        executor, size, weights = campaign.executor, campaign.agent.batch, campaign.agent.reward
        # Each epoch shuffles the tasks anew, and skips those left over that do not fill a batch.
        epoch, index = divmod(number - 1, len(rollouts.split.search) // size)
        tasks = rollouts.shuffled_tasks("grpo", epoch)[index * size :][:size]
        batch = rollouts.start_batch(self._teacher_batches + number, "grpo", tasks, number)
        sampling = {**PLAIN_SAMPLING, "n": 1, "temperature": self.config.temperature}
        with rollouts.policy(checkpoints.adapter(self.latest), sampling) as policy:
            episodes = rollouts.roll_out(batch, policy)
        rewards = [reward(weights, each.trial.score or 0, each.moves, each.limit, number - 1) for each in episodes]
        tokens = [segments_of(each.trace.calls, str(executor.model), executor.context_tokens or 0) for each in episodes]
        rows = [TrainRow(segments=segments, reward=value) for segments, value in zip(tokens, rewards, strict=True)]
        groups = [rows[start : start + self.config.group] for start in range(0, len(rows), self.config.group)]
        stats, adapter = episode_stats(episodes), None
        if not all(map(_is_flat, groups)):
            self._context.begin_phase(f"update {number}", lambda: (checkpoints.progress(), sum(map(len, tokens))))
            metrics = {"agent/success": stats.success, "agent/harness_calls": stats.harness_calls}
            adapter = checkpoints.update("episodes", number, self.latest, rows, metrics)
        # With their token ids these cached replies would come to gigabytes, and the traces hold them too.
        self._context.replies.forget(call.key for each in episodes for call in each.trace.calls)
        results = {"play": stats, "reward": fmean(rewards), "diversity": diversity_weight(weights, number - 1)}
        return rollouts.finish_batch(batch.model_copy(update={**results, "adapter": adapter})).adapter

    def explain_flat_steps(self) -> str:
        return (
            f"in the last {self.config.flat_steps} steps each task's episodes all earned the same, so nothing could be "
            "learnt; raise train.grpo.temperature, or warm start from a teacher, in a new --out"
        )


def _is_flat(group: Sequence[TrainRow]) -> bool:
    return len({round(row.reward or 0, 9) for row in group}) < 2 or not any(row.segments for row in group)
