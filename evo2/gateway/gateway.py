"""One trial's endpoint for model calls. It pins the model, enforces the trial's limits and records the trace."""

import json
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence

from evo2.config.models import ModelConfig
from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import ContextOverflow, RequestRejected
from evo2.core.records import Cost, ModelCall, TraceAction
from evo2.core.stopwatch import Stopwatch
from evo2.core.text import Json, digest, single_line, valid_utf8
from evo2.gateway.request_fields import parse_chat, parse_json, select_fields
from evo2.models import streams
from evo2.models.embeddings import Embedder, read_texts
from evo2.models.providers.local import SamplingSettings
from evo2.models.providers.openai.truncation import PromptTruncated
from evo2.models.replay import CachedModel

TEMPERATURE_ROUTE = re.compile(r"/temperature/(\d(?:\.\d{1,20})?)(?=/)")
"""A base address that sets the temperature, so that a wrapper can draw samples from an agent that it cannot change."""
MAX_SAMPLES = 16
MAX_TRACE_BYTES = 256 << 20
MAX_EMBEDDINGS = 10_000
MAX_WARNINGS = 5


class OverLimit(Exception):
    """The trial has used up its calls or tokens."""


class CacheMiss(Exception):
    """A dry run has reached a call that would have to be paid for."""

    def __init__(self, request: Json) -> None:
        self.request = request


