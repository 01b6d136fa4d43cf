"""The frozen executor: each reply is paid for once, and served again at no cost."""

import dataclasses
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import Protocol

from evo2.core.adapters import read_adapter
from evo2.core.config import ModelConfig
from evo2.core.records import Call, Cost
from evo2.core.stopwatch import Stopwatch
from evo2.core.text import Json, digest
from evo2.models.budget import Budget
from evo2.models.model import Ask, Model
from evo2.models.prices import Prices


class Replies(Protocol):
    def find(self, key: str) -> tuple[Json, Cost] | None: ...

    def borrow(self, key: str) -> Json | None:
        """Another run's reply, which spares the call but goes on the bill."""

    def pay(self, key: str | None, response: Json, cost: Cost, *, borrowed: bool = False) -> None:
        """Store a reply and its cost in one transaction. With no key, the cost alone."""

    def pay_all(self, replies: Mapping[str, tuple[Json, Cost]]) -> None:
        """The parts of one call, by key."""


def identity(config: ModelConfig) -> Json:
    """What makes two executors the same one. An address does not."""
    more = {
        "adapter": config.adapter and read_adapter(config.adapter).id,
        "command": config.command and digest(config.command),
    }
    return config.model_dump(include={"model", "max_tokens", "params"}) | {key: more[key] for key in more if more[key]}


class Executor:
    def __init__(
        self,
        config: ModelConfig,
        model: Model,
        replies: Replies,
        budget: Budget,
        seed: int,
        stop: threading.Event,
        *,
        role: str = "",
        forced: Json | None = None,
    ) -> None:
        """With a `role`, it is a helper that is as frozen. No harness can change the settings that are `forced`."""
        self.config, self.forced, self._role = config, forced or {}, role
        self._model, self._replies, self._budget, self._stop = model, replies, budget, stop
        self._prices = Prices(config)
        self._scope = digest(identity(config), seed)
        self._adapter, self._loading = "", threading.Lock()
        self._lock = threading.Lock()
        self._flights: dict[str, tuple[Future[None], Stopwatch]] = {}

    def key(self, request_digest: str, task: str, repeat: int, times_sent: int) -> str:
        return digest(self._scope, request_digest, task, repeat, times_sent)[:32]

    def stored(self, key: str, request: Json) -> Call | None:
        found = self._replies.find(key)
        return Call(key=key, request=request, response=found[0], cost=found[1], replayed=True) if found else None

    def call(
        self, key: str, request: Json, on_chunk: Callable[[Json], None] | None, held: Stopwatch | None = None
    ) -> Call:
        """Trials that miss the same key at once share one call, and its failure too."""
        mine, held = Future[None](), held or Stopwatch()
        while True:
            with self._lock:
                flight, its_held = self._flights.setdefault(key, (mine, held))
            if flight is mine:
                break
            while not flight.done():
                before = its_held.seconds()
                wait([flight], 0.2)
                held.add(its_held.seconds() - before)
            flight.result()
        try:
            call = self.stored(key, request) or self._pay(key, request, on_chunk, held)
        except BaseException as error:
            self._land(key)
            mine.set_exception(error)
            raise
        self._land(key)
        mine.set_result(None)
        return call

    def ask(self, prompt: str, defaults: Json, *scope: object) -> Call:
        """For a helper. Within a `scope`, a prompt always gets the same reply."""
        limit = {"max_tokens": self.config.max_tokens} if self.config.max_tokens else {}
        request = {**defaults, **self.config.params, **limit, "messages": [{"role": "user", "content": prompt}]}
        return self.call(self.key(digest(request, *scope), self._role, 0, 0), request, None)

    def load(self) -> str:
        """The model's name for the adapter, if there is one. Raises BadInput if it does not take effect."""
        with self._loading:
            if self.config.adapter and not self._adapter:
                self._adapter = self._model.adapters().load(read_adapter(self.config.adapter))
            return self._adapter

    def unload(self) -> None:
        with self._loading:
            if self._adapter:
                self._model.adapters().unload(self._adapter)
            self._adapter = ""

    def _land(self, key: str) -> None:
        with self._lock:
            del self._flights[key]

    def _pay(self, key: str, request: Json, on_chunk: Callable[[Json], None] | None, held: Stopwatch) -> Call:
        payer = self._role or "executor"

        def waste(response: Json) -> None:
            self._replies.pay(None, response, self._prices.cost(request, response))
            self._budget.readmit(payer)

        with self._budget.call(payer) as learn:
            ask = Ask(request, self._role, seed=int(key[:12], 16), on_chunk=on_chunk, on_waste=waste, stop=self._stop)
            borrowed = self._replies.borrow(key)
            response = borrowed or self._model.complete(dataclasses.replace(ask, adapter=self.load(), held=held))
            cost = self._prices.cost(request, response)
            self._replies.pay(key, response, cost, borrowed=bool(borrowed))
            learn(cost)
        return Call(key=key, request=request, response=response, cost=cost)
