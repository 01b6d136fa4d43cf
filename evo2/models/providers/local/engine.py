"""One thread that owns the network and serves every waiting request together."""

import os.path
import queue
import threading
from collections import deque
from pathlib import Path
from typing import Any

import torch
from transformers import DynamicCache

from evo2.core.errors import ContextOverflow, Outage, Stopped, one_line
from evo2.core.text import digest
from evo2.models.base import ModelRequest
from evo2.models.providers.local import SamplingSettings
from evo2.models.providers.local.chat import prompt_ids
from evo2.models.providers.local.decoding import (
    DecodeBatch,
    Generation,
    KeyValues,
    UnbatchedDecoder,
    can_batch,
    next_logits,
)
from evo2.models.providers.local.lora import LoraHooks

MAX_SAMPLES = 48
KEPT_PROMPT_BYTES = 640 << 20
KEPT_TOKENS = 32768
SHORT_PROMPT = 1024


def _fingerprint(config: Any) -> str:
    """Identify the weights by a Hub model's revision, or the sizes and dates of a folder's files."""
    folder = Path(config.name_or_path)
    if not folder.is_dir():
        return str(getattr(config, "_commit_hash", None) or "")
    weights = sorted(path for path in folder.iterdir() if path.suffix in (".safetensors", ".bin"))
    return digest([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in weights])[:12]


class InferenceEngine:
    def __init__(self, network: Any, tokenizer: Any) -> None:
        self._network, self._tokenizer = network, tokenizer
        self.device = str(network.device)
        self.context_tokens = int(getattr(network.config.get_text_config(), "max_position_embeddings", 4096))
        self.fingerprint = _fingerprint(network.config)
        self.batches = can_batch(network)
        self.loras = LoraHooks(network)
        eos = network.generation_config.eos_token_id
        eos = [tokenizer.eos_token_id, *(eos if isinstance(eos, list) else [eos])]
        self._eos = [end for end in eos if end is not None]
        self._waiting: queue.SimpleQueue[Generation | None] = queue.SimpleQueue()
        self._running: dict[object, DecodeBatch | UnbatchedDecoder] = {}
        self._prompts: deque[tuple[Generation, KeyValues, torch.Tensor]] = deque()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def generate(self, settings: SamplingSettings, request: ModelRequest) -> tuple[list[int], list[Generation]]:
        prompt = prompt_ids(self._tokenizer, settings)
        room = self.context_tokens - len(prompt)
        if room < 1:
            raise ContextOverflow(
                f"this model's maximum context length is {self.context_tokens} tokens; the messages have {len(prompt)}"
            )
        settings = settings.model_copy(update={"max_tokens": min(settings.max_tokens, room)})
        samples = [Generation(prompt, settings, request, n, self._tokenizer, self._eos) for n in range(settings.n)]
        for sample in samples:
            self._waiting.put(sample)
        for sample in samples:
            while not sample.done.wait(0.2):
                if request.stop.is_set() or self._closed.is_set():
                    raise Stopped
            if sample.error:
                raise Outage(f"the in-process model failed: {one_line(sample.error)}") from sample.error
        return prompt, samples

    def close(self) -> None:
        """Waits for the step in progress: Python cannot exit cleanly while a thread is inside torch."""
        self._closed.set()
        self._waiting.put(None)
        self._thread.join()

    def _serve(self) -> None:
        with torch.inference_mode():
            while not self._closed.is_set():
                count = sum(len(batch.samples) for batch in self._running.values())
                sample = None
                try:
                    if not count or (count < MAX_SAMPLES and not self._waiting.empty()):
                        if sample := self._waiting.get():
                            self._admit(sample)
                        continue
                    for batch in self._running.values():
                        self.loras.use(batch.samples[0].adapter)
                        batch.step()
                    self._running = {key: batch for key, batch in self._running.items() if batch.samples}
                except Exception as error:  # noqa: BLE001 - each caller raises it
                    running = [each for batch in self._running.values() for each in batch.samples]
                    self._running = {}
                    for failed in filter(None, [sample, *running]):
                        failed.error = error
                        failed.done.set()

    def _admit(self, sample: Generation) -> None:
        for other, past, logits in self._prompts:
            if (other.prompt, other.adapter) == (sample.prompt, sample.adapter):  # as in a GRPO group
                sample.advance(logits)
                self._join(sample, past)
                return
        cache = DynamicCache(config=self._network.config)
        known = self._reuse(sample, cache)
        self.loras.use(sample.adapter)
        sample.advance(logits := next_logits(self._network, [sample.prompt[known:]], cache)[0])
        if not self.batches:
            if not sample.done.is_set():
                self._running[sample] = UnbatchedDecoder(self._network, sample, cache)
            return
        layers: list[Any] = cache.layers
        past = [(layer.keys, layer.values) for layer in layers]
        self._prompts.append((sample, past, logits))
        token_bytes = sum(keys.nbytes + values.nbytes for keys, values in past) / len(sample.prompt)
        while sum(len(kept.prompt) for kept, *_ in self._prompts) > min(KEPT_PROMPT_BYTES / token_bytes, KEPT_TOKENS):
            self._prompts.popleft()
        self._join(sample, past)

    def _join(self, sample: Generation, past: KeyValues) -> None:
        if not sample.done.is_set():
            # Every row of a batch attends over the longest one, so prompts of very different length stay apart.
            kind = sample.adapter, (len(sample.prompt) // SHORT_PROMPT).bit_length()
            batch = self._running.setdefault(kind, DecodeBatch(self._network))
            assert isinstance(batch, DecodeBatch)
            batch.join(sample, past)

    def _reuse(self, sample: Generation, cache: DynamicCache) -> int:
        """Fill the cache from the recent prompt that begins most like this one, and say how many tokens that saves."""
        shared = [
            len(os.path.commonprefix([sample.prompt[:-1], other.prompt])) if other.adapter == sample.adapter else 0
            for other, *_ in self._prompts
        ]
        if known := max(shared, default=0):
            for layer, (keys, values) in enumerate(self._prompts[shared.index(known)][1]):
                cache.update(keys[:, :, :known], values[:, :, :known], layer)
        return known
