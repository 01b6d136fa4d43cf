"""Interleaved GRPO, on TRL's GRPOTrainer. Each order is one update: a Proposer group, then a Reflector group."""

from collections.abc import Iterator
from typing import Any

import datasets
import trl

from evo2.core.text import Json
from evo2.train.jobs import Job, Order
from evo2.train.worker.network import Network


class Trainer(trl.GRPOTrainer):  # type: ignore[misc]
    def compute_loss(self, model: Any, inputs: Any, *more: Any, **named: Any) -> Any:
        """The same loss for less work: TRL pads a row to the longest prompt, and runs rows that teach nothing.

        Such a row keeps two tokens, since every process must make the same number of backward passes.
        """
        teaches = bool(inputs["advantages"].any())
        prompt, reply = (int(inputs["prompt_mask"].sum()), None) if teaches else (1, 1)
        inputs = inputs | {key: inputs[key][:, -prompt:] for key in ("prompt_ids", "prompt_mask")}
        inputs = inputs | {key: inputs[key][:, :reply] for key in ("completion_ids", "completion_mask")}
        return super().compute_loss(model, inputs, *more, **named)


def train_grpo(job: Job, orders: Iterator[Order]) -> None:
    """Samples are always the current adapter's own, so no importance ratio or clipping comes into play."""
    config, network = job.config.grpo, Network(job, job.config.grpo.learning_rate)
    order: Order

    def rollout(prompts: list[str], trainer: Any) -> Json:
        """TRL has already repeated each prompt, and gives each process an equal run of rows."""
        nonlocal order
        order = next(orders)
        rows = order.rows[trainer.accelerator.process_index * len(prompts) :][: len(prompts)]
        return {
            "prompt_ids": [row.prompt for row in rows],
            "completion_ids": [row.reply for row in rows],
            "logprobs": None,
            "earned": [row.reward for row in rows],
        }

    def trials(earned: list[float | None], log_metric: Any, **_: Any) -> list[float | None]:
        for name, value in order.metrics.items():
            log_metric(name, value)
        return earned

    def updated(is_saver: bool) -> None:
        if is_saver:
            network.save(order.to, order.card, resumable=True)

    most = config.rounds * config.steps
    arguments = trl.GRPOConfig(
        **network.arguments(2 * config.group, most),
        num_generations=config.group,
        loss_type="dr_grpo",
        scale_rewards="none",
        max_completion_length=job.max_tokens,
        temperature=config.temperature,
        beta=0,
        # A cut-off reply comes with no reward, which masks it. TRL's mask would leave it in its group's mean.
        mask_truncated_completions=False,
    )
    dataset = datasets.Dataset.from_dict({"prompt": ["proposer", "reflector"] * most})
    hooks = network.hooks(updated)
    Trainer(args=arguments, train_dataset=dataset, reward_funcs=trials, rollout_func=rollout, **hooks).train()
