"""Model clients, and the gateway that meters, limits and replays their calls."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from evo2.core.config import ModelConfig
from evo2.core.errors import BadInput
from evo2.models.model import Model

if TYPE_CHECKING:
    from evo2.models.embeddings import Encoder


def open_model(config: ModelConfig, name: str, folder: Path) -> Model:
    """`name` is the config section, for messages. Nothing is loaded or called yet."""
    if config.command:
        from evo2.models.command import CommandModel

        return CommandModel(config, name, folder)
    if config.base_url:
        from evo2.models.server import ServerModel

        return ServerModel(config, name)
    _check_installed(name, "torch", "transformers")
    from evo2.models.local import LocalModel

    return LocalModel(config, name)


def open_encoder(config: ModelConfig) -> "Encoder":
    if config.base_url:
        from evo2.models.served_encoder import ServedEncoder

        return ServedEncoder(config)
    _check_installed("embedder", "torch", "sentence_transformers")
    from evo2.models.local.encoder import LocalEncoder

    return LocalEncoder(str(config.model))


def _check_installed(name: str, *packages: str) -> None:
    for package in packages:
        if not find_spec(package):
            raise BadInput(
                f"{name} has no base_url, so it would run in process, which needs {package}; "
                "add base_url, or run: pip install 'evo2-harness[local]'"
            )
