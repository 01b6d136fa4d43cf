"""One reply in the making: how its next token is picked, and when it is done."""

import threading
from typing import Any

import torch

from evo2.models.base import ModelRequest
from evo2.models.providers.local import SamplingSettings


class Generation:
    def __init__(
        self,
        prompt: list[int],
        settings: SamplingSettings,
        request: ModelRequest,
        index: int,
        tokenizer: Any,
        ends: list[int],
    ) -> None:
        self.prompt, self.tokens, self.adapter = prompt, list[int](), request.adapter
        self.text, self.finish_reason = "", ""
        self.error: BaseException | None = None
        self.done = threading.Event()
        self._settings, self._tokenizer, self._ends = settings, tokenizer, ends
        self._stops = [stop for stop in ([settings.stop] if isinstance(settings.stop, str) else settings.stop) if stop]
        self._choices = [[*tokenizer.encode(choice, add_special_tokens=False), ends[0]] for choice in request.choices]
        # A generator of its own keeps a sample the same whatever shares its batch.
        self._random = torch.Generator().manual_seed(request.seed + index)

    def advance(self, logits: torch.Tensor) -> None:
        if self._choices:
            self._advance_choice(logits)
            return
        self.tokens.append(self._pick(logits))
        ended = self.tokens[-1] in self._ends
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
        chances = torch.softmax(logits / settings.temperature, dim=-1)
        if settings.top_p == 1 and settings.top_k <= 0:
            return int(torch.multinomial(chances, 1, generator=self._random))
        chances, tokens = (part[: settings.top_k if settings.top_k > 0 else None] for part in chances.sort(-1, True))
        kept = chances.cumsum(-1) - chances < settings.top_p * chances.sum()
        kept[0] = True  # a tiny top_p rounds to zero
        chances = chances * kept
        return int(tokens[torch.multinomial(chances, 1, generator=self._random)])

    def _decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def _finish(self, text: str, reason: str) -> None:
        self.text, self.finish_reason = text, reason
        self.done.set()
