"""Loading and saving the adapter that is being trained, with its optimiser. Nothing is pickled."""

import math
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import PartialState
from safetensors.torch import load_file, save_file

from evo2.core.adapters import CARD, AdapterCard, read_adapter
from evo2.core.errors import BadInput
from evo2.core.text import Json
from evo2.models.providers.local.chat import load_tokenizer
from evo2.train.jobs import OPTIMISER, TrainJob
from evo2.train.worker.base_model import BaseModelLoader, add_adapter
from evo2.train.worker.cpu_forward import can_share_prompts, use_cpu_forward


class LoraModel:
    """The base model with the adapter and its optimiser. Each process has the whole adapter, even if it is sharded."""

    def __init__(self, job: TrainJob, learning_rate: float) -> None:
        self._job, self._loader = job, BaseModelLoader(job.model, job.strategy)
        # Gradients shrink to denormal numbers, on which Intel's processors are many times slower.
        torch.set_flush_denormal(True)
        self.tokenizer = load_tokenizer(job.model, "train.model")
        base = self._loader.load()
        transformers.set_seed(job.seed % 2**32)
        self.model = add_adapter(base, job.config, job.start)
        self._weights = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        self._in_float32 = [weight.data for weight in self._weights.values()]
        self.optimiser = torch.optim.AdamW(self._weights.values(), lr=learning_rate, weight_decay=0, fused=True)
        self.losses: list[float] = []
        if job.start and job.resumes:
            self._resume(job.start)

    def config_arguments(self, steps: int) -> Json:
        """Return the arguments that TRL's SFTConfig and GRPOConfig share."""
        job = self._job
        return {
            "output_dir": str(job.logs / job.stage),
            "run_name": f"{job.logs.parent.name}-{job.stage}",
            "report_to": job.config.report_to or "none",
            "max_steps": steps,
            **self._loader.config_arguments(),
            # No router is trained, and this loss would be added once for each pass, however many a batch takes.
            "router_aux_loss_coef": 0.0,
            "ddp_find_unused_parameters": False,
            "dataloader_pin_memory": False,
            "shuffle_dataset": False,
            "logging_steps": 1,
            "logging_nan_inf_filter": False,
            "save_strategy": "no",
            "disable_tqdm": True,
            "seed": job.seed % 2**32,
        }

    def trainer_arguments(self, on_update: Callable[[], None], rate: Callable[[int], float] = lambda done: 1) -> Json:
        """Return arguments for a TRL trainer. Every process calls `on_update`. `rate` scales the step size."""
        losses, before = self.losses, len(self.losses)

        class Hooks(transformers.TrainerCallback):
            def on_train_begin(self, args: Any, state: Any, control: Any, **more: Any) -> None:
                state.global_step = before

            def on_log(self, args: Any, state: Any, control: Any, **more: Any) -> None:
                if "loss" in (logs := more["logs"]):
                    if not math.isfinite(logs["loss"] + logs["grad_norm"]):
                        raise BadInput("the loss or its gradient is not finite; lower the learning_rate under `train`")
                    losses.append(logs["loss"])
                    on_update()

        schedule = torch.optim.lr_scheduler.LambdaLR(self.optimiser, lambda step: rate(before + step))
        return {
            "model": self.model,
            "processing_class": self.tokenizer,
            "optimizers": (self.optimiser, schedule),
            "callbacks": [Hooks()],
        }

    def undo_trainer_changes(self, temperature: float = 1.0) -> None:
        """Call this once TRL's trainer is made, to take back those of its changes to the model that do harm."""
        # Under QLoRA it rounds the adapter to bfloat16, in which a step of 0.00001 is mostly lost.
        for weight, data in zip(self._weights.values(), self._in_float32, strict=True):
            weight.data = data
        if self._loader.has_cpu_forward:
            use_cpu_forward(self.model.get_base_model(), temperature)

    @property
    def can_share_prompts(self) -> bool:
        """Whether several completions of one prompt can go through the model together."""
        # TRL gathers a metric for each row of a pass, so several processes would all need the same number of rows.
        is_alone = self._job.strategy.processes == 1
        return is_alone and self._loader.has_cpu_forward and can_share_prompts(self.model.get_base_model())

    def save(self, to: Path, card: AdapterCard, *, resumable: bool) -> None:
        """Write the adapter's folder atomically, with the optimiser if it is to be `resumable`.

        Every process must call this, since they all take part in the probe of a sharded model. The first one writes.
        """
        # A server has the weights in 16 bits, so it could not reproduce the shifts of a 4-bit model.
        results = {"shifts": [] if self._job.strategy.quantize else self._shifts(card), "losses": self.losses}
        if not PartialState().is_main_process:
            return
        partial = to.with_name(f".partial-{os.getpid()}")
        try:
            self.model.save_pretrained(partial, save_embedding_layers=False, selected_adapters=["default"])
            (partial / "README.md").unlink(missing_ok=True)
            if resumable:
                states = ((name, self.optimiser.state[weight]) for name, weight in self._weights.items())
                tensors = {f"{name}:{key}": value for name, state in states for key, value in state.items()}
                save_file(tensors, partial / OPTIMISER)
            (partial / CARD).write_text(card.model_copy(update=results).model_dump_json(), encoding="utf-8")
            partial.rename(to)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _resume(self, folder: Path) -> None:
        indexes, state = {name: place for place, name in enumerate(self._weights)}, self.optimiser.state_dict()
        for key, value in load_file(folder / OPTIMISER).items():
            name, _, part = key.rpartition(":")
            state["state"].setdefault(indexes[name], {})[part] = value
        self.optimiser.load_state_dict(state)
        card = read_adapter(folder).card
        self.losses = list(card.losses) if card else []

    @torch.no_grad()
    def _shifts(self, card: AdapterCard) -> list[float]:
        """Return how far the adapter moves each probe token's log probability, which a server must reproduce."""
        tokens = torch.tensor([card.probe_prompt + card.probe_reply], device=self.model.device)

        def log_probabilities() -> Any:
            logits = self.model(input_ids=tokens, use_cache=False).logits[0, :-1].float()
            return logits.log_softmax(-1).gather(-1, tokens[0, 1:, None])[:, 0]

        adapted = log_probabilities()
        with self.model.disable_adapter():
            return list((adapted - log_probabilities()).tolist())
