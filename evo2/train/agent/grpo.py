"""The steps of multi-turn GRPO, on the campaign's side: play groups of episodes, reward them, and order an update."""

from collections.abc import Sequence
from statistics import fmean

from evo2.config.models import ModelConfig
from evo2.core.adapters import Adapter
from evo2.core.errors import BadInput
from evo2.core.records import ModelCall
from evo2.train.agent.episodes import episode_stats
from evo2.train.agent.records import EpisodeBatch
from evo2.train.agent.reward import diversity_weight, reward
from evo2.train.agent.rollouts import RolloutRunner
from evo2.train.checkpoints import CheckpointManager
from evo2.train.common import UNSHAPED, ZeroAdvantageError
from evo2.train.jobs import NO_ROW, Segment


def with_adapter(config: ModelConfig, adapter: Adapter | None) -> ModelConfig:
    return config.model_copy(update={"adapter": adapter and adapter.folder})


def stretches(calls: Sequence[ModelCall], model: str, context_tokens: int) -> list[Segment]:
    """An episode as it was sampled. A turn whose prompt begins with all of the turn before joins that one's stretch."""
    found: list[Segment] = []
    for call in calls:
        if "choices" not in call.response or call.model not in ("", model):
            continue
        prompt, reply = call.response.get("prompt_token_ids"), call.response["choices"][0].get("token_ids")
        if not prompt or reply is None:
            raise BadInput(
                "the executor's server gave no token ids, which GRPO needs; serve it with vLLM, and do not stream"
            )
        if not reply or len(prompt) + len(reply) > context_tokens:
            continue
        if found and prompt[: len(past := found[-1].prompt + found[-1].rest)] == past:
            last, told = found.pop(), prompt[len(past) :]
            found.append(
                Segment(
                    prompt=last.prompt, rest=last.rest + told + reply, own=last.own + [0] * len(told) + [1] * len(reply)
                )
            )
        else:
            found.append(Segment(prompt=prompt, rest=reply, own=[1] * len(reply)))
    return found


class Grpo:
    def __init__(self, arena: RolloutRunner, stages: CheckpointManager, first: int) -> None:
        """`first` is the number of its first batch."""
        self._arena, self._stages, self._first = arena, stages, first
        self._campaign = arena.context.campaign
        self.newest: str | None = None

    def run(self) -> None:
        """Raises Flat."""
        config, size, flat = self._campaign.train.grpo, self._campaign.agent.batch, 0
        for step in range(1, config.rounds * config.steps + 1):
            # Each pass over the tasks has an order of its own. What is left of one, short of a batch, is passed over.
            epoch, place = divmod(step - 1, len(self._arena.split.search) // size)
            tasks = self._arena.drawn("grpo", epoch)[place * size :][:size]
            batch = self._arena.begin(self._first + step - 1, "grpo", tasks, step)
            is_new = not batch.play
            batch = self._arena.finish(self._step(batch) if is_new else batch)
            self.newest, flat = batch.adapter or self.newest, 0 if batch.adapter else flat + 1
            if is_new:
                self._stages.prune(self.newest)
            if flat >= config.flat_steps:
                raise ZeroAdvantageError(
                    f"in the last {flat} steps each task's episodes all earned the same, so nothing could be learnt; "
                    "raise train.grpo.temperature, or warm start from a teacher, in a new --out"
                )
            if step % config.steps == 0 and self.newest and (self._stages.folder / self.newest).exists():
                self._stages.promote(self.newest)

    def _step(self, batch: EpisodeBatch) -> EpisodeBatch:
        campaign, stages, group = self._campaign, self._stages, self._campaign.train.grpo.group
        executor, weights = campaign.executor, campaign.agent.reward
        policy = (
            executor.model_copy(update={"adapter": stages.folder / self.newest})
            if self.newest
            else with_adapter(executor, stages.in_use())
        )
        with self._arena.player(policy, {**UNSHAPED, "n": 1, "temperature": campaign.train.grpo.temperature}) as player:
            episodes = self._arena.play(batch, player)
        rewards = [reward(weights, each.trial.score or 0, each.moves, each.limit, batch.step - 1) for each in episodes]
        turns = [stretches(each.trace.calls, str(executor.model), executor.context_tokens or 0) for each in episodes]
        rows = [
            NO_ROW.model_copy(update={"reward": earned, "stretches": own})
            for earned, own in zip(rewards, turns, strict=True)
        ]
        groups = [rows[start : start + group] for start in range(0, len(rows), group)]
        teaches = any(
            len({round(row.reward or 0, 9) for row in each}) > 1 and any(row.stretches for row in each)
            for each in groups
        )
        play, name = episode_stats(episodes), stages.step_name(batch.step)
        if teaches and not (stages.folder / name).exists():
            self._arena.context.begin(f"update {batch.step}", lambda: (stages.progress(), sum(map(len, turns))))
            metrics = {"agent/success": play.success, "agent/harness_calls": play.harness_calls}
            stages.update("episodes", batch.step, self.newest, rows, metrics)
        # With their token ids these replies would come to gigabytes, and the traces have them too.
        self._arena.context.replies.forget(call.key for each in episodes for call in each.trace.calls)
        facts = {"play": play, "reward": fmean(rewards), "diversity": diversity_weight(weights, batch.step - 1)}
        return batch.model_copy(update={**facts, "adapter": name if teaches else None})
