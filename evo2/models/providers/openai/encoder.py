"""An embedding model behind an OpenAI-compatible server."""

import threading
from collections.abc import Sequence

import httpx
import numpy as np

from evo2.config.models import ModelConfig
from evo2.core.text import Json
from evo2.models.base import ModelRequest, ProviderSetup, estimate_tokens
from evo2.models.providers.openai.connection import endpoint
from evo2.models.providers.openai.errors import RetryableError, classify
from evo2.models.providers.openai.model import OpenAIModel
from evo2.models.providers.openai.replicas import Route

PROBE = ["OK"]


class OpenAIEncoder(OpenAIModel):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(ProviderSetup(config, "embedder"))

    def embed(self, texts: Sequence[str], stop: threading.Event) -> tuple[np.ndarray, int]:
        answer = self._retrying(ModelRequest({"input": texts}, "embedder"), Route(stop, conversation=texts[0]))
        return answer["rows"], answer["tokens"]

    def _send(self, request: ModelRequest, route: Route) -> Json:
        """A request with no input is the retry loop's probe, which asks whether the server is well."""
        texts = request.body.get("input", PROBE)
        body = {**self._config.params, "model": self._config.model, "input": list(texts), "encoding_format": "float"}
        try:
            with self._replicas.turn(route) as url:
                response = self._client.post(endpoint(url, "embeddings"), json=body)
                self._chat.has_answered.set()
                if not response.is_success:
                    raise classify(response, self._name, self._key)
        except httpx.HTTPError as error:
            raise RetryableError.from_error(error) from None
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
        is_counted = type(tokens) is int and tokens > 0
        return {"rows": rows, "tokens": tokens if is_counted else sum(map(estimate_tokens, texts))}
