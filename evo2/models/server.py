"""A model behind an OpenAI-compatible server."""

import json
import os
import random
import ssl
import threading
from typing import Any

import httpx

from evo2.core.config import ModelConfig
from evo2.core.errors import BadInput, ContextOverflow, Outage, Rejected, Stopped, one_line
from evo2.core.text import Json, digest, suggest
from evo2.models import streams
from evo2.models.model import Adapters, Ask
from evo2.models.replicas import Replicas, Route
from evo2.models.served_adapters import ServedAdapters
from evo2.models.server_errors import Passing, classify, classify_within

PROBE = {"messages": [{"role": "user", "content": "Say OK."}], "max_tokens": 16}
DOUBTS = 3
"""After a request has failed so often, probes tell whether the server or the request is at fault."""
CONTRASTS = 5
"""So many times in a row a probe must work and the request fail. A server that fails at random seldom does that."""
PATIENCE = 50
"""So many 429s cost a call no retry, if the server answers other calls meanwhile."""
UNREADABLE = (ValueError, TypeError, AttributeError, RecursionError)


def read_key(config: ModelConfig, name: str) -> str:
    if not config.api_key_env:
        return ""
    key = os.environ.get(config.api_key_env, "").strip()
    if not key or not key.isascii() or not key.isprintable():
        raise BadInput(f"the variable that {name}.api_key_env names holds no usable key; export the key in it")
    return key


def back_off(failure: Passing, retries: int, route: Route) -> None:
    pause = min(30, 0.5 * 2**retries) * random.uniform(0.75, 1.25)
    with route.held:
        if route.stop.wait(pause if failure.wait_s is None else failure.wait_s):
            raise Stopped from None


