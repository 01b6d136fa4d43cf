"""Decoding: picking each sample's next token, for many samples in one forward pass while others join and leave."""

import inspect
import threading
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from evo2.models.base import ModelRequest
from evo2.models.providers.local import SamplingSettings

KeyValues = list[tuple[torch.Tensor, torch.Tensor]]
"""Keys and values for each layer, shaped (1, heads, tokens, size)."""


class Generation:
    def __init__(
        self,
        prompt: list[int],
        settings: SamplingSettings,
        request: ModelRequest,
        index: int,
        tokenizer: Any,
        eos: list[int],
    ) -> None:
        self.prompt, self.tokens, self.adapter = prompt, list[int](), request.adapter
        self.text, self.finish_reason = "", ""
        self.error: BaseException | None = None
        self.done = threading.Event()
        self._settings, self._tokenizer, self._eos = settings, tokenizer, eos
        self._stops = [stop for stop in ([settings.stop] if isinstance(settings.stop, str) else settings.stop) if stop]
        self._choices = [[*tokenizer.encode(choice, add_special_tokens=False), eos[0]] for choice in request.choices]
        # A generator of its own keeps a sample the same whatever shares its batch.
        self._random = torch.Generator().manual_seed(request.seed + index)

    def advance(self, logits: torch.Tensor) -> None:
        if self._choices:
            self._advance_choice(logits)
            return
        self.tokens.append(self._pick(logits))
        ended = self.tokens[-1] in self._eos
        if ended or self._stops or len(self.tokens) >= self._settings.max_tokens:
            text = self._decode(self.tokens[:-1] if ended else self.tokens)
            stops = [text.index(stop) for stop in self._stops if stop in text]
            if ended or stops:
                self._finish(text[: min(stops, default=None)], "stop")
            elif len(self.tokens) >= self._settings.max_tokens:
                self._finish(text, "length")

    def _advance_choice(self, logits: torch.Tensor) -> None:
        at = len(self.tokens)
        allowed = sorted({choice[at] for choice in self._choices})
        self.tokens.append(allowed[self._pick(logits[allowed])])
        self._choices = [choice for choice in self._choices if choice[at] == self.tokens[-1]]
        if all(choice == self._choices[0] for choice in self._choices):
            self.tokens = self._choices[0]
            self._finish(self._decode(self.tokens[:-1]), "stop")

    def _pick(self, logits: torch.Tensor) -> int:
        settings = self._settings
        if settings.temperature < 1e-4:
            return int(logits.argmax())
        probs = torch.softmax(logits / settings.temperature, dim=-1)
        if settings.top_p == 1 and settings.top_k <= 0:
            return self._draw(probs)
        probs, tokens = (part[: settings.top_k if settings.top_k > 0 else None] for part in probs.sort(-1, True))
        kept = probs.cumsum(-1) - probs < settings.top_p * probs.sum()
        kept[0] = True  # a tiny top_p rounds to zero
        return int(tokens[self._draw(probs * kept)])

    def _draw(self, weights: torch.Tensor) -> int:
        """`torch.multinomial` draws a number for every token, which takes a fifth of a small model's time."""
        totals, point = weights.cumsum(0, dtype=torch.double), torch.rand(1, dtype=torch.double, generator=self._random)
        return int(torch.searchsorted(totals, (1 - point) * totals[-1]))

    def _decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def _finish(self, text: str, reason: str) -> None:
        self.text, self.finish_reason = text, reason
        self.done.set()


def next_logits(network: Any, tokens: list[list[int]], cache: Any, **more: Any) -> torch.Tensor:
    """One row of logits for each row of tokens."""
    inputs = torch.tensor(tokens, device=network.device)
    output = network(input_ids=inputs, cache=cache, use_cache=True, logits_to_keep=1, **more)
    logits: torch.Tensor = output.logits[:, -1].float().cpu()
    return logits


def can_batch(network: Any) -> bool:
    """Whether the model has plain attention in every layer, and can be told each row's position."""
    takes_positions = "position_ids" in inspect.signature(network.forward).parameters
    plain = all(type(layer) is DynamicLayer for layer in DynamicCache(config=network.config).layers)
    return takes_positions and plain and not getattr(network.config, "alibi", False)


class DecodeBatch(DynamicCache):
    """Each sample has a row in buffers that are written in place.

    The stock cache copies itself whole for every token, which on a CPU takes longer than the model does.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.samples: list[Generation] = []
        self._network = network
        self._buffers: list[list[torch.Tensor]] = []
        self._rows = self._positions = torch.empty(0)
        self._width = 0

    def join(self, sample: Generation, past: KeyValues) -> None:
        row, length = len(self.samples), len(sample.prompt)
        if not self._buffers:
            self._buffers = [[part.new_zeros(0, part.shape[1], 0, part.shape[3]) for part in pair] for pair in past]
        self._make_room(row + 1, length + 1)
        for buffers, pair in zip(self._buffers, past, strict=True):
            for buffer, part in zip(buffers, pair, strict=True):
                buffer[row, :, :length] = part[0]
        self.samples.append(sample)

    def step(self) -> None:
        device = self._network.device
        positions = [len(sample.prompt) + len(sample.tokens) - 1 for sample in self.samples]
        self._width = max(positions) + 1
        self._make_room(len(positions), self._width)
        self._rows = torch.arange(len(positions), device=device)
        self._positions = torch.tensor(positions, device=device)
        hidden = torch.arange(self._width, device=device) > self._positions[:, None]
        dtype = self._network.dtype
        mask = torch.zeros(hidden.shape, dtype=dtype, device=device).masked_fill(hidden, torch.finfo(dtype).min)
        tokens = [sample.tokens[-1:] for sample in self.samples]
        rows = next_logits(
            self._network, tokens, self, position_ids=self._positions[:, None], attention_mask=mask[:, None, None]
        )
        for sample, logits in zip(self.samples, rows, strict=True):
            sample.advance(logits)
        for row in reversed(range(len(self.samples))):
            if self.samples[row].done.is_set():
                self._leave(row)

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each attention layer calls this with the new token's key and value."""
        keys, values = self._buffers[layer_idx]
        keys[self._rows, :, self._positions] = key_states[:, :, 0]
        values[self._rows, :, self._positions] = value_states[:, :, 0]
        return keys[: len(self._rows), :, : self._width], values[: len(self._rows), :, : self._width]

    def _leave(self, row: int) -> None:
        last = self.samples.pop()
        if row < len(self.samples):
            self.samples[row] = last
            for buffers in self._buffers:
                for buffer in buffers:
                    buffer[row, :, : self._width] = buffer[len(self.samples), :, : self._width]

    def _make_room(self, rows: int, width: int) -> None:
        old_rows, _, old_width, _ = self._buffers[0][0].shape
        if rows <= old_rows and width <= old_width:
            return
        rows, width = max(old_rows, -(-rows // 8) * 8 if rows > 2 else rows), max(old_width, -(-width // 128) * 128)
        for buffers in self._buffers:
            for index, old in enumerate(buffers):
                buffers[index] = old.new_zeros(rows, old.shape[1], width, old.shape[3])
                buffers[index][:old_rows, :, :old_width] = old


class UnbatchedDecoder:
    """One sample on the model's own cache, for models with sliding windows, ALiBi or recurrent layers."""

    def __init__(self, network: Any, sample: Generation, cache: Any) -> None:
        self.samples = [sample]
        self._network, self._cache = network, cache

    def step(self) -> None:
        sample = self.samples[0]
        sample.advance(next_logits(self._network, [sample.tokens[-1:]], self._cache)[0])
        if sample.done.is_set():
            self.samples.clear()
