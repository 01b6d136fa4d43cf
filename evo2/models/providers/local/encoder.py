"""An embedding model in this process, through sentence-transformers, which knows each model's pooling."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from evo2.core.errors import Outage, Stopped, one_line

BATCH = 32


class LocalEncoder:
    """The model loads on first use, so a run that only replays never imports torch."""

    def __init__(self, model: str) -> None:
        self._name, self._lock = model, threading.Lock()

    def embed(self, texts: Sequence[str], stop: threading.Event) -> tuple[np.ndarray, int]:
        with self._lock:
            if stop.is_set():
                raise Stopped
            model = self._model
            try:
                rows = model.encode(list(texts), batch_size=BATCH, show_progress_bar=False)
            except RuntimeError as error:
                raise Outage(f"the in-process embedder failed: {one_line(error)}") from error
            tokens = model.tokenizer(list(texts), truncation=True, max_length=model.max_seq_length)["input_ids"]
        return np.asarray(rows), sum(map(len, tokens))

    def check(self) -> str:
        with self._lock:
            model = self._model
        return f"{self._name} in process on {model.device}; it reads {model.max_seq_length} tokens a text"

    def close(self) -> None:
        """Waits for the batch in progress: Python cannot exit cleanly while a thread is inside torch."""
        with self._lock:
            vars(self).pop("_model", None)

    @cached_property
    def _model(self) -> Any:
        from sentence_transformers import SentenceTransformer

        from evo2.models.providers.local.chat import loading

        with loading(self._name, "embedder.model"):
            return SentenceTransformer(self._name, trust_remote_code=False)
