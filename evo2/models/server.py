"""A model behind an OpenAI-compatible server."""

import json
import os
import random
import ssl
import threading
from collections.abc import Iterator
from typing import Any

import httpx

from evo2.core.config import ModelConfig
from evo2.core.errors import BadInput, ContextOverflow, Outage, Rejected, Stopped, one_line
from evo2.core.text import Json, suggest
from evo2.models import streams
from evo2.models.model import Ask
from evo2.models.server_errors import Passing, classify

PROBE = {"messages": [{"role": "user", "content": "Say OK."}], "max_tokens": 16}


def read_key(config: ModelConfig, name: str) -> str:
    if not config.api_key_env:
        return ""
    key = os.environ.get(config.api_key_env, "").strip()
    if not key or not key.isascii() or not key.isprintable():
        raise BadInput(f"the variable that {name}.api_key_env names holds no usable key; export the key in it")
    return key


class ServerModel:
    def __init__(self, config: ModelConfig, name: str) -> None:
        self._config, self._name = config, name
        self._key = read_key(config, name)
        self._url = str(config.base_url)
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(config.timeout_s, connect=10),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=256),
            # Loading the certificate store takes longer than a whole trial.
            verify=True if self._url.startswith("https") else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )
        self._has_answered = threading.Event()
        self._limit_field = "max_tokens"
        self._constrains = True

    def complete(self, ask: Ask) -> Json:
        retries = 0
        while True:
            try:
                return self._send(ask)
            except Passing as failure:
                if failure.doubtful and retries == min(2, self._config.retries) and self._is_well(ask):
                    return self._last_try(ask)
                if retries >= self._config.retries:
                    raise Outage(f"the {self._name}'s server at {self._url} {failure}") from None
                backoff = min(30, 0.5 * 2**retries) * random.uniform(0.75, 1.25)
                if ask.stop.wait(backoff if failure.wait_s is None else failure.wait_s):
                    raise Stopped from None
                retries += 1

    def context_tokens(self) -> int | None:
        try:
            size = self._listed().get(str(self._config.model), {}).get("max_model_len")
        except Outage:
            return None
        return size if isinstance(size, int) else None

    def check(self) -> str:
        listed, model = self._listed(), str(self._config.model)
        if listed and not {model, f"{model}:latest", f"models/{model}"} & listed.keys():
            raise BadInput(f"{self._url} does not list {self._name}.model '{model}'; {suggest(model, listed)}")
        return f"{model} at {self._url}" + ("" if listed else " (it lists no models, so the name is unchecked)")

    def close(self) -> None:
        self._client.close()

    def _listed(self) -> dict[str, Json]:
        try:
            response = self._client.get(f"{self._url}/models", timeout=20)
        except httpx.HTTPError as error:
            raise self._unreachable(error) from None
        if not response.is_success and isinstance(fault := classify(response, self._name, self._key), Outage):
            raise fault
        try:
            return {str(model["id"]): model for model in response.json()["data"]}
        except (ValueError, KeyError, TypeError):
            return {}

    def _unreachable(self, error: Exception) -> Outage:
        return Outage(
            f"cannot reach the {self._name}'s server at {self._url} ({one_line(error, 100)}); "
            f"start it or mend {self._name}.base_url",
            lasting=True,
        )

    def _is_well(self, ask: Ask) -> bool:
        try:
            ask.on_waste(self._send(Ask(PROBE, role=ask.role, on_waste=ask.on_waste)))
        except (Passing, Rejected):
            return False
        return True

    def _last_try(self, ask: Ask) -> Json:
        """The server answers others. If it fails this request again, the request is at fault."""
        try:
            return self._send(ask)
        except Passing as failure:
            raise Rejected(f"the server {failure}", status=500, code="server_error") from None

    def _send(self, ask: Ask) -> Json:
        body = {**ask.body, "model": self._config.model}
        if "max_tokens" in body:
            body[self._limit_field] = body.pop("max_tokens")
        if ask.choices and self._constrains:
            body["structured_outputs"] = {"choice": list(ask.choices)}
        if ask.on_chunk:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        try:
            return self._post(body, ask)
        except ContextOverflow:
            raise
        except Rejected as refusal:
            if "max_tokens" in body and "max_completion_tokens" in str(refusal) and "support" in str(refusal):
                self._limit_field = "max_completion_tokens"
            elif "structured_outputs" in body:
                self._constrains = False
            else:
                raise
        return self._send(ask)

    def _post(self, body: Json, ask: Ask) -> Json:
        headers = {"Content-Type": "application/json", **({"X-Evo2-Role": ask.role} if ask.role else {})}
        url, chunks = f"{self._url}/chat/completions", []
        try:
            with self._client.stream("POST", url, content=json.dumps(body), headers=headers) as response:
                self._has_answered.set()
                if not response.is_success:
                    response.read()
                    raise classify(response, self._name, self._key)
                if ask.on_chunk and "event-stream" in response.headers.get("content-type", ""):
                    for chunk in _chunks(response):
                        chunks.append(chunk)
                        ask.on_chunk(chunk)
                    answer: Any = streams.assemble(chunks)
                    if not all(choice["finish_reason"] for choice in answer["choices"]):
                        raise ValueError("the stream was cut off")
                else:
                    answer = json.loads(response.read())
        except (httpx.HTTPError, ValueError, TypeError, AttributeError) as error:
            if isinstance(error, BadInput):
                raise
            if any(chunk.get("choices") for chunk in chunks):
                # The harness has seen part of a reply, so only a new trial can start clean.
                ask.on_waste(streams.assemble(chunks))
                raise Outage(f"the {self._name}'s server broke off a stream: {one_line(error, 100)}") from None
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and not self._has_answered.is_set():
                raise self._unreachable(error) from None
            garbled = not isinstance(error, httpx.HTTPError)
            what = "sent something that is not a reply" if garbled else "failed"
            raise Passing(f"{what} ({one_line(error, 100) or type(error).__name__})", doubtful=garbled) from None
        if not _is_completion(answer):
            if isinstance(answer, dict) and answer.get("usage"):
                ask.on_waste(answer)
            raise Passing("sent a reply with no message in it", doubtful=True)
        return dict(answer)


def _chunks(response: httpx.Response) -> Iterator[Json]:
    """Lines are split as bytes, because text may hold characters that Python takes for line ends."""
    rest = b""
    for data in response.iter_bytes():
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (payload := line[5:].strip()) != b"[DONE]":
                chunk = json.loads(payload)
                if chunk.get("error"):
                    raise ValueError("an error came in the stream")
                yield chunk


def _is_completion(answer: Any) -> bool:
    choices = answer.get("choices") if isinstance(answer, dict) else None
    if not isinstance(choices, list) or not choices:
        return False
    return all(isinstance(choice, dict) and isinstance(choice.get("message"), dict) for choice in choices)
