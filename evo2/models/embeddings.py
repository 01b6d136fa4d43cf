"""The embedder: each text is paid for once in a campaign, whichever trial sends it and in whichever batch."""

import base64
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from evo2.config.models import ModelConfig
from evo2.core.errors import RequestRejected
from evo2.core.records import Cost
from evo2.core.text import Json, digest
from evo2.models.budget import Budget
from evo2.models.metered import Meter
from evo2.models.replay import model_identity
from evo2.store.replies import StoredReplies

MAX_TEXTS = 2048
BATCH = 128
LOCKS = 64


class Encoder(Protocol):
    def embed(self, texts: Sequence[str], stop: threading.Event) -> tuple[np.ndarray, int]:
        """Return a row for each text, and the tokens that they took. Raises RequestRejected or Outage."""

    def check(self) -> str: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Embedded:
    vectors: list[str]
    """Little-endian float32 in base64, as OpenAI sends them."""
    cost: Cost
    """The cost of the distinct texts, whether they were paid for now or before."""
    replayed_tokens: int

    def response(self, model: str, encoding: object) -> Json:
        def shaped(vector: str) -> object:
            return vector if encoding == "base64" else np.frombuffer(base64.b64decode(vector), "<f4").tolist()

        data = [{"object": "embedding", "index": at, "embedding": shaped(each)} for at, each in enumerate(self.vectors)]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), self.cost.tokens)
        return {"object": "list", "model": model, "data": data, "usage": usage}


def read_texts(body: Json) -> list[str]:
    given = body.get("input")
    texts = given if isinstance(given, list) else [given]
    if not 0 < len(texts) <= MAX_TEXTS or not all(isinstance(text, str) and text for text in texts):
        raise RequestRejected(f"`input` must be a text, or a list of 1 to {MAX_TEXTS} texts, and none may be empty")
    return list(map(str, texts))


class Embedder:
    def __init__(self, config: ModelConfig, encoder: Encoder, replies: StoredReplies, budget: Budget) -> None:
        self.config, self._encoder, self._replies, self._stop = config, encoder, replies.for_helpers(), budget.stop
        self._meter = Meter(config, "embedder", replies.run, budget)
        self._scope = digest("embedding", model_identity(config))
        self._locks = [threading.Lock() for _ in range(LOCKS)]

    def embed(self, texts: Sequence[str], *, dry: bool = False) -> Embedded | None:
        """Embed the texts, paying only for new ones. If `dry` and there is a new one, return None."""
        keys = {text: digest(self._scope, text)[:32] for text in texts}
        found = {text: stored for text, key in keys.items() if (stored := self._replies.find(key))}
        replayed = sum(cost.tokens for _, cost in found.values())
        missing = [text for text in keys if text not in found]
        if missing and dry:
            return None
        for start in range(0, len(missing), BATCH):
            batch = missing[start : start + BATCH]
            # Variants that run side by side send the same batch, and the second must wait for the first.
            with self._locks[int(keys[batch[0]], 16) % LOCKS]:
                known = {text: stored for text in batch if (stored := self._replies.find(keys[text]))}
                replayed += sum(cost.tokens for _, cost in known.values())
                found |= known | self._pay({text: keys[text] for text in batch if text not in known})
        total = sum((cost for _, cost in found.values()), Cost())
        return Embedded([found[text][0]["embedding"] for text in texts], total, replayed)

    def _pay(self, keys: dict[str, str]) -> dict[str, tuple[Json, Cost]]:
        if not keys:
            return {}
        with self._meter.admit():
            rows, tokens = self._encoder.embed(list(keys), self._stop)
            # A server bills a batch as a whole, so each text gets its share by length.
            ends = np.cumsum([0, *map(len, keys)])
            shares = np.diff(np.round(ends * tokens / ends[-1])).astype(int).tolist()
            usd, paid = self._meter.prices.usd(tokens, 0), {}
            for text, row, share in zip(keys, rows.astype("<f4"), shares, strict=True):
                cost = Cost(input_tokens=share, usd=usd * share / max(1, tokens))
                paid[text] = {"embedding": base64.b64encode(row.tobytes()).decode()}, cost

            def save() -> None:
                for text, each in paid.items():
                    self._replies.save(keys[text], *each)

            self._meter.bill(Cost(input_tokens=tokens, usd=usd), save)
        return paid
