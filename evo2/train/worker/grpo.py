"""GRPO on rollouts that the campaign has sampled and scored. Each batch from the campaign is one update.

A harness may rebuild its prompt at every turn, so a rollout is a list of segments, not one sequence. TRL computes each
rollout's advantage within its group, and its loss is then taken segment by segment, on the tokens that were sampled.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import datasets
import peft
import torch
import trl
from safetensors.torch import load_file
from trl.trainer.utils import pad, use_adapter

from evo2.core.adapters import WEIGHTS
from evo2.core.text import Json
from evo2.train.jobs import PADDING, TrainBatch, TrainJob, TrainRow
from evo2.train.worker.lora_model import LoraModel
from evo2.train.worker.microbatches import Sample, merge_equal, microbatches

REFERENCE = "ref"
"""TRL's name for its frozen copy of the adapter."""


class GrpoTrainer(trl.GRPOTrainer):  # type: ignore[misc]
    """Trains the evolver by Dr. GRPO, or the agent with scaled rewards and DAPO's mean over the sampled tokens."""

    def __init__(self, job: TrainJob, batches: Iterator[TrainBatch], progress: Callable[[int], None]) -> None:
        """`progress` is told how many segments of the current batch are done."""
        self._batches, self._progress, self._is_agent = batches, progress, job.stage == "episodes"
        config, self._lora = job.config.grpo, LoraModel(job, job.config.grpo.learning_rate)
        steps = config.rounds * config.steps
        groups_each = math.ceil(job.groups / job.strategy.processes)
        groups = groups_each * job.strategy.processes
        arguments = trl.GRPOConfig(
            **self._lora.config_arguments(steps),
            per_device_train_batch_size=groups_each * config.group,
            num_generations=config.group,
            max_completion_length=job.max_tokens,
            temperature=config.temperature,
            # This loss divides by a count that `compute_loss` gives it, which is all that sets Dr. GRPO's apart.
            loss_type="dapo",
            scale_rewards="group" if self._is_agent else "none",
            beta=job.kl,
            # TRL's mask would hide a truncated completion, but leave its reward in the mean of its group.
            mask_truncated_completions=False,
        )
        super().__init__(
            args=arguments,
            train_dataset=datasets.Dataset.from_dict({"prompt": list(map(str, range(groups))) * steps}),
            reward_funcs=self.trials,
            rollout_func=self._next_rollouts,
            **self._lora.trainer_arguments(lambda: self._lora.save(self._batch.to, self._batch.card, resumable=True)),
        )
        self._lora.undo_trainer_changes(config.temperature)
        if job.kl:
            # TRL has copied the adapter as it is now, and after a resume that is no longer where GRPO began.
            now = peft.get_peft_model_state_dict(self._lora.model, save_embedding_layers=False)
            first = load_file(job.reference / WEIGHTS) if job.reference else {key: 0 * now[key] for key in now}
            peft.set_peft_model_state_dict(self._lora.model, first, adapter_name=REFERENCE)

    def trials(self, rewards: list[float | None], log_metric: Any, **_: Any) -> list[float | None]:
        """Give TRL the campaign's rewards. Trackers show them under this method's name."""
        for name, value in self._batch.metrics.items():
            log_metric(name, value)
        return rewards

    def compute_loss(self, model: Any, *_: Any, **__: Any) -> Any:
        """Return the batch's loss. All passes but the last are backpropagated here, so only one is in memory.

        Each process takes the same number of passes, since TRL's loss is a collective operation. Rollouts always
        come from the current adapter, so no importance ratio or clipping comes into play.
        """
        rows, processes = self._batch.rows, self.accelerator.num_processes
        segments = [(each, value) for row, value in zip(rows, self._advantages, strict=False) for each in row.segments]
        sampled = sum(sum(segment.loss_mask) for segment, _ in segments)
        tokens = sampled if self._is_agent else len(rows) * self.max_completion_length
        samples = [each for each in merge_equal(segments) if each.advantage or self.beta]
        work = microbatches(samples, share_prompts=self._lora.can_share_prompts)
        work += [[Sample(PADDING, 0.0)]] * (math.ceil(max(1, len(work)) / processes) * processes - len(work))
        *earlier, last = work[self.accelerator.process_index :: processes]
        # DDP heeds `no_sync`, and a sharded model's adapter heeds this.
        total, self.accelerator.sync_gradients = 0.0, False
        for done, together in enumerate(earlier, 1):
            with self.accelerator.no_sync(model):
                loss = super().compute_loss(model, self._loss_inputs(together, tokens))
                self.accelerator.backward(loss)
            total += loss.item()
            if self.accelerator.is_main_process:
                self._progress(len(segments) * done // (len(earlier) + 1))
        self.accelerator.sync_gradients = True
        return super().compute_loss(model, self._loss_inputs(last, tokens)) + total

    def _next_rollouts(self, prompts: list[str], trainer: Any) -> Json:
        """Return this process's share of the next batch. Padding stands in for an episode's many segments."""
        self._batch = next(self._batches)
        rows = self._batch.rows[self.accelerator.process_index * len(prompts) :][: len(prompts)]
        rows += [TrainRow()] * (len(prompts) - len(rows))
        segments = [row.segments[0] if row.segments and not self._is_agent else PADDING for row in rows]
        return {
            "prompt_ids": [segment.prompt_ids for segment in segments],
            "completion_ids": [segment.completion_ids for segment in segments],
            "logprobs": None,
            "rewards": [row.reward for row in rows],
        }

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        """Keep the advantages in the order of the batch's rows, before TRL shuffles them."""
        scored = super()._generate_and_score_completions(inputs)
        self._advantages = self.accelerator.gather(scored["advantages"]).tolist()
        return scored

    def _loss_inputs(self, samples: list[Sample], tokens: int) -> Json:
        def padded(rows: Iterable[list[int]]) -> Any:
            return pad([torch.tensor(row, device=self.accelerator.device) for row in rows])

        prompt = padded(each.segment.prompt_ids for each in samples)
        completion = padded(each.segment.completion_ids for each in samples)
        inputs = {
            "prompt_ids": prompt,
            "prompt_mask": torch.ones_like(prompt),
            "completion_ids": completion,
            "completion_mask": padded([1] * len(each.segment.completion_ids) for each in samples),
            # TRL multiplies each token's loss by this mask, so it can carry the count too.
            "tool_mask": padded([each.count * own for own in each.segment.loss_mask] for each in samples),
            "advantages": torch.tensor([each.advantage for each in samples], device=prompt.device),
            "num_items_in_batch": torch.tensor(tokens, device=prompt.device),
        }
        if self.beta:
            ids, model = torch.cat([prompt, completion], dim=1), self.accelerator.unwrap_model(self.model)
            mask = torch.cat([inputs["prompt_mask"], inputs["completion_mask"]], dim=1)
            with torch.no_grad(), use_adapter(model, adapter_name=REFERENCE):
                found = self._get_per_token_logps_and_entropies(model, ids, mask, completion.shape[1])
            inputs["ref_per_token_logps"] = found[0]
        return inputs
