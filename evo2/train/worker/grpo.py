"""GRPO on samples that the campaign has drawn and scored, on TRL's GRPOTrainer. Each order is one update."""

from collections.abc import Iterator
from typing import Any

import datasets
import trl

from evo2.core.text import Json
from evo2.train.jobs import TrainBatch, TrainJob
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


class Feed:
    """Hands the campaign's orders to TRL, one for each update."""

    order: TrainBatch

    def __init__(self, job: TrainJob, orders: Iterator[TrainBatch]) -> None:
        self._job, self._orders = job, orders
        self.network = Network(job, job.config.grpo.learning_rate)

    def trainer(self, kind: type, groups: int, **settings: Any) -> Any:
        """Samples are always the current adapter's own, so no importance ratio or clipping comes into play."""
        config = self._job.config.grpo
        most = config.rounds * config.steps
        arguments = trl.GRPOConfig(
            **self.network.arguments(groups * config.group, most) | settings,
            num_generations=config.group,
            max_completion_length=self._job.max_tokens,
            temperature=config.temperature,
            # TRL's mask would hide a cut-off reply, and leave it in its group's mean.
            mask_truncated_completions=False,
        )
        dataset = datasets.Dataset.from_dict({"prompt": list(map(str, range(groups))) * most})
        hooks = self.network.hooks(self._updated)
        return kind(
            args=arguments, train_dataset=dataset, reward_funcs=self.trials, rollout_func=self._rollout, **hooks
        )

    def trials(self, earned: list[float | None], log_metric: Any, **_: Any) -> list[float | None]:
        for name, value in self.order.metrics.items():
            log_metric(name, value)
        return earned

    def _rollout(self, prompts: list[str], trainer: Any) -> Json:
        """TRL has already repeated each prompt, and gives each process an equal run of rows."""
        self.order = next(self._orders)
        rows = self.order.rows[trainer.accelerator.process_index * len(prompts) :][: len(prompts)]
        return {
            "prompt_ids": [row.prompt for row in rows],
            "completion_ids": [row.reply for row in rows],
            "logprobs": None,
            "earned": [row.reward for row in rows],
        }

    def _updated(self, is_saver: bool) -> None:
        if is_saver:
            self.network.save(self.order.to, self.order.card, resumable=True)


def train_grpo(job: TrainJob, orders: Iterator[TrainBatch]) -> None:
    """Each order is a Proposer group, then a Reflector group."""
    Feed(job, orders).trainer(Trainer, 2, loss_type="dr_grpo", scale_rewards="none", beta=0).train()
