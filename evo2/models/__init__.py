"""Calling models: the providers, and the budget, prices and replay around them."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from evo2.config.models import ModelConfig
from evo2.core.errors import BadInput
from evo2.core.registry import Registry
from evo2.models.base import ModelProvider, ProviderSetup

if TYPE_CHECKING:
    from evo2.models.embeddings import Encoder


PROVIDERS = Registry[ModelProvider](
    ModelProvider,
    "evo2.providers",
    {
        "openai": "evo2.models.providers.openai.model:OpenAIModel",
        "command": "evo2.models.providers.command:CommandModel",
        "vllm": "evo2.models.providers.vllm.model:VllmModel",
        "local": "evo2.models.providers.local:LocalModel",
    },
)


def open_model(
    config: ModelConfig, name: str, folder: Path, hidden_paths: Callable[[], Sequence[Path]] = tuple
) -> ModelProvider:
    """Create a model's provider, without loading or calling anything. `name` is the config section, for messages."""
    if config.is_local:
        _check_installed(name, "torch", "transformers")
    return PROVIDERS.create(config.provider_name, f"{name}.provider", ProviderSetup(config, name, folder, hidden_paths))


def open_encoder(config: ModelConfig) -> "Encoder":
    if config.base_url:
        from evo2.models.providers.openai.encoder import OpenAIEncoder

        return OpenAIEncoder(config)
    _check_installed("embedder", "torch", "sentence_transformers")
    from evo2.models.providers.local.encoder import LocalEncoder

    return LocalEncoder(str(config.model))


def _check_installed(name: str, *packages: str) -> None:
    for package in packages:
        if not find_spec(package):
            raise BadInput(
                f"{name} has no base_url, so it would run in process, which needs {package}; "
                "add base_url, or run: pip install 'evo2-harness[local]'"
            )
