"""The provider for `engine: vllm`: requests as for any server, to one that is kept running."""

import contextlib
import dataclasses
import shlex
import threading

from evo2.core.adapters import Adapter
from evo2.core.errors import BadInput, Outage, Stopped
from evo2.core.text import Json
from evo2.models.base import AdapterLoader, ModelRequest, ProviderSetup
from evo2.models.providers.openai.errors import RetryableError
from evo2.models.providers.openai.model import OpenAIModel
from evo2.models.providers.openai.replicas import Route
from evo2.models.providers.openai.vllm_adapters import VllmAdapters
from evo2.models.providers.vllm.command import Needs
from evo2.models.providers.vllm.pool import SERVERS
from evo2.models.providers.vllm.process import ORIGIN, VllmProcess


class VllmModel(OpenAIModel):
    """One role's use of a server. Its adapters keep their names when the server is started again."""

    def __init__(self, setup: ProviderSetup) -> None:
        with contextlib.ExitStack() as stack:
            stack.enter_context(SERVERS.hold())
            self._server = SERVERS.server(setup.config, setup.section)
            config = setup.config.model_copy(update={"base_url": f"{ORIGIN}/v1"})
            super().__init__(dataclasses.replace(setup, config=config), self._server.socket)
            self._chat.has_answered.set()  # its address cannot be wrong
            self._loader = VllmAdapters(self._client, config, self._name, self._key)
            self._adapters: dict[str, Adapter] = {}
            self._unused: set[str] = set()
            self._adapter_lock = threading.Lock()
            self._hold = stack.pop_all()

    def check(self) -> str:
        command = self._server.call(lambda process: process.command)
        return f"it starts with: {shlex.join(['vllm', *command[1:]])}"

    def context_tokens(self) -> int | None:
        return self._config.context_tokens or self._server.call(lambda _: OpenAIModel.context_tokens(self))

    def adapters(self) -> AdapterLoader:
        return self

    def load(self, adapter: Adapter) -> str:
        def load(process: VllmProcess) -> str:
            self._drop_unused(process)
            process.adapters.add(name := self._loader.load(adapter))
            self._adapters[name] = adapter
            return name

        self._server.require(Needs(self._config.context_tokens, adapter.rank))
        return self._server.call(load)

    def unload(self, name: str) -> None:
        """The server drops it before the next one is loaded, so that this never has to wake or start it."""
        self._unused.add(name)

    def prompt_ids(self, body: Json) -> list[int]:
        return self._server.call(lambda _: self._loader.prompt_ids(body))

    def close(self) -> None:
        with self._hold:
            super().close()

    def _send(self, request: ModelRequest, route: Route) -> Json:
        def check() -> None:
            if route.stop.is_set():
                raise Stopped
            request.before_retry()

        def send(process: VllmProcess) -> Json:
            with route.server_wait:
                self._restore(process, request.adapter)
            return self._chat.send(seeded, route)

        # Each start of vLLM would otherwise draw the same random numbers, whatever the campaign's random seed.
        lacks_seed = request.seed and request.body.get("seed") is None
        seeded = dataclasses.replace(request, body={**request.body, "seed": request.seed}) if lacks_seed else request
        return self._server.call(send, check, route.server_wait, failures=(RetryableError,))

    def _restore(self, process: VllmProcess, name: str) -> None:
        with self._adapter_lock:
            if name and name not in process.adapters:
                try:
                    self._loader.load(self._adapters[name], name)
                except (BadInput, Outage) as error:
                    if process.is_healthy():
                        raise
                    raise RetryableError(str(error)) from None
                process.adapters.add(name)

    def _drop_unused(self, process: VllmProcess) -> None:
        with self._adapter_lock:
            for name in self._unused & process.adapters:
                self._loader.unload(name)
                process.adapters.remove(name)
