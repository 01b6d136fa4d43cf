"""What `evo2 doctor` checks of a campaign's training, with no weights loaded here and no paid call."""

import contextlib
import json
import tempfile
from pathlib import Path
from typing import Any

from evo2.config.campaign import Campaign
from evo2.config.models import ModelConfig
from evo2.config.training import AgentConfig, TrainConfig
from evo2.core.adapters import SETTINGS, WEIGHTS, read_adapter
from evo2.core.errors import BadInput
from evo2.models import open_model
from evo2.train.architecture import adapted_layers, model_class, read_config
from evo2.train.evolver.rollouts import most_trials


def trained_model(campaign: Campaign) -> tuple[str, ModelConfig] | None:
    """Return the config key and settings of the model that the campaign is set up to train, if there is one."""
    # A search reads `report_to` too, and a comparison `reward`.
    if campaign.train == TrainConfig(report_to=campaign.train.report_to, reward=campaign.train.reward):
        return None
    # An evolver that is only the executor's stand-in has no `max_tokens`, and cannot be trained.
    trains_agent = campaign.agent != AgentConfig() or campaign.evolver_section == "executor"
    return ("executor", campaign.executor) if trains_agent else ("evolver", campaign.evolver_model)


def check_lora(campaign: Campaign, section: str, config: ModelConfig) -> str:
    """Load random adapters of the training's rank on the server. Raises BadInput unless each takes effect.

    A server may skip one kind of block, such as linear attention, so each kind gets an adapter of its own.
    """
    blocks = _first_layers(campaign.train.model or str(config.model), campaign.train)
    with (
        # A server of the user's own may see the campaign's files and no others.
        tempfile.TemporaryDirectory(prefix=".probe-", dir=campaign.folder if config.base_url else None) as scratch,
        contextlib.closing(open_model(config, section, campaign.folder)) as model,
    ):
        adapters = model.adapters()
        for block, layers in blocks.items():
            _write_random_adapter(folder := Path(scratch, block), layers, campaign.train.rank)
            adapters.unload(adapters.load(read_adapter(folder)))
    kinds = [_kind(name) for layers in blocks.values() for name in layers]
    return f"the server takes an adapter of rank {campaign.train.rank} on {', '.join(kinds)}"


def grpo_trials(campaign: Campaign, section: str, search_tasks: int) -> tuple[int, int]:
    """Return GRPO's steps, and the most trials that they run before replay."""
    config = campaign.train.grpo
    steps = config.rounds * config.steps
    each = campaign.agent.batch * config.group if section == "executor" else most_trials(campaign, search_tasks)
    return steps, steps * each


def _kind(module: str) -> str:
    return module.rpartition(".")[2]


def _first_layers(model: str, config: TrainConfig) -> dict[str, dict[str, Any]]:
    """Return the first layer of each kind that training would adapt, by its kind of block and its name."""
    import torch

    shape = read_config(model)
    with torch.device("meta"):
        network = model_class(shape)(shape)
    blocks = dict[str, dict[str, Any]]()
    for name, layer in adapted_layers(network, config).items():
        if all(_kind(name) != _kind(known) for layers in blocks.values() for known in layers):
            blocks.setdefault(_kind(name.rpartition(".")[0]), {})[name] = layer
    if not blocks:
        raise BadInput(f"{model} has none of the layers in train.modules; leave that out to adapt every linear layer")
    return blocks


def _write_random_adapter(folder: Path, layers: dict[str, Any], rank: int) -> None:
    import torch
    from safetensors.torch import save_file

    weights, generator = {}, torch.Generator().manual_seed(0)
    for name, layer in layers.items():
        for part, size in {"A": (rank, layer.in_features), "B": (layer.out_features, rank)}.items():
            weights[f"base_model.model.{name}.lora_{part}.weight"] = 0.02 * torch.randn(size, generator=generator)
    folder.mkdir()
    save_file(weights, folder / WEIGHTS)
    settings = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": list(map(_kind, layers))}
    (folder / SETTINGS).write_text(json.dumps(settings), encoding="utf-8")
