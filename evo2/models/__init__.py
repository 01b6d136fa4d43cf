"""Model clients, and the gateway that meters, limits and replays their calls."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from evo2.config.models import ModelConfig
from evo2.core.errors import BadInput
from evo2.models.base import ModelProvider

if TYPE_CHECKING:
    from evo2.models.embeddings import Encoder


def open_model(config: ModelConfig, name: str, folder: Path) -> ModelProvider:
    """`name` is the config section, for messages. Nothing is loaded or called yet."""
    if config.command:
        from evo2.models.providers.command import CommandModel

        return CommandModel(config, name, folder)
    if config.base_url:
        from evo2.models.providers.openai.model import OpenAIModel

        return OpenAIModel(config, name)
    _check_installed(name, "torch", "transformers")
    from evo2.models.providers.local import LocalModel

    return LocalModel(config, name)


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
