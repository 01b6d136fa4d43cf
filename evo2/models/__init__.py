"""Model clients, and the gateway that meters, limits and replays their calls."""

from importlib.util import find_spec
from pathlib import Path

from evo2.core.config import ModelConfig
from evo2.core.errors import BadInput
from evo2.models.model import Model


def open_model(config: ModelConfig, name: str, folder: Path) -> Model:
    """`name` is the config section, for messages. Nothing is loaded or called yet."""
    if config.command:
        from evo2.models.command import CommandModel

        return CommandModel(config, folder)
    if config.base_url:
        from evo2.models.server import ServerModel

        return ServerModel(config, name)
    if not (find_spec("torch") and find_spec("transformers")):
        raise BadInput(
            f"{name} has no base_url, so it would run in process, which needs torch; "
            "add base_url, or run: pip install 'evo2-harness[local]'"
        )
    from evo2.models.local import LocalModel

    return LocalModel(config, name)
