"""Adapters on a vLLM server, through its own endpoints."""

import contextlib
import math
import secrets
from collections.abc import Iterator

import httpx

from evo2.config.models import ModelConfig
from evo2.core.adapters import PROBE, Adapter
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.text import Json
from evo2.models.chat_templates import template_variables
from evo2.models.providers.openai.connection import endpoint

CLEAR_SHIFT = 0.2
"""A root-mean-square change of log-probability that rounding in 16 bits does not explain."""
VLLM_HINT = (
    "vLLM must run with --enable-lora, a large enough --max-lora-rank and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, "
    "where it sees the adapter's folder at the same path"
)


class VllmAdapters:
    def __init__(self, client: httpx.Client, config: ModelConfig, name: str, key: str) -> None:
        self._client, self._model, self._name, self._key = client, str(config.model), name, key
        self._urls = config.urls

    def load(self, adapter: Adapter, name: str = "") -> str:
        """Load an adapter under a new name, or under the `name` that it had before the server was started again."""
        # The server's prefix cache has been known to outlive an adapter whose name was used again.
        name, path = name or f"evo2-{adapter.id}-{secrets.token_hex(4)}", str(adapter.folder.resolve())
        down = []
        try:
            for url in self._urls:
                try:
                    self._post(endpoint(url, "load_lora_adapter"), {"lora_name": name, "lora_path": path})
                except Outage as outage:  # should it come back, it refuses the name, and the call moves on
                    down.append(outage)
                else:
                    self._check(url, adapter, name)
            if len(down) == len(self._urls):
                raise down[0]
        except BaseException:
            self.unload(name)
            raise
        return name

    def unload(self, name: str) -> None:
        for url in self._urls:
            with contextlib.suppress(httpx.HTTPError):
                self._client.post(endpoint(url, "unload_lora_adapter"), json={"lora_name": name}, timeout=20)

    def prompt_ids(self, body: Json) -> list[int]:
        request = {"model": self._model, "add_generation_prompt": True, "messages": body["messages"]}
        if variables := template_variables(body):  # this route does not read `reasoning_effort`, as the chat route does
            request["chat_template_kwargs"] = variables
        for url in self._urls:
            with contextlib.nullcontext() if url is self._urls[-1] else contextlib.suppress(Outage):
                response = self._post(f"{url.removesuffix('/v1')}/tokenize", request)
                break
        with self._reading("tokens"):
            return [int(token) for token in response.json()["tokens"]]

    def _check(self, url: str, adapter: Adapter, name: str) -> None:
        """Check that the adapter has its effect. With unknown layer names it loads, but the base model answers."""
        card = adapter.card
        tokens = card.probe_prompt + card.probe_reply if card else self.prompt_ids({"messages": PROBE})
        base, adapted = (self._log_probabilities(url, model, tokens) for model in (self._model, name))
        shifts, expected = [new - old for old, new in zip(base, adapted, strict=True)], card.shifts if card else []
        size = math.hypot(*expected)
        is_clear = size > CLEAR_SHIFT * math.sqrt(len(expected))
        if not any(shifts) or (is_clear and math.dist(shifts, expected) > 0.5 * size):
            raise BadInput(
                f"the server loaded the adapter {adapter.folder}, but it "
                f"{'does not change the output as it did in training' if any(shifts) else 'changes nothing there'}; "
                "the server must have the same base model, and support LoRA on its layers (see train.modules)"
            )

    def _log_probabilities(self, url: str, model: str, tokens: list[int]) -> list[float]:
        request = {"model": model, "prompt": tokens, "max_tokens": 1, "temperature": 0, "prompt_logprobs": 0}
        response = self._post(endpoint(url, "completions"), request)
        with self._reading("log-probabilities"):
            places = response.json()["choices"][0]["prompt_logprobs"][1:]
            return [float(place[str(token)]["logprob"]) for place, token in zip(places, tokens[1:], strict=True)]

    @contextlib.contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError):
            raise BadInput(f"the {self._name}'s server gave no {what}; adapters need a vLLM server") from None

    def _post(self, url: str, body: Json) -> httpx.Response:
        try:
            response = self._client.post(url, json=body)
        except httpx.HTTPError as error:
            raise Outage(f"cannot reach the {self._name}'s server at {url} ({one_line(error, 100)})") from None
        if response.is_success:
            return response
        detail = one_line(response.text.replace(self._key, "***") if self._key else response.text, 200)
        message = f"the {self._name}'s server answered {response.status_code} at {url} ({detail})"
        if response.status_code in (401, 403, 408, 429, 502, 503, 504):
            raise Outage(message)
        raise BadInput(f"{message}; {VLLM_HINT}")
