"""One chat request to a server, tried once. model.py decides whose fault a failure is, and whether to try again."""

import dataclasses
import json
import re
import threading
from typing import Any

import httpx

from evo2.config.models import ModelConfig
from evo2.core.errors import ContextOverflow, Outage, RequestRejected, one_line
from evo2.core.text import Json, digest
from evo2.models import streams
from evo2.models.base import ModelRequest, estimate_tokens
from evo2.models.completions import has_output, is_completion, never_ran
from evo2.models.protocols import SERVER_PROTOCOLS
from evo2.models.protocols.base import ServerProtocol, translating
from evo2.models.protocols.chat import ChatProtocol
from evo2.models.providers.openai.connection import api_root, endpoint
from evo2.models.providers.openai.errors import ReplyTooLong, RetryableError, classify, classify_embedded
from evo2.models.providers.openai.replicas import LoadBalancer, Route

UNREADABLE = (ValueError, TypeError, AttributeError, LookupError, RecursionError)
RUNAWAY_TOKENS = 16_384
"""A server that wrote this much before the time-out is well, and the request asks for too much."""
USE_RESPONSES = re.compile(r"v1/responses|Responses API")
"""OpenAI takes some models, and tools with others, only in its Responses protocol."""
OTHER_NAMES = {"reasoning_effort": "reasoning|thinking|effort", "max_tokens": r"max_(\w+_)?tokens"}


