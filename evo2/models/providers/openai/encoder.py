"""An embedding model behind an OpenAI-compatible server."""

import threading
from collections.abc import Sequence
from itertools import count

import httpx
import numpy as np

from evo2.config.models import ModelConfig
from evo2.core.errors import ContextOverflow, Outage, RequestRejected, one_line
from evo2.models.base import estimate_tokens
from evo2.models.providers.openai.connection import endpoint
from evo2.models.providers.openai.errors import RetryableError, classify
from evo2.models.providers.openai.model import OpenAIModel, back_off
from evo2.models.providers.openai.replicas import Route

PROBE = ["OK"]


class OpenAIEncoder(OpenAIModel):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, "embedder")

    def embed(self, texts: Sequence[str], stop: threading.Event) -> tuple[np.ndarray, int]:
        """As with chat, a probe tells whether a refusal is the request's fault, or would meet any request."""
        route = Route(stop, conversation=texts[0])
        try:
            return self._encode_with_retries(texts, route)
        except ContextOverflow:
            raise
        except (RequestRejected, RetryableError) as failure:
            if isinstance(failure, RetryableError) and not failure.doubtful:
                raise self._given_up(failure, route) from None
            route.pinned = True
            try:
                self._encode(PROBE, route)
            except (RequestRejected, RetryableError) as general:
                if isinstance(general, RetryableError):
                    raise self._given_up(general, route) from None
                raise Outage(
                    f"the embedder's server fails even on a harmless text ({one_line(general, 200)})"
                ) from None
            raise RequestRejected(f"the embedder refuses these texts: {failure}") from None

    def _encode_with_retries(self, texts: Sequence[str], route: Route) -> tuple[np.ndarray, int]:
        retries = count()
        while True:
            try:
                return self._encode(texts, route)
            except RetryableError as failure:
                if self._replicas.move_on(route, failure):
                    continue
                if (done := next(retries)) >= self._config.retries or failure.bad_input:
                    raise
                back_off(failure, done, route)

    def _encode(self, texts: Sequence[str], route: Route) -> tuple[np.ndarray, int]:
        body = {**self._config.params, "model": self._config.model, "input": list(texts), "encoding_format": "float"}
        try:
            with self._replicas.turn(route) as url:
                response = self._client.post(endpoint(url, "embeddings"), json=body)
                self._chat.has_answered.set()
                if not response.is_success:
                    raise classify(response, self._name, self._key)
        except httpx.HTTPError as error:
            self._check_reached(failure := RetryableError.from_error(error), route)
            raise failure from None
        try:
            answer = response.json()
            data = sorted(answer["data"], key=lambda each: each.get("index") or 0)
            rows = np.array([each["embedding"] for each in data], dtype="<f4")
            tokens = (answer.get("usage") or {}).get("prompt_tokens")
        except (ValueError, LookupError, TypeError, AttributeError):
            rows, tokens = np.zeros(0), None
        # What passes is stored and replayed for ever.
        if rows.ndim != 2 or len(rows) != len(texts) or not rows.size or not np.isfinite(rows).all():
            raise RetryableError("sent something other than a vector for each text", doubtful=True)
        return rows, tokens if type(tokens) is int and tokens > 0 else sum(map(estimate_tokens, texts))
