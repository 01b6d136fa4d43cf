"""This process's vLLM servers. Roles with the same model and engine settings share one, and all end together."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from evo2.config.campaign import Campaign
from evo2.config.models import ModelConfig
from evo2.core.adapters import read_adapter
from evo2.core.debug_log import logger
from evo2.core.errors import BadInput
from evo2.core.progress import Progress, ProgressCallback
from evo2.core.records import Usage
from evo2.models.gpus import is_crowded
from evo2.models.providers.vllm.command import Needs
from evo2.models.providers.vllm.server import VllmServer


class ServerPool:
    """The servers live while anything holds the pool, since a start takes minutes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._servers: dict[object, VllmServer] = {}
        self._holders: list[Callable[[str], None] | None] = []
        self._trainer_gpus = 0

    @contextlib.contextmanager
    def hold(self, log: Callable[[str], None] | None = None) -> Iterator[None]:
        """Keep the servers for the block. The newest `log` is told of each start."""
        with self._lock:
            self._holders.append(log)
        try:
            yield
        finally:
            with self._lock, contextlib.ExitStack() as closing:
                self._holders.remove(log)
                if not self._holders:
                    for server in self._servers.values():
                        closing.callback(server.close)
                    self._servers, self._trainer_gpus = {}, 0

    def server(self, config: ModelConfig, section: str) -> VllmServer:
        """Return the model's server, which will meet this role's needs too. Call it while the pool is held."""
        rank = read_adapter(config.adapter).rank if config.adapter else 0
        with self._lock:
            if (key := _key(config)) not in self._servers:
                self._servers[key] = VllmServer(config, section, self._log, self._sleepers)
            self._servers[key].require(Needs(config.context_tokens, rank))
            return self._servers[key]

    def keep_only(self, campaign: Campaign) -> None:
        """Between runs, end the servers that this campaign has no role for, so that their cards and memory are free."""
        needed = set(map(_key, _roles(campaign).values()))
        with self._lock:
            # An open model holds the pool too, and may be another thread's.
            for key in self._servers.keys() - needed if len(self._holders) == 1 else ():
                self._servers.pop(key).close()

    def expect_training(self, config: ModelConfig, section: str, rank: int, gpus: int) -> None:
        """Have this model's server start with LoRA, and every server be ready to share cards with the trainer."""
        self._trainer_gpus = gpus if self._holders else 0  # or nothing would reset it
        if config.provider_name == "vllm":
            self.server(config, section).require(Needs(config.context_tokens, rank))

    def _sleepers(self) -> int:
        others = len(self._servers) - 1
        return max(1, others) if (others or self._trainer_gpus) and is_crowded(self._trainer_gpus) else 0

    def _log(self, message: str) -> None:
        next(filter(None, reversed(self._holders)), logger.debug)(message)


SERVERS = ServerPool()


@contextlib.contextmanager
def keep_servers(campaign: Campaign, on_progress: ProgressCallback | None = None) -> Iterator[None]:
    """Keep the campaign's servers for the block. Its main roles are made known now, so that one start serves all."""

    def log(message: str) -> None:
        assert on_progress
        on_progress(Progress("", 0, 0, None, Usage(), None, message))

    with SERVERS.hold(log if on_progress else None):
        for section, config in _roles(campaign).items():
            with contextlib.suppress(BadInput):  # a missing adapter matters only if this role is used
                SERVERS.server(config, section)
        yield


def _roles(campaign: Campaign) -> dict[str, ModelConfig]:
    for_agent = {"bpe.consolidator": campaign.bpe.consolidator, "agent.teacher": campaign.agent.teacher}
    roles = {**campaign.executors, **campaign.helpers, **for_agent, "evolver": campaign.evolver_model}
    return {section: config for section, config in roles.items() if config and config.provider_name == "vllm"}


def _key(config: ModelConfig) -> object:
    return config.model, config.gpus, config.engine_args
