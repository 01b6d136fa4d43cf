"""The warm start, on TRL's SFTTrainer."""

import math
import shutil
import time
from collections.abc import Callable

import datasets
import trl

from evo2.train.jobs import TrainBatch, TrainJob
from evo2.train.worker.network import Network

SAVE_EVERY_S = 120
WARM_UP = 0.05
IGNORED = -100


def train_sft(job: TrainJob, order: TrainBatch, progress: Callable[[int], None]) -> None:
    """The rows come in their final order, so a resumed run takes those that are left."""
    batch, network = job.config.sft.batch, Network(job, job.config.sft.learning_rate)
    steps, saved = math.ceil(len(order.rows) / batch), time.monotonic()
    rows = [order.rows[at % len(order.rows)] for at in range(len(network.losses) * batch, steps * batch)]

    def updated(is_saver: bool) -> None:
        nonlocal saved
        if not is_saver:
            return
        progress(done := len(network.losses))
        if done == steps:
            network.save(order.to, order.card, resumable=False)
        elif job.partial and time.monotonic() - saved > SAVE_EVERY_S:
            older = list(job.partial.parent.glob(f"{job.partial.name}*"))
            network.save(job.partial.with_name(f"{job.partial.name}{done:08}"), order.card, resumable=True)
            for folder in older:
                shutil.rmtree(folder)
            saved = time.monotonic()

    def rate(done: int) -> float:
        return min((done + 1) / (1 + WARM_UP * steps), 1 - done / steps)

    data = [{"input_ids": row.prompt + row.reply, "labels": [IGNORED] * len(row.prompt) + row.reply} for row in rows]
    # TRL's own length limit would cut the replies off the longer prompts without a word.
    arguments = trl.SFTConfig(**network.arguments(batch, steps), max_length=None, train_sampling_strategy="sequential")
    dataset = datasets.Dataset.from_list(data)
    trl.SFTTrainer(args=arguments, train_dataset=dataset, **network.hooks(updated, rate)).train()
