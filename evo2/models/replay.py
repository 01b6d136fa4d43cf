"""A cache in front of a frozen model: each reply is paid for once, and served again at no cost."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait

from evo2.config.models import ModelConfig
from evo2.core.adapters import read_adapter
from evo2.core.errors import RequestRejected, Stopped
from evo2.core.records import Cost, ModelCall
from evo2.core.registry import plugin_label
from evo2.core.stopwatch import Stopwatch
from evo2.core.text import Json, digest
from evo2.models.base import ModelProvider, ModelRequest, NativeRequest
from evo2.models.budget import Budget
from evo2.models.completions import is_empty
from evo2.models.metered import Meter, Payer
from evo2.models.replay_keys import ReplayKey
from evo2.models.versions import SAMPLES, ModelVersion, PinnedModel, version_of
from evo2.store.replies import StoredReplies

CHECKED = "evo2_checked"
"""Marks a stored empty reply that proved to be the model's own. One without the mark may come from an outage."""


def model_identity(config: ModelConfig) -> Json:
    """The settings that make two models the same one for replay. The address is not among them."""
    more = {
        "adapter": config.adapter and read_adapter(config.adapter).id,
        "command": config.command and digest(config.command),
        "provider": config.provider and plugin_label(config.provider),
        # Anthropic obeys `reasoning_effort` in its own protocol, and ignores it in chat completions.
        "protocol": config.protocols == ("messages",) and "reasoning_effort" in config.params and "messages",
    }
    return config.model_dump(include={"model", "max_tokens", "params"}) | {key: more[key] for key in more if more[key]}