class Gateway:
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
    ) -> None:
        """One of the `others` answers a request that names it. If `dry`, a call that is not stored raises CacheMiss."""
        self._others = {str(other.config.model): other for other in others}
        self.began = time.monotonic()
        self._executor, self._limits, self._task, self._repeat, self._dry = executor, limits, task, repeat, dry
        self._lock = threading.Lock()
        self._sent: Counter[str] = Counter()
        self.asked = self._tokens = self._bytes = 0
        self._calls: dict[int, ModelCall] = {}
        self._embedder = embedder
        self.lacked_embedder = False
        self.embeddings: list[TraceAction] = []
        self.embedding_costs: dict[str, Cost] = {}
        self.other_models: set[str] = set()
        self.held = Stopwatch()
        """The time that the trial has spent waiting for an overloaded or failing server."""
        self.refusal = ""
        """The server's words, if it refused the latest call. A context that it says is full does not count."""
        self.warnings: set[str] = set()
        self._texts: dict[str, str] = {}

    @property
    def calls(self) -> list[ModelCall]:
        """The finished calls, in the order in which they began."""
        with self._lock:
            return [self._calls[number] for number in sorted(self._calls)]

    def handle(self, path: str, body: bytes, send: Callable[[bytes], None]) -> tuple[int, bytes]:
        """Answer a request with a status and a body. The earlier parts of a stream go to `send`."""
        prefix = TEMPERATURE_ROUTE.match(path)
        route = path[prefix.end() if prefix else 0 :].partition("?")[0].rstrip("/").removeprefix("/v1")
        try:
            if route == "/chat/completions":
                return 200, self._chat(body, send, {"temperature": float(prefix[1])} if prefix else {})
            if route == "/embeddings":
                return 200, self._embed(body)
            if route == "/models":
                names = [self._executor.config.model, *self._others]
                models = [{"id": name, "object": "model", "created": 0, "owned_by": "evo2"} for name in names]
                return 200, json.dumps({"object": "list", "data": models}).encode()
            raise RequestRejected(
                "only /v1/chat/completions, /v1/embeddings and /v1/models are served", status=404, code="not_found"
            )
        except RequestRejected as refusal:
            return refusal.status, json.dumps(error_body(refusal)).encode()

    def _chat(self, body: bytes, send: Callable[[bytes], None], forced: Json) -> bytes:
        number, began = self._admit(len(body)), time.monotonic()
        received = parse_chat(body) | forced
        other = str(received.get("model")) if str(received.get("model")) in self._others else ""
        executor = self._others.get(other, self._executor)
        request = self._build_request(received, executor.config) | executor.forced
        request["messages"] = [{key: self._intern(each[key]) for key in each} for each in request["messages"]]
        request_digest = digest(request)
        with self._lock:
            key = executor.key(request_digest, self._task, self._repeat, self._sent[request_digest])
            self._sent[request_digest] += 1
            if received.get("model") not in (None, executor.config.model):
                self.other_models.add(str(received["model"])[:100])
        streamed = []

        def relay(chunk: Json) -> None:
            if chunk.get("choices"):
                streamed.append(True)
                send(streams.event(chunk))

        try:
            call = executor.stored(key, request) if self._dry else None
            if self._dry and not call:
                raise CacheMiss(request)
            optional = list(forced.keys() - executor.forced.keys())
            call = call or executor.call(key, request, relay if received.get("stream") else None, self.held, optional)
        except RequestRejected as refusal:
            self._record(number, ModelCall(key=key, request=request, response=error_body(refusal)), began, other)
            self._note_refusal(refusal)
            if streamed:
                return streams.event(error_body(refusal))
            raise
        self.refusal = ""
        self._record(number, call, began, other)
        if not received.get("stream"):
            return json.dumps(call.response).encode()
        for chunk in [] if streamed else streams.disassemble(call.response):
            send(streams.event(chunk))
        options = received.get("stream_options")
        if isinstance(options, dict) and options.get("include_usage"):
            send(streams.event(streams.usage_chunk(call.response)))
        return streams.DONE

    def _embed(self, body: bytes) -> bytes:
        if not self._embedder:
            self.lacked_embedder = True
            raise RequestRejected("this campaign has no `embedder`; add one to its file", status=404, code="not_found")
        received, began, after = parse_json(body), time.monotonic(), self.asked
        texts = read_texts(received)
        for name in select_fields(received)[0].keys() - {"input", "encoding_format", *self._embedder.config.params}:
            self._warn(
                f"the field `{single_line(name, 60)}` of a request for embeddings was dropped; set embedder.params"
            )
        with self._lock:
            if len(self.embeddings) >= MAX_EMBEDDINGS:
                raise OverLimit(f"passed the limit of {MAX_EMBEDDINGS} requests for embeddings")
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
        self.refusal = valid_utf8(str(refusal)) if is_truncated or not isinstance(refusal, ContextOverflow) else ""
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
            raise OverLimit(f"passed the limit of {self._limits.max_tokens} tokens")

    def _admit(self, size: int) -> int:
        with self._lock:
            self.asked += 1
            self._bytes += size
            if self.asked > self._limits.max_calls:
                raise OverLimit(f"passed the limit of {self._limits.max_calls} model calls")
            self._check_tokens()
            if self._bytes > MAX_TRACE_BYTES:
                raise OverLimit(f"passed the limit of {MAX_TRACE_BYTES >> 20} MB of requests")
            return self.asked

    def _record(self, number: int, call: ModelCall, began: float, model: str) -> None:
        timing = {"began_s": began - self.began, "seconds": time.monotonic() - began, "model": model}
        with self._lock:
            self._calls[number] = call.model_copy(update=timing)
            self._tokens += call.cost.tokens

    def _build_request(self, received: Json, config: ModelConfig) -> Json:
        """Build the request to send: the config's `params`, the harness's allowed fields, and a bounded reply."""
        fields, reserved = select_fields(received)
        for name in reserved:
            if name not in config.params:
                self._warn(
                    f"the request field `{single_line(name, 60)}` was dropped, as it could change the model, the price "
                    "or a limit, or reach a network; to send it, set it in executor.params"
                )
        request = {**config.params, **fields}
        for name in SamplingSettings.ignored(request) if config.is_local else []:
            self._warn(
                f"a model in process ignores the request field `{single_line(name, 60)}`; use a server, such as vLLM"
            )
        wanted = received.get("max_completion_tokens") or received.get("max_tokens") or request.get("max_tokens")
        if wanted is not None and (type(wanted) is not int or wanted < 1):
            raise RequestRejected("max_tokens must be a whole number above 0")
        if limits := [limit for limit in (wanted, config.max_tokens) if limit]:
            request["max_tokens"] = min(*limits, self._limits.max_tokens)
        if request.get("n", 1) not in range(1, MAX_SAMPLES + 1):
            raise RequestRejected(f"n must be from 1 to {MAX_SAMPLES}")
        return request


def error_body(refusal: RequestRejected) -> Json:
    return {"error": {"message": valid_utf8(str(refusal)), "type": "invalid_request_error", "code": refusal.code}}
