"""One chat request to a server, tried once. model.py decides whose fault a failure is, and whether to try again."""

import json
import re
import threading
from typing import Any

import httpx

from evo2.config.models import ModelConfig
from evo2.core.errors import ContextOverflow, Outage, RequestRejected, one_line
from evo2.core.text import Json
from evo2.models import streams
from evo2.models.base import ModelRequest, estimate_tokens
from evo2.models.completions import has_output, is_completion, never_ran
from evo2.models.providers.openai.connection import endpoint
from evo2.models.providers.openai.errors import ReplyTooLong, RetryableError, classify, classify_embedded
from evo2.models.providers.openai.replicas import LoadBalancer, Route

UNREADABLE = (ValueError, TypeError, AttributeError, RecursionError)
RUNAWAY_TOKENS = 16_384
"""A server that wrote this much before the time-out is well, and the request asks for too much."""


class ChatSender:
    """Sends chat requests, and learns which of Evo2's own fields the server refuses and whether its streams break."""

    def __init__(self, config: ModelConfig, name: str, key: str, client: httpx.Client, replicas: LoadBalancer) -> None:
        self._config, self._name, self._key, self._client, self._replicas = config, name, key, client, replicas
        self.has_answered = threading.Event()
        self._limit_field = "max_tokens"
        self._supports_choices = self._can_stream = True
        self._refused: set[tuple[str, str]] = set()

    def send(self, request: ModelRequest, route: Route, constrain: bool = True) -> Json:
        body = {**request.body, "model": request.adapter or self._config.model}
        optional = {(name, repr(body[name])) for name in request.optional if name in body}
        for name, _ in optional & self._refused:
            del body[name]
        if "max_tokens" in body:
            body[self._limit_field] = body.pop("max_tokens")
        if constrain := bool(constrain and request.choices and self._supports_choices):
            body["structured_outputs"] = {"choice": list(request.choices)}
        if request.stream or (request.on_chunk and self._can_stream):
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        try:
            return self._post(body, request, route)
        except (ContextOverflow, ReplyTooLong):
            raise
        except RequestRejected as refusal:
            if "max_tokens" in body and "max_completion_tokens" in str(refusal) and "support" in str(refusal):
                self._limit_field = "max_completion_tokens"
                return self.send(request, route, constrain)
            if named := {each for each in optional if each[0] in body and re.search(each[0], str(refusal), re.I)}:
                self._refused |= named
                return self.send(request, route, constrain)
            if not constrain:
                raise
        answer = self.send(request, route, constrain=False)
        self._supports_choices = False
        return answer

    def _post(self, body: Json, request: ModelRequest, route: Route) -> Json:
        chunks: list[Json] = []
        try:
            with self._replicas.slot(route) as url:
                answer = self._receive(url, body, request, chunks)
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

    def _receive(self, url: str, body: Json, request: ModelRequest, chunks: list[Json]) -> Any:
        """Fetch a reply. Chunks are added to `chunks` as they come, so that the caller has them after a failure."""
        headers = {"Content-Type": "application/json", **({"X-Evo2-Role": request.role} if request.role else {})}
        address = endpoint(url, "chat/completions")
        with self._client.stream("POST", address, content=json.dumps(body), headers=headers) as response:
            self.has_answered.set()
            if not response.is_success:
                response.read()
                raise classify(response, self._name, self._key)
            if "event-stream" not in response.headers.get("content-type", ""):
                answer = json.loads(response.read())
                if isinstance(answer, dict) and answer.get("error") and not {"usage", "choices"} & answer.keys():
                    raise classify_embedded(answer, self._name, self._key)
                return answer
            relayed = 0
            for chunk in streams.parse(response.iter_bytes()):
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
