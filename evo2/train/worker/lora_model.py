"""Loading and saving the adapter that is being trained, with its optimiser. Nothing is pickled."""

import math
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import load_file, save_file

from evo2.core.adapters import CARD, AdapterCard, read_adapter
from evo2.core.errors import BadInput, one_line
from evo2.core.text import Json
from evo2.models.providers.local.chat import load_tokenizer, loading
from evo2.train.jobs import OPTIMISER, TrainJob

NOT_TEXT = r".*\b(visual|vision|audio|multi_modal|mtp).*"


class LoraModel:
    def __init__(self, job: TrainJob, learning_rate: float) -> None:
        self._job, self._on_gpu = job, torch.cuda.is_available()
        if self._on_gpu and job.config.processes > torch.cuda.device_count():
            raise BadInput(f"train.processes is {job.config.processes}, over the {torch.cuda.device_count()} GPUs here")
        # Gradients shrink to denormal numbers, on which Intel's processors are many times slower.
        torch.set_flush_denormal(True)
        transformers.set_seed(job.seed % 2**32)
        self.tokenizer = load_tokenizer(job.model, "train.model")
        with loading(job.model, "train.model"):
            self._config = transformers.AutoConfig.from_pretrained(job.model, trust_remote_code=False)
        # On a CPU without bfloat16 instructions, 16 bits are slower than 32.
        suits_cpu = self._config.dtype == torch.bfloat16 and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        self._bf16 = self._on_gpu or suits_cpu
        self.model = self._with_adapter(self._load_base())
        for layer in self.model.modules():
            if isinstance(layer, peft.tuners.lora.LoraLayer):
                # PEFT would copy each input to float32, only for autocast to copy it back.
                layer.cast_input_dtype_enabled = False
        self._weights = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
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
            "use_cpu": not self._on_gpu,
            "bf16": self._bf16,
            "activation_checkpointing": self._on_gpu,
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
        """Return arguments for a TRL trainer. Only the main process calls `on_update`. `rate` scales the step size."""
        losses, before = self.losses, len(self.losses)

        class Hooks(transformers.TrainerCallback):
            def on_train_begin(self, args: Any, state: Any, control: Any, **more: Any) -> None:
                state.global_step = before

            def on_log(self, args: Any, state: Any, control: Any, **more: Any) -> None:
                if "loss" in (logs := more["logs"]):
                    if not math.isfinite(logs["loss"] + logs["grad_norm"]):
                        raise BadInput("the loss or its gradient is not finite; lower the learning_rate under `train`")
                    losses.append(logs["loss"])
                    if state.is_world_process_zero:
                        on_update()

        schedule = torch.optim.lr_scheduler.LambdaLR(self.optimiser, lambda step: rate(before + step))
        return {
            "model": self.model,
            "processing_class": self.tokenizer,
            "optimizers": (self.optimiser, schedule),
            "callbacks": [Hooks()],
        }

    def save(self, to: Path, card: AdapterCard, *, resumable: bool) -> None:
        """Write the adapter's folder atomically, with the optimiser if it is to be `resumable`."""
        partial = to.with_name(f".partial-{os.getpid()}")
        try:
            self.model.save_pretrained(partial, save_embedding_layers=False, selected_adapters=["default"])
            (partial / "README.md").unlink(missing_ok=True)
            if resumable:
                states = ((name, self.optimiser.state[weight]) for name, weight in self._weights.items())
                tensors = {f"{name}:{key}": value for name, state in states for key, value in state.items()}
                save_file(tensors, partial / OPTIMISER)
            results = {"shifts": self._shifts(card), "losses": self.losses}
            (partial / CARD).write_text(card.model_copy(update=results).model_dump_json(), encoding="utf-8")
            partial.rename(to)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _load_base(self) -> Any:
        """Load the base model as the class that its checkpoint names, since a server expects those layer names."""
        with loading(self._job.model, "train.model"):
            kind = getattr(transformers, (self._config.architectures or ["-"])[0], transformers.AutoModelForCausalLM)
            place = {"device_map": {"": int(os.environ.get("LOCAL_RANK", "0"))}} if self._on_gpu else {}
            return kind.from_pretrained(self._job.model, dtype="bfloat16" if self._bf16 else "float32", **place)

    def _with_adapter(self, base: Any) -> Any:
        job, config = self._job, self._job.config
        if job.start:
            return peft.PeftModel.from_pretrained(base, job.start, is_trainable=True)
        lora = peft.LoraConfig(
            r=config.rank,
            lora_alpha=2 * config.rank,
            target_modules=config.modules or "all-linear",
            exclude_modules=NOT_TEXT,
            task_type="CAUSAL_LM",
        )
        try:
            return peft.get_peft_model(base, lora)
        except ValueError as error:
            raise BadInput(f"train.modules does not fit {job.model}: {one_line(error)}") from None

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
