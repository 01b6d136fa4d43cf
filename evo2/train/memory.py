"""Reckons the trainer's memory from the model's shapes, and chooses the fastest way to train that fits the cards.

`benchmarks/training_memory.py` checks the reckoning against a trace of an update.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import product
from typing import Any, Self

import psutil

from evo2.config.training import TrainConfig
from evo2.core.errors import BadInput
from evo2.models.gpus import Gpu, trainer_gpus, visible_gpus
from evo2.train.architecture import NOT_TEXT, adapted_layers, linear_layers, model_class, read_config
from evo2.train.jobs import Strategy

GIB = 2**30
USABLE_SHARE = 0.9
"""The rest of a card's free memory is left for the CUDA context, communication and fragmentation."""
ADAPTER_BYTES = 20
"""For each of an adapter's parameters, in float32: itself, its gradient, Adam's two moments and GRPO's reference."""
QUANTIZED_BYTES = 0.52
"""For each NF4 parameter, with its share of the scales."""
OUTPUT_BYTES = 9
"""For each token and output of a layer's projections, while that layer is recomputed and differentiated."""
LINEAR_ATTENTION_BYTES = 66
"""More for each token and value channel in linear attention, with the reference kernel. The fast one takes less."""
HEAD_TILE = (4096, 32768)
HEAD_BYTES = 8
"""On a GPU, TRL takes logits in tiles of so many tokens and words, with this much for each logit."""
INSTALL = "run: pip install 'evo2-harness[train-gpu]'"
NO_CUDA = (
    "PyTorch cannot use this machine's GPUs, so only the CPU can train; install a CUDA build that suits the driver"
)


@dataclass(frozen=True)
class ModelSize:
    """Counts of parameters, and the bytes that one token takes."""

    parameters: int
    quantizable: int
    gathered: int
    """The parameters that a sharded model has whole at once: two layers, and all that is outside the layers."""
    adapter: int
    vocabulary: int
    checkpoint_bytes: int
    layer_bytes: int
    is_hybrid: bool

    @classmethod
    def read(cls, model: str, config: TrainConfig) -> Self:
        """Build the model on the meta device, which takes no memory and reads no weights."""
        import torch
        from transformers.modeling_layers import GradientCheckpointingLayer

        from evo2.models.providers.local.chat import loading

        shape = read_config(model)
        with loading(model, "train.model"), torch.device("meta"):
            network = model_class(shape)(shape)
        text, adapted = shape.get_text_config(), adapted_layers(network, config).values()
        modules = {name: module for name, module in network.named_modules() if not re.fullmatch(NOT_TEXT, name)}
        layers = [module for module in modules.values() if isinstance(module, GradientCheckpointingLayer)] or [network]
        outside = _count(network) - sum(map(_count, layers))
        return cls(
            parameters=_count(network),
            quantizable=sum(map(_count, linear_layers(network).values())),
            gathered=outside + 2 * max(map(_count, layers)),
            adapter=config.rank * sum(module.in_features + module.out_features for module in adapted),
            vocabulary=text.vocab_size,
            checkpoint_bytes=2 * text.hidden_size * len(layers),
            layer_bytes=max(_layer_bytes(layer, text) for layer in layers),
            is_hybrid=any(name.endswith(".linear_attn") for name in modules),
        )

    def gib(self, strategy: Strategy, row_tokens: int) -> float:
        """Return one process's peak memory on its card, in bfloat16 and with activation checkpointing."""
        weights = 2.0 * self.parameters
        if strategy.quantize:
            weights -= (2 - QUANTIZED_BYTES) * self.quantizable
        elif strategy.shard:
            weights = weights / strategy.processes + 2 * self.gathered
        head = HEAD_BYTES * min(row_tokens, HEAD_TILE[0]) * min(self.vocabulary, HEAD_TILE[1])
        checkpoints = 0 if strategy.offload else row_tokens * self.checkpoint_bytes
        return (weights + ADAPTER_BYTES * self.adapter + checkpoints + max(head, row_tokens * self.layer_bytes)) / GIB


@dataclass(frozen=True)
class TrainingPlan:
    """A strategy with the cards that it takes, and the `gib` that it should need on each. No cards means the CPU."""

    strategy: Strategy
    gpus: Sequence[Gpu]
    gib: float
    row_tokens: int
    warnings: list[str] = field(default_factory=list)

    @property
    def processes(self) -> int:
        return self.strategy.processes

    def describe(self) -> str:
        """Say in one line how the model will be trained, and in how much memory."""
        strategy, cards = self.strategy, len(self.gpus)
        ways = [
            "QLoRA" if strategy.quantize else "LoRA",
            *(["sharded by FSDP"] if strategy.shard else []),
            *(["with offloaded activations"] if strategy.offload else []),
        ]
        if not cards:
            return f"{', '.join(ways)} on the CPU; the weights and the adapter take up to {self.gib:.1f} GiB"
        free = min(gpu.free_gib for gpu in self.gpus)
        return (
            f"{', '.join(ways)}, on {cards} GPU{'s' * (cards > 1)}: about {self.gib:.0f} of {free:.0f} free GiB a "
            f"card, for a row of {self.row_tokens:,} tokens"
        )


