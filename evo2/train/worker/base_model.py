"""Loading the frozen model as the job's strategy says, and putting an adapter on it."""

import os
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from torch.distributed.tensor import DTensor

from evo2.config.training import TrainConfig
from evo2.core.errors import BadInput, one_line
from evo2.core.text import Json
from evo2.models.providers.local.chat import loading
from evo2.train.architecture import NOT_TEXT, adapter_targets, model_class, read_config
from evo2.train.jobs import Strategy


class BaseModelLoader:
    """Chooses the device and the precision of one process's base model, and loads it."""

    def __init__(self, model: str, strategy: Strategy) -> None:
        self._model, self._strategy, self._on_gpu = model, strategy, torch.cuda.is_available()
        if self._on_gpu and strategy.processes > torch.cuda.device_count():
            raise BadInput(f"train.processes is {strategy.processes}, over the {torch.cuda.device_count()} GPUs here")
        self._config = read_config(model)
        # On a CPU without bfloat16 instructions, 16 bits are slower than 32.
        suits_cpu = self._config.dtype == torch.bfloat16 and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        self._bf16 = self._on_gpu or suits_cpu
        # Sharding on a CPU only serves to try what GPUs will do, so it keeps their forward pass.
        self.has_cpu_forward = not (self._on_gpu or strategy.shard)

    def load(self) -> Any:
        """Load the weights. Under FSDP each process reads only its own shard of them."""
        options: Json = {"dtype": "bfloat16" if self._bf16 else "float32"}
        if self._strategy.shard:
            options["distributed_config"] = transformers.DistributedConfig(fsdp_size=self._strategy.processes)
        elif self._on_gpu:
            options["device_map"] = {"": int(os.environ.get("LOCAL_RANK", "0"))}
        if self._strategy.quantize:
            options["quantization_config"] = transformers.BitsAndBytesConfig(
                load_in_4bit=True,
                bnb_4bit_quant_type="nf4",
                bnb_4bit_use_double_quant=True,
                bnb_4bit_compute_dtype=options["dtype"],
            )
        with loading(self._model, "train.model"):
            model = model_class(self._config).from_pretrained(self._model, **options)
        held = sum((each.to_local() if isinstance(each, DTensor) else each).nbytes for each in model.parameters())
        print(f"This process holds {held:,} bytes of the base model")
        return model

    def config_arguments(self) -> Json:
        """Return the trainer's arguments for the device, the precision and the activations."""
        return {
            "use_cpu": not self._on_gpu,
            "bf16": self._bf16,
            "activation_checkpointing": self._on_gpu or self._strategy.offload,
            "activation_checkpointing_kwargs": {"use_reentrant": False, "offload": self._strategy.offload},
        }


def add_adapter(base: Any, config: TrainConfig, start: Path | None = None) -> Any:
    """Return `base` with a trainable adapter in float32: the one saved in `start`, or else a new one."""
    if start:
        model = peft.PeftModel.from_pretrained(base, start, is_trainable=True)
    else:
        lora = peft.LoraConfig(
            r=config.rank,
            lora_alpha=2 * config.rank,
            target_modules=adapter_targets(base, config),
            exclude_modules=NOT_TEXT,
            task_type="CAUSAL_LM",
        )
        try:
            model = peft.get_peft_model(base, lora)
        except ValueError as error:
            raise BadInput(f"train.modules does not fit {base.name_or_path}: {one_line(error)}") from None
    for layer in model.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            # PEFT would copy each input to float32, only for autocast to copy it back.
            layer.cast_input_dtype_enabled = False
    return model