class ChatSender:
    """Sends chat requests, and learns which of Evo2's own fields the server refuses and whether its streams break."""

    def __init__(self, config: ModelConfig, name: str, key: str, client: httpx.Client, replicas: LoadBalancer) -> None:
        self._config, self._name, self._key, self._client, self._replicas = config, name, key, client, replicas
        self.has_answered = threading.Event()
        self._protocols = {name: SERVER_PROTOCOLS[name]() for name in config.protocols}
        self._needs_responses: set[bool] = set()
        """Whether requests with tools, without, or both were sent away from chat completions."""
        self._supports_choices = self._can_stream = True
        self._refused: dict[str, set[str]] = {}
        """For each combination of settings, the optional fields that the server refuses in it."""

    def send(self, request: ModelRequest, route: Route, constrain: bool = True) -> Json:
        """Return the completion. Raises RetryableError, or RequestRejected once no other wording is left to try."""
        if refused := self._refused.get(settings := _settings_digest(request)):
            return self.send(_without(request, refused), route, constrain)
        protocol = self._choose_protocol(request)
        is_chat = isinstance(protocol, ChatProtocol)
        constrain = bool(constrain and is_chat and request.choices and self._supports_choices)
        body = self._write(protocol, request, constrain)
        try:
            return self._post(protocol, body, request, route)
        except ReplyTooLong:
            raise
        except ContextOverflow:
            # vLLM counts the room that is asked for the reply, and with no limit it gives what is left.
            if "max_tokens" not in request.optional or "max_tokens" not in request.body:
                raise
            return self.send(_without(request, {"max_tokens"}), route, constrain)
        except (RequestRejected, RetryableError) as refusal:
            if is_chat and "responses" in self._protocols and USE_RESPONSES.search(str(refusal)):
                self._needs_responses.add(bool(request.body.get("tools")))
                return self.send(request, route, constrain)
            if isinstance(refusal, RetryableError):
                raise
            if protocol.adapt(body, str(refusal)) and self._write(protocol, request, constrain) != body:
                return self.send(request, route, constrain)
            named = {name for name in request.body.keys() & request.optional if _is_named(name, str(refusal))}
            if named and self._write(protocol, _without(request, named), constrain) != body:
                answer = self.send(_without(request, named), route, constrain)
                # After a first turn the history may be at fault, and other trials must keep their settings.
                if not any(message.get("role") == "assistant" for message in request.body["messages"]):
                    self._refused[settings] = named
                return answer
            if not constrain:
                raise
        answer = self.send(request, route, constrain=False)
        self._supports_choices = False
        return answer

    def _choose_protocol(self, request: ModelRequest) -> ServerProtocol:
        if request.native:
            return self._protocols[request.native.protocol]
        is_sent_away = bool(request.body.get("tools")) in self._needs_responses
        return self._protocols["responses" if is_sent_away else self._config.protocols[0]]

    def _write(self, protocol: ServerProtocol, request: ModelRequest, constrain: bool) -> Json:
        body = dict(request.native.body if request.native else request.body)
        if constrain:
            body["structured_outputs"] = {"choice": list(request.choices)}
        stream = bool(request.stream or (request.on_chunk and self._can_stream))
        with translating():
            body = body if request.native else protocol.write_request(body)
            body = protocol.finish_request(body, stream and protocol.can_stream(request))
        return body | {"model": request.adapter or self._config.model}

    def _post(self, protocol: ServerProtocol, body: Json, request: ModelRequest, route: Route) -> Json:
        chunks: list[Json] = []
        try:
            with self._replicas.slot(route) as url:
                answer = self._receive(protocol, url, body, request, chunks)
        except (httpx.HTTPError, RetryableError, RequestRejected, *UNREADABLE) as error:
            if any(map(has_output, chunks)):
                self._handle_broken_stream(chunks, request, error)
            if isinstance(error, RetryableError | RequestRejected):
                raise
            raise RetryableError.from_error(error) from None
        if is_completion(answer):
            if not never_ran(answer):
                return dict(answer)
            raise RetryableError("sent an empty reply", maybe_bad_request=True, empty_reply=answer)
        if isinstance(answer, dict) and answer.get("usage"):
            request.on_discarded(answer)
        if isinstance(answer, dict) and answer.get("error"):
            raise classify_embedded(answer, self._name, self._key)
        raise RetryableError("sent a reply with no whole message in it", maybe_bad_request=True)

    def _receive(
        self, protocol: ServerProtocol, url: str, body: Json, request: ModelRequest, chunks: list[Json]
    ) -> Any:
        """Fetch a reply. Chunks are added to `chunks` as they come, so that the caller has them after a failure."""
        headers = {"Content-Type": "application/json", **({"X-Evo2-Role": request.role} if request.role else {})}
        headers |= request.native.headers if request.native else {}
        address = endpoint(api_root(self._config, url), protocol.route)
        with self._client.stream("POST", address, content=json.dumps(body), headers=headers) as response:
            self.has_answered.set()
            if not response.is_success:
                response.read()
                raise classify(response, self._name, self._key)
            if "event-stream" not in response.headers.get("content-type", ""):
                answer = json.loads(response.read())
                if isinstance(answer, dict) and answer.get("error") and not {"usage", "choices"} & answer.keys():
                    raise classify_embedded(answer, self._name, self._key)
                return protocol.read_reply(answer, request)
            relayed = 0
            for chunk in protocol.read_stream(streams.parse(response.iter_bytes()), request):
                if chunk.get("error"):
                    raise classify_embedded(chunk, self._name, self._key)
                chunks.append(chunk)
                # Chunks are held back until one has output, so that an empty reply can be asked for again unseen.
                if request.on_chunk and (relayed or has_output(chunk)):
                    for each in chunks[relayed:]:
                        request.on_chunk(each)
                    relayed = len(chunks)
        answer = streams.assemble(chunks)
        if not is_completion(answer) or not all(choice["finish_reason"] for choice in answer["choices"]):
            raise ValueError("the stream was cut off")
        return answer

    def _handle_broken_stream(self, chunks: list[Json], request: ModelRequest, error: Exception) -> None:
        """Bill a part of a reply. If the harness has seen it, only a new trial can start clean.

        From then on replies are fetched whole, or a request that breaks every stream would never be scored.
        """
        try:
            billed = streams.assemble(chunks)
        except UNREADABLE:
            billed = {}
        request.on_discarded(billed)
        is_unbounded = not request.role and not self._config.max_tokens and isinstance(error, httpx.ReadTimeout)
        if is_unbounded and estimate_tokens(billed.get("choices")) >= RUNAWAY_TOKENS:
            raise ReplyTooLong(
                f"the model was still writing after {self._name}.timeout_s ({self._config.timeout_s:g} s); "
                "limit the reply with max_tokens"
            ) from None
        if request.on_chunk:
            self._can_stream = False
            raise Outage(f"the {self._name}'s server broke off a stream: {one_line(error, 100)}") from None


def _settings_digest(request: ModelRequest) -> str:
    """A digest of a request without its texts."""
    settings = {name: request.body[name] for name in request.body.keys() - {"messages", "tools", "passthrough"}}
    return digest(settings, "tools" in request.body, bool(request.native), sorted(request.optional))


def _without(request: ModelRequest, names: set[str]) -> ModelRequest:
    def rest(body: Json) -> Json:
        return {name: value for name, value in body.items() if name not in names}

    native = request.native and dataclasses.replace(request.native, body=rest(request.native.body))
    return dataclasses.replace(request, body=rest(request.body), native=native)


def _is_named(field: str, refusal: str) -> bool:
    return bool(re.search(OTHER_NAMES.get(field) or re.escape(field), refusal, re.IGNORECASE))