def usable_gpus(config: TrainConfig) -> list[Gpu]:
    """Return the cards that the trainer may take, which are none if its PyTorch cannot use them."""
    cards = trainer_gpus(Strategy.as_configured(config).processes)
    return cards if cards and _has_cuda() else []


def plan_training(model: str, config: TrainConfig, row_tokens: int, cards: Sequence[Gpu]) -> TrainingPlan:
    """Choose what `config` leaves open: 16 bits before 4, then the fewest cards, then the least copying.

    `cards` are taken from the first on. Raises BadInput if nothing fits, unless `config` leaves no choice, which is
    then tried with a warning.
    """
    size = ModelSize.read(model, config)
    if not cards:
        return _plan_for_cpu(size, Strategy.as_configured(config), row_tokens)
    if (wanted := Strategy.as_configured(config).processes) > len(cards):
        raise BadInput(f"`train` asks for {wanted} processes, over the {len(cards)} GPUs here; lower train.processes")
    plans = [
        TrainingPlan(each, cards[: each.processes], size.gib(each, row_tokens), row_tokens)
        for each in _strategies(config, len(cards))
    ]
    plan = next(filter(_fits, plans), None)
    if plan is None:
        plan = min(plans, key=lambda each: each.gib / max(1, min(gpu.free_gib for gpu in each.gpus)))
        problem = f"{model} does not fit the trainer's GPUs, even as {plan.describe()}"
        if None in (config.processes, config.quantize, config.offload):
            raise BadInput(f"{problem}; lower context_tokens or train.rank, or free more GPUs")
        plan.warnings.append(problem)
    if plan.strategy.quantize:
        if not find_spec("bitsandbytes"):
            raise BadInput(f"training {model} here takes QLoRA, which needs bitsandbytes; {INSTALL}")
        if config.quantize is None:
            plan.warnings.append(f"{model} fits only in 4 bits, so it is trained on other weights than it is served on")
    if size.is_hybrid and not find_spec("fla"):
        plan.warnings.append(f"{model} has linear attention, which is slow without its kernels; {INSTALL}")
    return plan


def _strategies(config: TrainConfig, cards: int) -> Iterator[Strategy]:
    """Yield the strategies that the settings allow, best first."""

    def allowed(setting: bool | None) -> list[bool]:
        return [False, True] if setting is None else [setting]

    counts = [config.processes] if config.processes else range(2 if config.shard else 1, cards + 1)
    for quantize, processes, shard, offload in product(
        *(allowed(config.quantize), counts, allowed(config.shard), allowed(config.offload))
    ):
        if not (shard and (quantize or processes == 1)):
            yield Strategy(processes, shard, quantize, offload)


def _fits(plan: TrainingPlan) -> bool:
    return all(plan.gib <= USABLE_SHARE * gpu.free_gib for gpu in plan.gpus)


def _plan_for_cpu(size: ModelSize, strategy: Strategy, row_tokens: int) -> TrainingPlan:
    gib = (4 * size.parameters + ADAPTER_BYTES * size.adapter) / GIB
    plan, memory = TrainingPlan(strategy, [], gib, row_tokens), psutil.virtual_memory().total / GIB
    has_cards = bool(visible_gpus())
    if has_cards and gib > memory:
        raise BadInput(NO_CUDA)
    if has_cards:
        plan.warnings.append(NO_CUDA)
    elif gib > memory:
        plan.warnings.append(f"no NVIDIA GPU was found, and the model may not fit this machine's {memory:.0f} GiB")
    return plan


def _has_cuda() -> bool:
    import torch

    return torch.cuda.is_available()


def _count(module: Any) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _layer_bytes(layer: Any, text: Any) -> int:
    """Return what one token takes in this layer. A stack of experts counts as those that a token is routed to."""
    experts = getattr(text, "num_experts_per_tok", None) or 0
    outputs = sum(
        weight.shape[0] if weight.ndim == 2 else experts * max(weight.shape[1:])
        for weight in layer.parameters()
        if weight.ndim > 1
    )
    values = getattr(getattr(layer, "linear_attn", None), "value_dim", 0)
    return int(OUTPUT_BYTES * outputs + LINEAR_ATTENTION_BYTES * values)
