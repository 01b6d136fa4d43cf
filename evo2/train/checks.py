"""What `evo2 doctor` checks of a campaign's training, with no weights loaded here and no paid call."""

import contextlib
import json
import tempfile
from pathlib import Path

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
    """Load a random adapter of the training's rank and layers on the server. Raises BadInput unless it takes effect."""
    with (
        # A server of the user's own may see the campaign's files and no others.
        tempfile.TemporaryDirectory(prefix=".probe-", dir=campaign.folder if config.base_url else None) as scratch,
        contextlib.closing(open_model(config, section, campaign.folder)) as model,
    ):
        kinds = _write_random_adapter(Path(scratch), campaign.train.model or str(config.model), campaign.train)
        adapters = model.adapters()
        adapters.unload(adapters.load(read_adapter(Path(scratch))))
    return f"the server takes an adapter of rank {campaign.train.rank} on {', '.join(kinds)}"


def grpo_trials(campaign: Campaign, section: str, search_tasks: int) -> tuple[int, int]:
    """Return GRPO's steps, and the most trials that they run before replay."""
    config = campaign.train.grpo
    steps = config.rounds * config.steps
    each = campaign.agent.batch * config.group if section == "executor" else most_trials(campaign, search_tasks)
    return steps, steps * each


def _write_random_adapter(folder: Path, model: str, config: TrainConfig) -> list[str]:
    """Adapt the first layer of each kind that training would, and return the kinds."""
    import torch
    from safetensors.torch import save_file

    shape = read_config(model)
    with torch.device("meta"):
        network = model_class(shape)(shape)
    first = dict[str, tuple[str, torch.nn.Linear]]()
    for name, layer in adapted_layers(network, config).items():
        first.setdefault(name.rpartition(".")[2], (name, layer))
    if not first:
        raise BadInput(f"{model} has none of the layers in train.modules; leave that out to adapt every linear layer")
    weights, generator = {}, torch.Generator().manual_seed(0)
    for name, layer in first.values():
        for part, size in {"A": (config.rank, layer.in_features), "B": (layer.out_features, config.rank)}.items():
            weights[f"base_model.model.{name}.lora_{part}.weight"] = 0.02 * torch.randn(size, generator=generator)
    save_file(weights, folder / WEIGHTS)
    settings = {"peft_type": "LORA", "r": config.rank, "lora_alpha": config.rank, "target_modules": list(first)}
    (folder / SETTINGS).write_text(json.dumps(settings), encoding="utf-8")
    return list(first)
