"""Multi-turn GRPO. TRL ranks a task's episodes, and each episode's advantage falls on the tokens that the model wrote.

A harness may rebuild its prompt at every turn, so an episode is not one sequence. TRL gets a placeholder for each
episode, and its loss is then taken over the stretches behind them.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import peft
import torch
import trl
from safetensors.torch import load_file
from trl.trainer.utils import use_adapter

from evo2.core.adapters import WEIGHTS
from evo2.core.text import Json
from evo2.train.jobs import Segment, TrainBatch, TrainJob
from evo2.train.worker.grpo import Feed

REFERENCE = "ref"
"""TRL's name for its frozen copy of the adapter."""
NOTHING = Segment(prompt=[0], rest=[0], own=[0])


class Trainer(trl.GRPOTrainer):  # type: ignore[misc]
    feed: Feed
    progress: Callable[[int], None]

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        """The advantages are kept here, in the order's order, before TRL shuffles its rows."""
        batch = super()._generate_and_score_completions(inputs)
        self._advantages = self.accelerator.gather(batch["advantages"]).tolist()
        return batch

    def compute_loss(self, model: Any, inputs: Any, *more: Any, **named: Any) -> Any:
        """All but the last stretch are backpropagated here, so that one at a time is in memory.

        The processes take them in turn, and each takes as many, since TRL's loss is a collective operation.
        """
        pairs = zip(self.feed.order.rows, self._advantages, strict=True)
        work = [(stretch, advantage) for row, advantage in pairs for stretch in row.stretches]
        tokens, processes = sum(sum(stretch.own) for stretch, _ in work), self.accelerator.num_processes
        given, work = len(work), [each for each in work if each[1] or self.beta]
        work.sort(key=lambda each: len(each[0].prompt))
        work += [(NOTHING, 0.0)] * (math.ceil(max(1, len(work)) / processes) * processes - len(work))
        *earlier, last = work[self.accelerator.process_index :: processes]
        total = 0.0
        for done, (stretch, advantage) in enumerate(earlier, 1):
            with self.accelerator.no_sync(model):
                loss = super().compute_loss(model, self._inputs(stretch, advantage, tokens))
                self.accelerator.backward(loss)
            total += loss.item()
            if self.accelerator.is_main_process:
                self.progress(given * done // (len(earlier) + 1))
        return super().compute_loss(model, self._inputs(*last, tokens)) + total

    def _inputs(self, stretch: Segment, advantage: float, tokens: int) -> Json:
        device = self.accelerator.device
        prompt, rest, own = (
            torch.tensor([part], device=device) for part in (stretch.prompt, stretch.rest, stretch.own)
        )
        inputs = {
            "prompt_ids": prompt,
            "prompt_mask": torch.ones_like(prompt),
            "completion_ids": rest,
            "completion_mask": torch.ones_like(rest),
            "tool_mask": own,
            "advantages": torch.tensor([advantage], device=device),
            "num_items_in_batch": torch.tensor(tokens, device=device),
        }
        if self.beta:
            whole, network = torch.cat([prompt, rest], dim=1), self.accelerator.unwrap_model(self.model)
            with torch.no_grad(), use_adapter(network, adapter_name=REFERENCE):
                found = self._get_per_token_logps_and_entropies(network, whole, torch.ones_like(whole), rest.shape[1])
            inputs["ref_per_token_logps"] = found[0]
        return inputs


def train_episodes(job: TrainJob, orders: Iterator[TrainBatch], progress: Callable[[int], None]) -> None:
    """`progress` is told how many of an order's stretches are behind it."""
    trainer = make_trainer(job, orders)
    trainer.progress = progress
    trainer.train()


def make_trainer(job: TrainJob, orders: Iterator[TrainBatch]) -> Any:
    feed, rows = Feed(job, orders), job.groups * job.config.grpo.group // job.config.processes
    batching = {"per_device_train_batch_size": rows, "gradient_accumulation_steps": 1}
    trainer = feed.trainer(Trainer, job.groups, loss_type="dapo", scale_rewards="group", beta=job.kl, **batching)
    trainer.feed, model = feed, feed.network.model
    if job.kl:
        # TRL has copied the adapter as it is now, and after a resume that is no longer where GRPO began.
        now = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
        began = load_file(job.reference / WEIGHTS) if job.reference else {key: 0 * value for key, value in now.items()}
        peft.set_peft_model_state_dict(model, began, adapter_name=REFERENCE)
    return trainer
