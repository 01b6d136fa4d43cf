"""An embedding model behind an OpenAI-compatible server."""

import threading
from collections.abc import Sequence

import httpx
import numpy as np

from evo2.config.models import ModelConfig
from evo2.core.errors import ContextOverflow, RequestRejected
from evo2.core.text import Json
from evo2.models.base import ModelRequest, ProviderSetup, estimate_tokens
from evo2.models.completions import token_count
from evo2.models.providers.openai.connection import endpoint
from evo2.models.providers.openai.errors import RetryableError, classify
from evo2.models.providers.openai.model import OpenAIModel
from evo2.models.providers.openai.replicas import Route

PROBE = ["OK"]


class OpenAIEncoder(OpenAIModel):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(ProviderSetup(config, "embedder"))

    def embed(self, texts: Sequence[str], stop: threading.Event) -> tuple[np.ndarray, int]:
        request = ModelRequest({"input": texts}, "embedder")
        try:
            answer = self._send_with_retries(request, Route(stop, conversation=texts[0]))
        except ContextOverflow:
            raise
        except RequestRejected as refusal:
            # The status is always 400, since the harness's client would send the texts again after a 500.
            raise RequestRejected(f"the embedder refuses these texts: {refusal}") from None
        return answer["rows"], answer["tokens"]

    def _send(self, request: ModelRequest, route: Route) -> Json:
        """Try once. A request with no input is the retry loop's probe, which asks whether the server is healthy."""
        texts = request.body.get("input", PROBE)
        body = {**self._config.params, "model": self._config.model, "input": list(texts), "encoding_format": "float"}
        try:
            with self._replicas.slot(route) as url:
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
            tokens = token_count(answer.get("usage"), "prompt_tokens")
        except (ValueError, LookupError, TypeError, AttributeError):
            rows, tokens = np.zeros(0), None
        # What passes is stored and replayed for ever.
        if rows.ndim != 2 or len(rows) != len(texts) or not rows.size or not np.isfinite(rows).all():
            raise RetryableError("sent something other than a vector for each text", maybe_bad_request=True)
        return {"rows": rows, "tokens": tokens or sum(map(estimate_tokens, texts))}
