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
THOUGHT = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)


class PromptCut(ContextOverflow):
    """The server answered from a part of the prompt, and the config does not show that the user knows its limit."""


class TruncationCheck:
    """A low `prompt_tokens` only raises a suspicion: text may compress well, and some servers omit cached tokens.

    So the host measures the server with a text of its own, in which each word is at least one token.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reads_whole = 0.0
        self.window = 0
        """What the server reads of a prompt that is too long; 0 until it is seen to cut one."""

    def was_cut(self, request: Json, read: int, count: Callable[[str], int | None]) -> bool:
        """`read` is the reply's `prompt_tokens`. `count` gets that of another prompt, or None if it fails."""
        if read < SMALLEST_WINDOW:
            return False
        size = _least_tokens(request)
        if size > read or abs(read - 2 ** round(math.log2(read))) <= SLACK // 2:
            with self._lock:
                if not self.window and (needed := min(max(size, read), 8 * read)) > self._reads_whole:
                    self._measure(needed * 3 // 2, count)
        return bool(self.window) and (abs(read - self.window) <= SLACK or size > max(read, self.window))

    def _measure(self, words: int, count: Callable[[str], int | None]) -> None:
        filler = " ".join(random.Random(words).choices(WORDS, k=words))
        try:
            read = count(f"{filler}\nSay OK.")
        except ContextOverflow:
            self._reads_whole = math.inf
            return
        if read is None:
            return
        if read >= words:
            self._reads_whole = words
        elif (short := count("Say OK.")) is not None:
            if short < read / 2:
                self.window = read
            else:
                self._reads_whole = math.inf  # its counts do not follow the prompt, so they show nothing


def _least_tokens(request: Json) -> int:
    """Earlier reasoning is left out, as chat templates drop it."""
    texts = []
    for message in request.get("messages", []):
        texts.append(THOUGHT.sub("", content_text(message.get("content"))))
        if isinstance(calls := message.get("tool_calls"), list):
            texts += [str(call.get("function")) for call in calls if isinstance(call, dict)]
    return sum(map(len, texts)) // MOST_CHARS_PER_TOKEN
