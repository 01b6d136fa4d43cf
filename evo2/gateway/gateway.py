"""One trial's endpoint for model calls. It pins the model, enforces the trial's limits and records the trace."""

import json
import threading
import time
from collections.abc import Callable, Sequence

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import ContextOverflow, RequestRejected
from evo2.core.records import Cost, ModelCall, TraceAction
from evo2.core.stopwatch import Stopwatch
from evo2.core.text import Json, digest, single_line, valid_utf8
from evo2.gateway.outgoing import build_request, check_sendable, optional_fields
from evo2.gateway.protocols import CALL_ROUTES, COUNT_ROUTES
from evo2.gateway.protocols.base import AgentCall, CallContext, error_body
from evo2.gateway.request_fields import parse_json, select_fields
from evo2.gateway.routes import Route
from evo2.models.embeddings import Embedder, read_texts
from evo2.models.noise import Origin
from evo2.models.protocols.base import OutsideSandbox, Unsupported
from evo2.models.providers.openai.truncation import PromptTruncated
from evo2.models.replay import CachedModel
from evo2.models.replay_keys import ReplayKeys
from evo2.models.usage import estimate_prompt
from evo2.sandboxes.requests import LimitPassed

MAX_TRACE_BYTES = 256 << 20
MAX_EMBEDDINGS = 10_000
MAX_WARNINGS = 5


class CacheMiss(Exception):
    """A dry run has reached a call that would have to be paid for."""

    def __init__(self, request: Json, warnings: Sequence[str] = ()) -> None:
        self.request, self.warnings = request, warnings