class ServerModel:
    def __init__(self, config: ModelConfig, name: str) -> None:
        self._config, self._name = config, name
        self._key = read_key(config, name)
        self._replicas = Replicas(config.urls, config.timeout_s)
        is_secure = any(url.startswith("https") for url in config.urls)
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(config.timeout_s, connect=10),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=256),
            # Loading the certificate store takes longer than a whole trial.
            verify=True if is_secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )
        self._has_answered = threading.Event()
        self._limit_field = "max_tokens"
        self._constrains = self._streams = True

    def complete(self, ask: Ask) -> Json:
        route = Route(ask.stop, ask.held, digest(ask.body.get("messages", [])[:2]))
        retries = doubts = contrasts = turned_away = 0
        answers = self._replicas.answers_to_others(route)
        while True:
            try:
                return self._send_or_blame(ask, route)
            except Passing as failure:
                if failure.doubtful and contrasts >= CONTRASTS:
                    raise Rejected(f"the server {failure}", status=500, code="server_error") from None
                if self._replicas.move_on(route, failure):
                    continue
                before, answers = answers, self._replicas.answers_to_others(route)
                if failure.crowded and answers > before and turned_away < PATIENCE:
                    turned_away += 1
                    back_off(failure, retries, route)
                    continue
                doubts += failure.doubtful
                is_last = retries >= self._config.retries or failure.bad_input
                others_work = failure.doubtful and (is_last or doubts >= DOUBTS) and self._is_well(ask, route)
                if contrasts := (contrasts + 1) * others_work:
                    continue
                if is_last and failure.bad_input and ask.adapter:
                    raise Outage(f"the {self._name}'s server has lost the adapter, as after a restart") from None
                if is_last:
                    raise self._given_up(failure, route) from None
                back_off(failure, retries, route)
                retries += 1

    def adapters(self) -> Adapters:
        return ServedAdapters(self._client, self._config, self._name, self._key)

    def context_tokens(self) -> int | None:
        try:
            size = self._listed(self._config.urls[0]).get(str(self._config.model), {}).get("max_model_len")
        except Outage:
            return None
        return size if isinstance(size, int) else None

    def check(self) -> str:
        return "; ".join(map(self._check, self._config.urls))

    def close(self) -> None:
        self._client.close()

    def _check(self, url: str) -> str:
        listed, model = self._listed(url), str(self._config.model)
        if listed and not {model, f"{model}:latest", f"models/{model}"} & listed.keys():
            raise BadInput(f"{url} does not list {self._name}.model '{model}'; {suggest(model, listed)}")
        return f"{model} at {url}" + ("" if listed else " (it lists no models, so the name is unchecked)")

    def _listed(self, url: str) -> dict[str, Json]:
        try:
            response = self._client.get(f"{url}/models", timeout=20)
        except httpx.HTTPError as error:
            raise self._unreachable(error, url) from None
        if not response.is_success and isinstance(fault := classify(response, self._name, self._key), Outage):
            raise fault
        try:
            return {str(model["id"]): model for model in response.json()["data"]}
        except (ValueError, KeyError, TypeError):
            return {}

    def _check_reached(self, error: Exception, route: Route) -> None:
        """A server that has never answered is taken for a wrong address, and not waited for."""
        never = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and not self._has_answered.is_set()
        if never and not self._replicas.has_another(route):
            raise self._unreachable(error, route.url) from None

    def _unreachable(self, error: Exception, url: str) -> Outage:
        return Outage(
            f"cannot reach the {self._name}'s server at {url} ({one_line(error, 100)}); "
            f"start it or mend {self._name}.base_url",
            lasting=True,
        )

    def _given_up(self, failure: Passing, route: Route) -> BadInput | Outage:
        message = f"the {self._name}'s server at {route.url} {failure}"
        if failure.bad_input:
            return BadInput(f"{message}; check {self._name}.model, and that {self._name}.base_url ends in /v1")
        return Outage(message)

    def _send_or_blame(self, ask: Ask, route: Route) -> Json:
        """Some servers answer 400 to all requests, for want of credit or for a wrong setting. That is no score of 0."""
        try:
            return self._send(ask, route, self._constrains)
        except ContextOverflow:
            raise
        except Rejected as refusal:
            limit = {"max_tokens": self._config.max_tokens} if self._config.max_tokens else {}
            harmless = _probe(ask, {**self._config.params, **PROBE, **limit})
            route.pinned = True
            try:
                ask.on_waste(self._send(harmless, route, constrain=False))
            except Rejected as general:
                raise Outage(
                    f"the {self._name}'s server refuses even a harmless request ({one_line(general, 200)}); "
                    f"check the account's credit, and {self._name}.model, .params and .max_tokens",
                    lasting=True,
                ) from None
            raise refusal from None

    def _is_well(self, ask: Ask, route: Route) -> bool:
        route.pinned = True
        try:
            ask.on_waste(self._send(_probe(ask, PROBE), route, constrain=False))
        except (Passing, Rejected):
            route.pinned = False
            return False
        return True

    def _send(self, ask: Ask, route: Route, constrain: bool) -> Json:
        body = {**ask.body, "model": ask.adapter or self._config.model}
        if "max_tokens" in body:
            body[self._limit_field] = body.pop("max_tokens")
        if ask.choices and constrain:
            body["structured_outputs"] = {"choice": list(ask.choices)}
        if ask.on_chunk and self._streams:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        try:
            return self._post(body, ask, route)
        except ContextOverflow:
            raise
        except Rejected as refusal:
            if "max_tokens" in body and "max_completion_tokens" in str(refusal) and "support" in str(refusal):
                self._limit_field = "max_completion_tokens"
                return self._send(ask, route, constrain)
            if not (ask.choices and constrain):
                raise
        answer = self._send(ask, route, constrain=False)
        self._constrains = False
        return answer

    def _post(self, body: Json, ask: Ask, route: Route) -> Json:
        chunks: list[Json] = []
        try:
            with self._replicas.turn(route) as url:
                answer = self._receive(url, body, ask, chunks)
        except (httpx.HTTPError, Passing, Rejected, *UNREADABLE) as error:
            if any(chunk.get("choices") for chunk in chunks):
                raise self._broken_stream(chunks, ask, error) from None
            if isinstance(error, Passing | Rejected):
                raise
            self._check_reached(error, route)
            garbled = not isinstance(error, httpx.HTTPError)
            what = "sent something that is not a reply" if garbled else "failed"
            raise Passing(f"{what} ({one_line(error, 100) or type(error).__name__})", doubtful=garbled) from None
        if _is_completion(answer):
            return dict(answer)
        if isinstance(answer, dict) and answer.get("usage"):
            ask.on_waste(answer)
        if isinstance(answer, dict) and answer.get("error"):
            raise classify_within(answer, self._name, self._key)
        raise Passing("sent a reply with no whole message in it", doubtful=True)

    def _receive(self, url: str, body: Json, ask: Ask, chunks: list[Json]) -> Any:
        """Adds to `chunks` as they come, so that the caller has them after a failure."""
        headers = {"Content-Type": "application/json", **({"X-Evo2-Role": ask.role} if ask.role else {})}
        content = json.dumps(body)
        with self._client.stream("POST", f"{url}/chat/completions", content=content, headers=headers) as response:
            self._has_answered.set()
            if not response.is_success:
                response.read()
                raise classify(response, self._name, self._key)
            if "event-stream" not in response.headers.get("content-type", ""):
                answer = json.loads(response.read())
                if isinstance(answer, dict) and answer.get("error") and not {"usage", "choices"} & answer.keys():
                    raise classify_within(answer, self._name, self._key)
                return answer
            for chunk in streams.parse(response.iter_bytes()):
                if chunk.get("error"):
                    raise classify_within(chunk, self._name, self._key)
                chunks.append(chunk)
                if ask.on_chunk:
                    ask.on_chunk(chunk)
        answer = streams.assemble(chunks)
        if not _is_completion(answer) or not all(choice["finish_reason"] for choice in answer["choices"]):
            raise ValueError("the stream was cut off")
        return answer

    def _broken_stream(self, chunks: list[Json], ask: Ask, error: Exception) -> Outage:
        """The harness has seen part of a reply, so only a new trial can start clean.

        From now on replies are fetched whole. Else a request that breaks every stream would never be scored.
        """
        self._streams = False
        try:
            billed = streams.assemble(chunks)
        except UNREADABLE:
            billed = {}
        ask.on_waste(billed)
        return Outage(f"the {self._name}'s server broke off a stream: {one_line(error, 100)}")


def _probe(ask: Ask, body: Json) -> Ask:
    """Another request to the same weights."""
    return Ask(body, role=ask.role, adapter=ask.adapter, on_waste=ask.on_waste)


def _is_completion(answer: Any) -> bool:
    choices = answer.get("choices") if isinstance(answer, dict) else None
    return isinstance(choices, list) and bool(choices) and all(map(_is_choice, choices))


def _is_choice(choice: Any) -> bool:
    """What passes is stored and replayed for ever, so a reply that the server gave up on must not."""
    message = choice.get("message") if isinstance(choice, dict) else None
    if not isinstance(message, dict) or choice.get("finish_reason") in ("error", "abort"):
        return False
    calls = message.get("tool_calls") or []
    return isinstance(calls, list) and all(isinstance(call, dict) for call in calls)
