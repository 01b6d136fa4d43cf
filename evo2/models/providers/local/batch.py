"""Decoding many samples in one forward pass, while others join and leave."""

import inspect
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from evo2.models.providers.local.sample import Generation

Past = list[tuple[torch.Tensor, torch.Tensor]]
"""Keys and values for each layer, shaped (1, heads, tokens, size)."""


def next_logits(network: Any, tokens: list[list[int]], cache: Any, **more: Any) -> torch.Tensor:
    """One row of logits for each row of tokens."""
    # transformers renamed this argument within version 5.
    more["cache" if "cache" in inspect.signature(network.forward).parameters else "past_key_values"] = cache
    output = network(input_ids=torch.tensor(tokens, device=network.device), use_cache=True, logits_to_keep=1, **more)
    logits: torch.Tensor = output.logits[:, -1].float().cpu()
    return logits


def can_batch(network: Any) -> bool:
    """A batch needs plain attention in every layer, and a model that can be told each row's position."""
    told = "position_ids" in inspect.signature(network.forward).parameters
    plain = all(type(layer) is DynamicLayer for layer in DynamicCache(config=network.config).layers)
    return told and plain and not getattr(network.config, "alibi", False)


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

    def join(self, sample: Generation, past: Past) -> None:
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
