"""The warm start, on TRL's SFTTrainer."""

import math
import shutil
import time
from collections.abc import Callable

import datasets
import trl

from evo2.train.jobs import Segment, TrainBatch, TrainJob
from evo2.train.worker.cpu_forward import IGNORED, use_cpu_forward
from evo2.train.worker.lora_model import LoraModel

SAVE_EVERY_S = 120
WARM_UP = 0.05


def train_sft(job: TrainJob, batch: TrainBatch, progress: Callable[[int], None]) -> None:
    """Train on the batch's rows in the order given. A resumed job takes those that are left."""
    size, lora = job.config.sft.batch, LoraModel(job, job.config.sft.learning_rate)
    steps, saved = math.ceil(len(batch.rows) / size), time.monotonic()
    left = [batch.rows[at % len(batch.rows)].segments[0] for at in range(len(lora.losses) * size, steps * size)]

    def on_update() -> None:
        nonlocal saved
        progress(done := len(lora.losses))
        if done == steps:
            lora.save(batch.to, batch.card, resumable=False)
        elif job.partial and time.monotonic() - saved > SAVE_EVERY_S:
            older = list(job.partial.parent.glob(f"{job.partial.name}*"))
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
        gradient_accumulation_steps=size // job.config.processes,
        max_length=None,  # TRL's own limit would silently cut the completions off the longer prompts
        train_sampling_strategy="sequential",
    )
    trainer = trl.SFTTrainer(args=arguments, train_dataset=dataset, **lora.trainer_arguments(on_update, rate))
    if arguments.use_cpu:
        use_cpu_forward(lora.model.get_base_model())
    trainer.train()


def _labels(segment: Segment) -> list[int]:
    own = zip(segment.completion_ids, segment.loss_mask, strict=True)
    return [IGNORED] * len(segment.prompt_ids) + [token if has_loss else IGNORED for token, has_loss in own]
