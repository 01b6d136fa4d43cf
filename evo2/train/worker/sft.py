"""The warm start, on TRL's SFTTrainer."""

import math
import shutil
import time
from collections.abc import Callable

import datasets
import trl
from accelerate import PartialState
from accelerate.utils import broadcast_object_list

from evo2.train.jobs import PADDING, Segment, TrainBatch, TrainJob
from evo2.train.worker.cpu_forward import IGNORED
from evo2.train.worker.lora_model import LoraModel

SAVE_EVERY_S = 120
WARM_UP = 0.05


def train_sft(job: TrainJob, batch: TrainBatch, progress: Callable[[int], None]) -> None:
    """Train on the batch's rows in the order given. A resumed job takes those that are left."""
    size, lora = job.config.sft.batch, LoraModel(job, job.config.sft.learning_rate)
    steps, saved = math.ceil(len(batch.rows) / size), time.monotonic()
    passes = math.ceil(size / job.strategy.processes)
    left: list[Segment] = []
    for step in range(len(lora.losses), steps):
        left += [batch.rows[at % len(batch.rows)].segments[0] for at in range(step * size, (step + 1) * size)]
        left += [PADDING] * (passes * job.strategy.processes - size)

    def on_update() -> None:
        nonlocal saved
        done, is_main = len(lora.losses), PartialState().is_main_process
        if is_main:
            progress(done)
        if done == steps:
            lora.save(batch.to, batch.card, resumable=False)
        # All processes take part in saving, so they go by the first one's clock.
        elif job.partial and broadcast_object_list([time.monotonic() - saved > SAVE_EVERY_S])[0]:
            older = list(job.partial.parent.glob(f"{job.partial.name}*")) if is_main else []
            lora.save(job.partial.with_name(f"{job.partial.name}{done:08}"), batch.card, resumable=True)
            for folder in older:
                shutil.rmtree(folder)
            saved = time.monotonic()

    def rate(done: int) -> float:
        return min((done + 1) / (1 + WARM_UP * steps), 1 - done / steps)

    inputs = [each.prompt_ids + each.completion_ids for each in left]
    dataset = datasets.Dataset.from_dict({"input_ids": inputs, "labels": list(map(_labels, left))})
    arguments = trl.SFTConfig(
        **lora.config_arguments(steps),
        per_device_train_batch_size=1,
        gradient_accumulation_steps=passes,
        max_length=None,  # TRL's own limit would silently cut the completions off the longer prompts
        train_sampling_strategy="sequential",
    )
    trainer = trl.SFTTrainer(args=arguments, train_dataset=dataset, **lora.trainer_arguments(on_update, rate))
    lora.undo_trainer_changes()
    trainer.train()


def _labels(segment: Segment) -> list[int]:
    own = zip(segment.completion_ids, segment.loss_mask, strict=True)
    return [IGNORED] * len(segment.prompt_ids) + [token if has_loss else IGNORED for token, has_loss in own]
