"""A model behind an OpenAI-compatible server: whose fault a failure is, and when to try again."""

import contextlib
import dataclasses
import os
import random
import time
from pathlib import Path

import httpx

from evo2.config.models import ModelConfig
from evo2.core.debug_log import logger
from evo2.core.errors import BadInput, ContextOverflow, Outage, RequestRejected, Stopped, one_line
from evo2.core.text import Json, digest
from evo2.models.base import AdapterLoader, ModelProvider, ModelRequest, ProviderSetup
from evo2.models.completions import is_empty, token_count
from evo2.models.protocols.base import Unsupported
from evo2.models.providers.openai import model_list
from evo2.models.providers.openai.chat_request import ChatSender
from evo2.models.providers.openai.connection import api_root, endpoint, open_client, proxy_for
from evo2.models.providers.openai.errors import ReplyTooLong, RetryableError, classify
from evo2.models.providers.openai.replicas import LoadBalancer, Route
from evo2.models.providers.openai.truncation import PromptTruncated, TruncationCheck
from evo2.models.providers.openai.vllm_adapters import VllmAdapters

PROBE = {"messages": [{"role": "user", "content": "Say OK."}], "max_tokens": 16}
PROBE_TOOL = {
    "type": "function",
    "function": {
        "name": "note",
        "description": "Take a note.",
        "parameters": {"type": "object", "properties": {"text": {"type": "string"}}},
    },
}
FAILURES_BEFORE_PROBE = 3
"""After a request has failed this often, probes tell whether the server or the request is at fault."""
CONFIRMATIONS = 5
"""To blame a request, a probe must work and the request fail this often in a row. Random failures seldom do that."""
FREE_RETRIES = 50
"""Up to this many 429s do not count as retries, if the server answers other calls meanwhile."""
SCORED_ROLES = ("", "judge")
"""A harness shapes these requests, and their replies become scores."""


def read_key(config: ModelConfig, name: str) -> str:
    if not config.api_key_env:
        return ""
    key = os.environ.get(config.api_key_env, "").strip()
    if not key or not key.isascii() or not key.isprintable():
        raise BadInput(f"the variable that {name}.api_key_env names holds no usable key; export the key in it")
    return key


def back_off(failure: RetryableError, retries: int, route: Route) -> None:
    pause = min(30, 0.5 * 2**retries) * random.uniform(0.75, 1.25) if failure.wait_s is None else failure.wait_s
    began = time.monotonic()
    with route.server_wait:
        if route.stop.wait(pause):
            raise Stopped from None
    route.failed_s += (time.monotonic() - began) * (failure.maybe_bad_request or failure.timed_out)


