"""What a model's configuration says about training it: its class, and the layers that get an adapter."""

import re
from typing import Any

from evo2.config.training import TrainConfig

NOT_TEXT = r".*\b(visual|vision|audio|multi_modal|mtp).*"
"""Matches the names of modules that text does not pass through."""
ATTENTION = {"q_proj", "k_proj", "v_proj", "o_proj"}


def read_config(model: str) -> Any:
    """Return the model's transformers configuration. Raises BadInput if it cannot be read."""
    import transformers

    from evo2.models.providers.local.chat import loading

    with loading(model, "train.model"):
        return transformers.AutoConfig.from_pretrained(model, trust_remote_code=False)


def model_class(config: Any) -> Any:
    """Return the class that the checkpoint names, since a server expects that class's layer names."""
    import transformers

    named = getattr(transformers, (config.architectures or ["-"])[0], None)
    return named or transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]


def adapter_targets(model: Any, config: TrainConfig) -> list[str] | str:
    """Return PEFT's `target_modules`.

    Most of a hybrid model's layers have linear attention and no `q_proj`, so naming attention names those too.
    """
    if not config.modules:
        return "all-linear"
    linear_attention = {
        found[0]
        for name, module in model.named_modules()
        if hasattr(module, "in_features") and (found := re.search(r"\blinear_attn\.\w+$", name))
    }
    return [*config.modules, *sorted(linear_attention if ATTENTION & set(config.modules) else ())]


def linear_layers(model: Any) -> dict[str, Any]:
    """Return, by name, the linear layers that text passes through, without the output head."""
    import torch

    head = model.get_output_embeddings()
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and module is not head and not re.fullmatch(NOT_TEXT, name)
    }


def adapted_layers(model: Any, config: TrainConfig) -> dict[str, Any]:
    """Return, by name, the linear layers that get an adapter."""
    targets = adapter_targets(model, config)
    suffixes = "" if isinstance(targets, str) else tuple(f".{target}" for target in targets)
    return {name: layer for name, layer in linear_layers(model).items() if name.endswith(suffixes)}
