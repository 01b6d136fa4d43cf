"""Delta encoding of a series of texts, each of which may repeat long stretches of the earlier ones."""

import re
from collections.abc import Iterable, Sequence

Piece = str | Sequence[int]
"""New text, or `[TEXT, START, END]`: a slice of the text with that number."""

WORD = re.compile(r"\b\w")
PROBE = 48
"""A repeat is recognised by this many characters from the start of a word."""
LONG = 160
"""A shorter repeat stays as text, which is easier to read and which gzip shrinks as well."""
SEARCHES = 32
"""The most searches for one text. Each takes time in proportion to the length of the recent texts."""


class DeltaEncoder:
    def __init__(self, recent: int) -> None:
        """A repeat is taken from one of the `recent` last texts where it can be, since it is in one piece there."""
        self._recent = recent
        self._texts: list[str] = []
        self._first_seen: dict[int, tuple[int, int]] = {}

    def encode(self, text: str) -> list[Piece]:
        """Encode the next text of the series. For speed, the Python loop visits only the words that are new."""
        number, searches = len(self._texts), SEARCHES
        pieces: list[Piece] = []
        new: dict[int, tuple[int, int]] = {}
        done = at = 0
        while word := WORD.search(text, at):
            at = word.start()
            probe = hash(text[at : at + PROBE])
            if probe not in self._first_seen:
                new.setdefault(probe, (number, at))
            elif (repeat := self._match(text, at, *self._first_seen[probe]))[0] >= PROBE:
                if repeat[0] >= LONG and (searches := searches - 1) >= 0:
                    repeat = max(repeat, self._search(text, at, repeat[0]))
                length, source, start = repeat
                if length >= LONG:
                    pieces += [text[done:at], [source, start, start + length]]
                    done = at + length
                at += length - 1
            at += 1
        self._texts.append(text)
        self._first_seen |= new
        return [piece for piece in (*pieces, text[done:]) if piece]

    def _search(self, text: str, at: int, length: int) -> tuple[int, int, int]:
        # The end of the first match may agree with its source by chance, and not with later copies of it.
        needle = text[at : at + length // 2]
        for number in range(len(self._texts))[: -self._recent - 1 : -1]:
            if (start := self._texts[number].find(needle)) >= 0:
                return self._match(text, at, number, start)
        return 0, 0, 0

    def _match(self, text: str, at: int, number: int, start: int) -> tuple[int, int, int]:
        """How far the text from `at` agrees with an earlier one from `start`, and that place."""
        source, length, step = self._texts[number], 0, PROBE
        while step:
            part = source[start + length : start + length + step]
            if part and text.startswith(part, at + length):
                length, step = length + len(part), step * 2
            else:
                step //= 2
        return length, number, start


def decoded_length(pieces: Iterable[Piece]) -> int:
    """An upper bound on the length of the text that `decode` would build."""
    return sum(len(piece) if isinstance(piece, str) else abs(piece[2] - piece[1]) for piece in pieces)


def decode(pieces: Iterable[Piece], texts: Sequence[str]) -> str:
    return "".join(piece if isinstance(piece, str) else _slice(texts, *piece) for piece in pieces)


def _slice(texts: Sequence[str], number: int, start: int, end: int) -> str:
    if not (number >= 0 and 0 <= start < end <= len(texts[number])):
        raise ValueError("not a slice of an earlier text")
    return texts[number][start:end]