class OpenAIModel(ModelProvider):
    def __init__(self, setup: ProviderSetup, socket: Path | None = None) -> None:
        """With a Unix `socket`, requests go there, whatever the address."""
        self._config, self._name = config, name = setup.config, setup.section
        self._key = read_key(config, name)
        self._replicas = LoadBalancer(config.urls, config.timeout_s)
        self._client = open_client(config, name, self._key, socket)
        self._chat = ChatSender(config, name, self._key, self._client, self._replicas)
        self._truncation = TruncationCheck()

    def complete(self, request: ModelRequest) -> Json:
        route = Route(request.stop, request.server_wait, digest(request.body.get("messages", [])[:2]))
        try:
            answer = self._send_with_retries(request, route)
        except RequestRejected:
            request.server_wait.add(-route.failed_s)  # the delay was the request's fault, not the server's
            raise
        self._check_not_truncated(request, route, answer)
        return answer

    def adapters(self) -> AdapterLoader:
        return VllmAdapters(self._client, self._config, self._name, self._key)

    def context_tokens(self) -> int | None:
        try:
            entry = model_list.find_entry(self._list_models(self._config.urls[0]), str(self._config.model))
        except Outage:
            return None
        return model_list.context_size(entry or {})

    def check(self) -> str:
        model, urls = str(self._config.model), self._config.urls
        return "; ".join(model_list.describe(self._list_models(url), model, url, self._name) for url in urls)

    def close(self) -> None:
        self._client.close()

    def _send(self, request: ModelRequest, route: Route) -> Json:
        """Try once. The embedder overrides this to share the retry loop."""
        return self._chat.send(request, route)

    def _send_with_retries(self, request: ModelRequest, route: Route) -> Json:
        """Try until there is a reply, the request proves to be at fault, or the retries run out."""
        retries = suspect_failures = confirmations = free_retries = 0
        answers, as_stream = self._replicas.answers_to_others(route), False
        while True:
            try:
                return self._try(request, route, as_stream)
            except RetryableError as failure:
                logger.debug("the %s's server %s", self._name, failure)
                self._check_reached(failure, route)
                if failure.maybe_bad_request and confirmations >= CONFIRMATIONS:
                    if not failure.empty_reply:
                        raise RequestRejected(f"the server {failure}", status=500, code="server_error") from None
                    request.server_wait.add(-route.failed_s)
                    return failure.empty_reply
                _bill_empty(request, failure)
                request.before_retry()
                as_stream |= failure.timed_out and not request.role and not request.body.get("return_token_ids")
                if self._replicas.fail_over(route, failure):
                    continue
                before, answers = answers, self._replicas.answers_to_others(route)
                if failure.overloaded and answers > before and free_retries < FREE_RETRIES:
                    free_retries += 1
                    back_off(failure, retries, route)
                    continue
                suspect_failures += failure.maybe_bad_request
                is_last = retries >= self._config.retries or failure.maybe_bad_config
                should_probe = failure.maybe_bad_request and (is_last or suspect_failures >= FAILURES_BEFORE_PROBE)
                confirmations = confirmations + 1 if should_probe and self._is_healthy(request, route) else 0
                if confirmations:
                    continue
                if is_last and failure.maybe_bad_config and request.adapter:
                    raise Outage(f"the {self._name}'s server has lost the adapter, as after a restart") from None
                if is_last:
                    raise self._final_error(failure, route) from None
                back_off(failure, retries, route)
                retries += 1

    def _try(self, request: ModelRequest, route: Route, as_stream: bool) -> Json:
        """Try once. After a time-out, a stream keeps a proxy waiting, and tells a slow server from an endless reply."""
        if as_stream:
            try:
                return self._try(dataclasses.replace(request, stream=True), route, as_stream=False)
            except RequestRejected as refusal:
                if isinstance(refusal, ReplyTooLong | ContextOverflow):
                    raise
        answer = self._send_checked(request, route)
        if request.role in SCORED_ROLES and is_empty(answer):
            route.pinned = True
            with contextlib.suppress(RequestRejected):
                if is_empty(self._probe(request, route, PROBE)):
                    raise RetryableError("sent an empty reply", empty_reply=answer)
        return answer

    def _send_checked(self, request: ModelRequest, route: Route) -> Json:
        """Send, and probe after a refusal. A server with no credit may refuse everything, and that is an outage."""
        try:
            return self._send(request, route)
        except (ContextOverflow, ReplyTooLong, Unsupported):
            raise
        except RequestRejected as refusal:
            # The user's own limit, since a thinking budget in `params` may be refused beside a lower one.
            limit = self._config.max_tokens or self._config.params.get("max_tokens") or PROBE["max_tokens"]
            tools = {"tools": [PROBE_TOOL]} if request.tools_accepted and request.body.get("tools") else {}
            route.pinned = True
            try:
                self._probe(request, route, {**self._config.params, **PROBE, "max_tokens": limit, **tools})
            except RequestRejected as probe_refusal:
                raise Outage(
                    f"the {self._name}'s server refuses even a harmless request ({one_line(probe_refusal, 200)}); "
                    f"check the server, the account's credit, and {self._name}.model, .params and .max_tokens",
                    lasting=True,
                ) from None
            raise refusal from None

    def _is_healthy(self, request: ModelRequest, route: Route) -> bool:
        route.pinned = True
        try:
            is_healthy = not is_empty(self._probe(request, route, PROBE))
        except (RetryableError, RequestRejected):
            is_healthy = False
        route.pinned = is_healthy
        return is_healthy

    def _probe(self, request: ModelRequest, route: Route, body: Json) -> Json:
        """Send a harmless request of the host's own to the same weights, and bill it."""
        probe = ModelRequest(body, role=request.role, adapter=request.adapter, on_discarded=request.on_discarded)
        try:
            answer = self._send(probe, route)
        except RetryableError as failure:
            _bill_empty(request, failure)
            failure.empty_reply = None  # it is no reply to the request
            raise
        request.on_discarded(answer)
        return answer

    def _check_not_truncated(self, request: ModelRequest, route: Route, answer: Json) -> None:
        """Raise if the server cut the prompt. That counts as an overflow, so that a harness gains nothing by it."""

        def count(text: str) -> int | None:
            route.pinned = True
            try:
                reply = self._probe(request, route, {**PROBE, "messages": [{"role": "user", "content": text}]})
            except ContextOverflow:
                raise
            except (RetryableError, RequestRejected):
                return None
            return token_count(reply.get("usage"), "prompt_tokens")

        read = token_count(answer.get("usage"), "prompt_tokens") or 0
        if not self._truncation.was_truncated(request.body, read, count):
            return
        request.on_discarded(answer)
        window = self._truncation.window
        message = f"the {self._name}'s server cuts a long prompt to {window} tokens, and gives no error"
        # Ollama may cut a prompt to half of its context.
        if self._config.context_tokens and self._config.context_tokens <= 2 * window:
            raise ContextOverflow(message)
        message += (
            "; give it a larger context (in Ollama, OLLAMA_CONTEXT_LENGTH), "
            f"or accept this one with {self._name}.context_tokens={window}"
        )
        raise PromptTruncated(message) if request.role in SCORED_ROLES else Outage(message, lasting=True)

    def _list_models(self, url: str) -> dict[str, Json]:
        address = httpx.URL(endpoint(api_root(self._config, url), "models"))
        if self._config.protocols == ("messages",):
            address = address.copy_set_param("limit", 1000)  # Anthropic's default is a page of 20
        try:
            response = self._client.get(address, timeout=20)
        except httpx.HTTPError as error:
            raise self._unreachable(RetryableError.from_error(error), url) from None
        if not response.is_success and isinstance(fault := classify(response, self._name, self._key), Outage):
            raise fault
        if self._config.is_azure:  # it lists the models that could be deployed, and `model` names a deployment
            return {}
        try:
            return {str(model["id"]): model for model in response.json()["data"]}
        except (ValueError, KeyError, TypeError):
            return {}

    def _check_reached(self, failure: RetryableError, route: Route) -> None:
        """Raise Outage at once if the server has never answered, since its address is probably wrong."""
        if failure.unreachable and not self._chat.has_answered.is_set() and not self._replicas.has_another(route):
            raise self._unreachable(failure, route.url) from None

    def _unreachable(self, failure: RetryableError, url: str) -> Outage:
        proxy = f" through the proxy in {found[0]}" if (found := proxy_for(url)) else ""
        return Outage(
            f"cannot reach the {self._name}'s server at {url}{proxy}: the request {failure}; "
            f"start it or fix {self._name}.base_url",
            lasting=True,
        )

    def _final_error(self, failure: RetryableError, route: Route) -> BadInput | Outage:
        if failure.empty_reply:
            return Outage(
                f"the {self._name}'s reply was empty, even to a harmless request; check its server, {route.url}",
                lasting=True,
            )
        message = f"the {self._name}'s server at {route.url} {failure}"
        if failure.maybe_bad_config:
            name = self._name
            return BadInput(f"{message}; check {name}.model, {name}.protocol, and that {name}.base_url ends in /v1")
        if failure.timed_out:
            message += f"; if it is well, raise {self._name}.timeout_s or limit replies with {self._name}.max_tokens"
        return Outage(message)


def _bill_empty(request: ModelRequest, failure: RetryableError) -> None:
    if failure.empty_reply and token_count(failure.empty_reply.get("usage"), "prompt_tokens"):
        request.on_discarded(failure.empty_reply)