class CachedModel:
    """A model whose replies are stored. A call is replayed if its reply is there, and otherwise metered and paid."""

    def __init__(
        self,
        config: ModelConfig,
        model: ModelProvider,
        replies: StoredReplies,
        budget: Budget,
        seed: int,
        *,
        payer: Payer = "executor",
        forced: Json | None = None,
        role: str = "",
    ) -> None:
        """A helper model, such as a judge, is another `payer`. No harness can change the settings that are `forced`."""
        self.config, self.forced, self._model = config, forced or {}, model
        self._role = role or ("" if payer == "executor" else payer)
        self._replies, self._state = replies.for_helpers() if self._role else replies, replies.run.state
        self._meter, self._stop = Meter(config, payer, replies.run, budget), budget.stop
        self._scope = digest(model_identity(config), seed)
        self._adapter, self._loading = "", threading.Lock()
        self._lock = threading.Lock()
        self._running: dict[str, tuple[Future[None], Stopwatch]] = {}
        # A command names no model, and a server names an adapter anew each time. Other helpers make no scores.
        self.is_pinned = not config.command and not config.adapter and payer in ("executor", "judge")
        self._pinned = PinnedModel(self._state, self._scope, payer, config)
        self.borrowed: set[str] = set()
        """The keys of replies that this start was billed for, though they came from another run."""
        self._tools_accepted = bool(self._state.accepted_features[self._scope])

    def key(self, request_digest: str, task: str, repeat: int, times_sent: int) -> str:
        return digest(self._scope, request_digest, task, repeat, times_sent)[:32]

    def stored(self, key: ReplayKey, request: Json) -> ModelCall | None:
        """Return the call as it is replayed for free, or None. Its `key` is the one that the reply is stored under."""

        def read(name: str) -> Json | None:
            return (found := self._replies.find(name)) and found[0]

        if not (match := self._match(key, read)) or not (found := self._replies.find(match[0])):
            return None
        return ModelCall(key=match[0], request=request, response=match[1], cost=found[1], replayed=True)

    def call(
        self,
        key: ReplayKey,
        request: Json,
        on_chunk: Callable[[Json], None] | None,
        server_wait: Stopwatch | None = None,
        optional: Sequence[str] = (),
        native: NativeRequest | None = None,
    ) -> ModelCall:
        """Replay a call, or pay for it. Trials that miss the same key at once share one call, and its failure too."""
        mine, server_wait, seed = Future[None](), server_wait or Stopwatch(), int(key.exact[:12], 16)
        new = ModelRequest(
            request, seed=seed, on_chunk=on_chunk, server_wait=server_wait, optional=optional, native=native
        )
        while True:
            with self._lock:
                first, its_wait = self._running.setdefault(key.group, (mine, server_wait))
            if first is mine:
                break
            while not first.done():
                before = its_wait.seconds()
                wait([first], 0.2)
                server_wait.add(its_wait.seconds() - before)
            first.result()
        try:
            call = self.stored(key, request) or self._pay(key, new)
            if not self._tools_accepted and request.get("tools") and request.get("tool_choice", "auto") == "auto":
                self._state.accepted_features[self._scope] = ["tools"]
                self._tools_accepted = True
        except BaseException as error:
            self._end_call(key.group).set_exception(error)
            raise
        self._end_call(key.group).set_result(None)
        return call

    def ask(self, prompt: str, defaults: Json, *scope: object) -> ModelCall:
        """Send one prompt to a helper model. Within a `scope`, a prompt always gets the same reply."""
        limit = {"max_tokens": self.config.max_tokens} if self.config.max_tokens else {}
        request = {**defaults, **self.config.params, **limit, "messages": [{"role": "user", "content": prompt}]}
        optional = ["temperature"] * ("temperature" not in self.config.params)
        key = ReplayKey(self.key(digest(request, *scope), self._role, 0, 0))
        return self.call(key, request, None, optional=optional)

    def versions_now(self) -> set[ModelVersion]:
        """The versions of the model that the server answers with at present. This costs a few short calls."""
        with self._meter.admit():
            return set(self._sample_versions())

    def load(self) -> str:
        """Load the adapter, if there is one, and return its name. Raises BadInput if it does not take effect."""
        with self._loading:
            if self.config.adapter and not self._adapter:
                self._adapter = self._model.adapters().load(read_adapter(self.config.adapter))
            return self._adapter

    def unload(self) -> None:
        with self._loading:
            if self._adapter:
                self._model.adapters().unload(self._adapter)
            self._adapter = ""

    def _end_call(self, key: str) -> Future[None]:
        with self._lock:
            return self._running.pop(key)[0]

    def _replayable(self, stored: Json | None) -> Json | None:
        if not stored or (is_empty(stored) and CHECKED not in stored) or not self._is_same_model(stored):
            return None
        return {key: value for key, value in stored.items() if key != CHECKED}

    def _is_same_model(self, response: Json) -> bool:
        return not self.is_pinned or self._pinned.accepts(response)

    def _match(self, key: ReplayKey, read: Callable[[str], Json | None]) -> tuple[str, Json] | None:
        """Return the key of a reply that answers this call, and that reply as it is to be served."""
        if response := self._replayable(read(key.exact)):
            self._link(key, response)
            return key.exact, response
        for masked in key.masked:
            links = [] if masked.twin and self._replies.links(masked.twin) else self._replies.links(masked.key)
            for link in (each for each in links if each.key not in key.served):
                if (response := self._replayable(read(link.key))) and (response := masked.adapt(link, response)):
                    self._replies.save_link(masked.key, link)
                    key.served.add(link.key)
                    return link.key, response
        return None

    def _link(self, key: ReplayKey, response: Json) -> None:
        """Let later requests that differ only in volatile text find the reply to this very request."""
        key.served.add(key.exact)
        for masked in key.masked:
            self._replies.save_link(masked.key, masked.link(key.exact, response))

    def _pay(self, key: ReplayKey, request: ModelRequest) -> ModelCall:
        name, borrowed = self._match(key, self._replies.borrow) or (key.exact, None)

        def check(response: Json) -> None:
            if not self._is_same_model(response):
                self._pinned.confirm(response, self._sample_versions)

        def save(response: Json, cost: Cost) -> None:
            if name == key.exact:
                self._link(key, response)
            else:  # the reply is kept as it answered its own request
                response = self._replies.borrow(name) or response
            self._replies.save(name, response | ({CHECKED: True} if is_empty(response) else {}), cost)
            if borrowed:
                self._replies.run.add_usage(borrowed_tokens=cost.tokens, borrowed_usd=cost.usd)

        request = request if borrowed else self._prepared(request)
        response, cost = self._meter.complete(self._model, request, save, check, borrowed)
        (self.borrowed.add if borrowed else self.borrowed.discard)(name)
        return ModelCall(key=name, request=request.body, response=response, cost=cost)

    def _prepared(self, request: ModelRequest) -> ModelRequest:
        if self._stop.is_set():  # the adapter may have been unloaded, and must not be loaded again
            raise Stopped
        return dataclasses.replace(request, role=self._role, adapter=self.load(), tools_accepted=self._tools_accepted)

    def _sample_versions(self) -> Iterator[ModelVersion]:
        """Probe the server. Texts differ, to reach several replicas. Half stream, as proxies may then rename models."""
        for number in range(SAMPLES):
            message = {"role": "user", "content": f"Say OK. ({number})"}
            request = {**self.config.params, "messages": [message]}
            # A thinking budget in `params` may be refused beside a lower limit than the user's own.
            for limit in filter(None, [16, self.config.max_tokens or request.get("max_tokens")]):
                with contextlib.suppress(RequestRejected):
                    probe = self._prepared(ModelRequest({**request, "max_tokens": limit}, stream=bool(number % 2)))
                    self._meter.discard(request, response := self._meter.send(self._model, probe))
                    yield version_of(response)
                    break
