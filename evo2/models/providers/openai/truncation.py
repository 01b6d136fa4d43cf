"""Finding out that a server cuts long prompts without an error, as Ollama does."""

import math
import random
import re
import threading
from collections.abc import Callable

from evo2.core.errors import ContextOverflow
from evo2.core.text import Json
from evo2.models.base import content_text

SMALLEST_WINDOW = 1000
MOST_CHARS_PER_TOKEN = 5
SLACK = 8
WORDS = ("one", "two", "red", "blue", "cat", "dog", "sun", "sea", "day", "tree", "book", "road")
REASONING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)


class PromptTruncated(ContextOverflow):
    """The server answered from a part of the prompt, and the config does not show that the user knows its limit."""


class TruncationCheck:
    """Measures how much of a prompt a server reads, with a text in which each word is at least one token.

    A low `prompt_tokens` alone is only a hint, since text may compress well and some servers omit cached tokens.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known_to_fit = 0.0
        self.window = 0
        """What the server reads of a prompt that is too long; 0 until it is seen to cut one."""

    def was_truncated(self, request: Json, read: int, count: Callable[[str], int | None]) -> bool:
        """Whether the prompt was cut. `read` is its `prompt_tokens`, and `count` fetches those of another, or None."""
        if read < SMALLEST_WINDOW:
            return False
        size = _min_tokens(request)
        if size > read or abs(read - 2 ** round(math.log2(read))) <= SLACK // 2:
            with self._lock:
                if not self.window and (needed := min(max(size, read), 8 * read)) > self._known_to_fit:
                    self._measure(needed * 3 // 2, count)
        return bool(self.window) and (abs(read - self.window) <= SLACK or size > max(read, self.window))

    def _measure(self, words: int, count: Callable[[str], int | None]) -> None:
        filler = " ".join(random.Random(words).choices(WORDS, k=words))
        try:
            read = count(f"{filler}\nSay OK.")
        except ContextOverflow:
            self._known_to_fit = math.inf
            return
        if read is None:
            return
        if read >= words:
            self._known_to_fit = words
        elif (short := count("Say OK.")) is not None:
            if short < read / 2:
                self.window = read
            else:
                self._known_to_fit = math.inf  # its counts do not follow the prompt, so they show nothing


def _min_tokens(request: Json) -> int:
    """A low estimate of a prompt's tokens. Earlier reasoning is left out, as chat templates drop it."""
    texts = []
    for message in request.get("messages", []):
        texts.append(REASONING.sub("", content_text(message.get("content"))))
        if isinstance(calls := message.get("tool_calls"), list):
            texts += [str(call.get("function")) for call in calls if isinstance(call, dict)]
    return sum(map(len, texts)) // MOST_CHARS_PER_TOKEN