class Gateway:
    """Serves the model calls of one trial, in any protocol, and keeps what its trace and its notes need."""

    def __init__(
        self,
        executor: CachedModel,
        limits: SandboxConfig,
        task: str,
        repeat: int,
        *,
        dry: bool = False,
        others: Sequence[CachedModel] = (),
        embedder: Embedder | None = None,
        origin: Origin | None = None,
    ) -> None:
        """One of the `others` answers a request that names it. If `dry`, a call that is not stored raises CacheMiss."""
        self._others = {str(other.config.model): other for other in others}
        self.began = time.monotonic()
        self._executor, self._limits, self._dry = executor, limits, dry
        self._lock = threading.Lock()
        self._keys = ReplayKeys(task, repeat, origin)
        self.calls_started = self._tokens = self._bytes = 0
        self._calls: dict[int, ModelCall] = {}
        self._embedder = embedder
        self.embeddings: list[TraceAction] = []
        self.embedding_costs: dict[str, Cost] = {}
        self.other_models: set[str] = set()
        self.server_wait = Stopwatch()
        """The time that the trial has spent waiting for an overloaded or failing server."""
        self.refusal = ""
        """The server's words, if it refused the latest call. A context that it says is full does not count."""
        self._lacked = self._last_unserved = ""
        self.warnings: set[str] = set()
        self._texts: dict[str, str] = {}
        self._context = CallContext(self._warn)

    @property
    def calls(self) -> list[ModelCall]:
        """The finished calls, in the order in which they began."""
        with self._lock:
            return [self._calls[number] for number in sorted(self._calls)]

    @property
    def unsupported(self) -> str:
        """A route or feature that Evo2 lacked at any point, or else what no sandbox has, if the trial ended on that."""
        return self._lacked or self._last_unserved

    def handle(self, path: str, body: bytes, send: Callable[[bytes], None]) -> tuple[int, bytes]:
        """Answer a request with a status and a body. The earlier parts of a stream go to `send`."""
        route = Route.parse(path)
        try:
            if route.name in CALL_ROUTES and body:
                return 200, self._answer(route, body, send)
            if route.name in CALL_ROUTES:  # Codex tries a WebSocket first, and takes this status to mean HTTP
                raise RequestRejected("send the request as the body of a POST", status=426)
            if route.name in COUNT_ROUTES:
                tokens = estimate_prompt(self._read(COUNT_ROUTES[route.name], body)[0].chat)
                return 200, json.dumps({"object": "response.input_tokens", "input_tokens": tokens}).encode()
            if route.name == "/embeddings":
                return 200, self._embed(body)
            if route.name == "/models" or route.name.startswith("/models/"):
                return 200, json.dumps(route.list_models([str(self._executor.config.model), *self._others])).encode()
            raise route.not_found(bool(body), is_first=not self.calls_started)
        except RequestRejected as refusal:
            if isinstance(refusal, Unsupported):
                self._last_unserved = why = valid_utf8(str(refusal))
                self._lacked = self._lacked or ("" if isinstance(refusal, OutsideSandbox) else why)
                self._warn(f"a harness's request could not be served: {why}")
            return refusal.status, json.dumps(route.protocol.error(refusal)).encode()

    def _read(self, protocol: type[AgentCall], body: bytes) -> tuple[AgentCall, str]:
        """Read a request, and return it with the name of its model if that is one of the `others`."""
        received = parse_json(body)
        other = str(received.get("model")) if str(received.get("model")) in self._others else ""
        config = self._others.get(other, self._executor).config
        agent = protocol(received, self._context, protocol.protocol in config.protocols)
        with self._lock:
            self._bytes += agent.recalled_bytes
            if received.get("model") not in (None, config.model):
                self.other_models.add(str(received["model"])[:100])
        return agent, other

    def _answer(self, route: Route, body: bytes, send: Callable[[bytes], None]) -> bytes:
        """Serve one model call, and return its reply or the last part of its stream."""
        number, began = self._admit(len(body)), time.monotonic()
        agent, other = self._read(CALL_ROUTES[route.name], body)
        executor = self._others.get(other, self._executor)
        request, native = build_request(agent, route, executor, self._limits.max_tokens, self._warn)
        request["messages"] = [{key: self._intern(each[key]) for key in each} for each in request["messages"]]
        key = self._keys.next(executor.key, request)
        agent.id = key.exact

        def relay(chunk: Json) -> None:
            for part in agent.relay(chunk):
                send(part)

        try:
            call = executor.stored(key, request) if self._dry else None
            if self._dry and not call:
                if not native:
                    check_sendable(request, executor.config)
                raise CacheMiss(request, sorted(self.warnings))
            optional = optional_fields(agent, route, executor)
            # Training needs every sampled token's id, which only a whole reply is sure to hold.
            on_chunk = relay if agent.is_stream and not request.get("return_token_ids") else None
            call = call or executor.call(key, request, on_chunk, self.server_wait, optional, native)
        except RequestRejected as refusal:
            self._record(number, ModelCall(key=key.exact, request=request, response=error_body(refusal)), began, other)
            self._note_refusal(refusal)
            if not (parts := agent.stream_error(refusal)):
                raise
        else:
            self.refusal = self._last_unserved = ""
            agent.id = agent.id if agent.has_begun else call.key  # a replayed reply keeps the ids that it first had
            self._record(number, call, began, other)
            if not agent.is_stream:
                return json.dumps(agent.reply(call.response)).encode()
            parts = agent.end_stream(call.response)
        for part in parts[:-1]:
            send(part)
        return parts[-1]

    def _embed(self, body: bytes) -> bytes:
        if not self._embedder:
            raise Unsupported("this campaign has no `embedder`; add one to its file", status=404)
        received, began, after = parse_json(body), time.monotonic(), self.calls_started
        texts = read_texts(received)
        for name in select_fields(received)[0].keys() - {"input", "encoding_format", *self._embedder.config.params}:
            self._warn(
                f"the field `{single_line(name, 60)}` of a request for embeddings was dropped; set embedder.params"
            )
        with self._lock:
            if len(self.embeddings) >= MAX_EMBEDDINGS:
                raise LimitPassed(f"passed the limit of {MAX_EMBEDDINGS} requests for embeddings")
            self._check_tokens()
        if not (found := self._embedder.embed(texts, dry=self._dry)):
            raise CacheMiss({"input": texts})
        cost = found.cost
        action = TraceAction(
            kind="embedding",
            name=str(self._embedder.config.model),
            input=f"{len(texts)} texts, {cost.tokens} tokens, {found.replayed_tokens} replayed: {texts[0][:200]}",
            after=after,
            began_s=began - self.began,
            seconds=time.monotonic() - began,
        )
        with self._lock:
            self.embeddings.append(action)
            self.embedding_costs[digest(texts)[:32]] = cost
            self._tokens += cost.tokens
        return json.dumps(found.response(action.name, received.get("encoding_format"))).encode()

    def _note_refusal(self, refusal: RequestRejected) -> None:
        is_truncated = isinstance(refusal, PromptTruncated)
        is_servers = is_truncated or not isinstance(refusal, ContextOverflow | Unsupported)
        self.refusal, self._last_unserved = valid_utf8(str(refusal)) if is_servers else "", ""
        if is_truncated:
            self._warn(f"{refusal}. The harness was told that its context is full")

    def _warn(self, message: str) -> None:
        with self._lock:
            if len(self.warnings) < MAX_WARNINGS:
                self.warnings = self.warnings | {message}

    def _intern(self, value: object) -> object:
        """Return one shared copy of a text, since each call repeats the conversation so far."""
        return self._texts.setdefault(value, value) if isinstance(value, str) else value

    def _check_tokens(self) -> None:
        if self._tokens >= self._limits.max_tokens:
            raise LimitPassed(f"passed the limit of {self._limits.max_tokens} tokens")

    def _admit(self, size: int) -> int:
        with self._lock:
            self.calls_started += 1
            self._bytes += size
            if self.calls_started > self._limits.max_calls:
                raise LimitPassed(f"passed the limit of {self._limits.max_calls} model calls")
            self._check_tokens()
            if self._bytes > MAX_TRACE_BYTES:
                raise LimitPassed(f"passed the limit of {MAX_TRACE_BYTES >> 20} MB of requests")
            return self.calls_started

    def _record(self, number: int, call: ModelCall, began: float, model: str) -> None:
        timing = {"began_s": began - self.began, "seconds": time.monotonic() - began, "model": model}
        with self._lock:
            self._calls[number] = call.model_copy(update=timing)
            self._tokens += call.cost.tokens
