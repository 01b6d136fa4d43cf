"""Finding the JSON object that a model gives as its answer, among prose, fences, drafts and code."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from evo2.core.text import Json

MAX_OBJECTS = 2000
QUOTE = "[\"'\u201c\u201d]"
OPENING = re.compile(r'\{\s*"[^"\n]{0,200}"\s*:')
LOOSE_OPENING = re.compile(rf"\{{\s*{QUOTE}?\w{{1,200}}{QUOTE}?\s*:")
CUT_IN_FIRST_KEY = re.compile(r"""(?<!["'`])\{\s*("\w*"?\s*)?\Z""")


class Span(NamedTuple):
    """An object, or as much of one as could be read."""

    start: int
    stop: int
    value: Json | None


def last_object(text: str, keys: Iterable[str]) -> Json:
    return last_object_and_rest(text, keys)[0]


def last_object_and_rest(text: str, keys: Iterable[str]) -> tuple[Json, str]:
    """The last object with one of these keys, and the text after it.

    Both are empty if the last such object is broken or cut off. An earlier draft or a quoted object is never used.
    """
    wanted = set(keys)
    try:
        spans = list(_spans(text))
    except (ValueError, RecursionError):  # A number too long for Python, or nesting too deep.
        return {}, ""
    for span in reversed(spans):
        if found := _unwrapped(span.value, wanted):
            around = _Surroundings(text, spans, wanted)
            return ({}, "") if around.supersedes(span) or around.quotes(span) else (found, text[span.stop :])
    return {}, ""


def _spans(text: str) -> Iterator[Span]:
    decoder, resume = json.JSONDecoder(strict=False), 0
    for start in [found.start() for found in OPENING.finditer(text)][-MAX_OBJECTS:]:
        if start < resume:
            continue
        try:
            value, resume = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A string left open in prose runs into the next object, so that one is tried. The rest is not read again.
            resume = text.rfind("{", start, error.pos)
            yield Span(start, len(text) if error.msg.startswith("Unterminated") else error.pos, None)
        else:
            is_closed_by_quoted_brace = text.startswith('"}"', resume - 2) and text[start - 1 : start] != '"'
            yield Span(start, resume, None if is_closed_by_quoted_brace else value)


def _unwrapped(value: Json | None, keys: set[str]) -> Json:
    """The object itself if it has one of the keys, or else the last within it that has."""
    waiting: list[object] = [value]
    while waiting:
        if isinstance(each := waiting.pop(), dict):
            if keys & each.keys():
                return each
            waiting += each.values()
        elif isinstance(each, list):
            waiting += each
    return {}


class _Surroundings:
    """What is left of a reply when its valid objects are blanked out."""

    def __init__(self, text: str, spans: list[Span], keys: set[str]) -> None:
        letters = list(text)
        for start, stop, value in spans:
            if value is not None:
                letters[start:stop] = "~" * (stop - start)
        self._whole, self._text = text, "".join(letters)
        self._broken = [span for span in spans if span.value is None]
        key = f"(?:{'|'.join(map(re.escape, keys))})"
        quoted = f"{QUOTE}{key}{QUOTE}"
        self._key_pattern = re.compile(
            rf"(?:^|[{{,]|{QUOTE} )[ \t]*{quoted}\s*:|\{{\s*{quoted}"
            rf"|(?:\{{|\{{\s*//.{{0,200}}\n|(?:{QUOTE}|null),)\s*{key}\s*:",
            re.MULTILINE | re.IGNORECASE,
        )
        """One of the keys as it stands in an object, and not as in a sentence."""

    def supersedes(self, answer: Span) -> bool:
        """Whether a later answer is begun, or a later object is cut off."""
        text, end = self._text, answer.stop
        if self._key_pattern.search(self._whole, end) or CUT_IN_FIRST_KEY.search(text, end):
            return True
        last_closing = text.rfind("}")
        if any(span.start >= end and span.stop > last_closing for span in self._broken):
            return True
        return any(LOOSE_OPENING.match(text, brace) for brace in _unmatched(text, end, len(text))[0])

    def quotes(self, answer: Span) -> bool:
        """Whether the object lies within a broken answer, rather than after one that was given up."""
        text, (start, end, _) = self._text, answer
        tries = [found.start() for found in self._key_pattern.finditer(text, 0, start)]
        is_run_into = any(span.start < start < span.stop for span in self._broken)
        if not (tries or is_run_into):
            return False
        if _unmatched(text, end, len(text))[1]:
            return True
        opened = _unmatched(text, max(text.rfind("{", 0, tries[0] + 1), 0), start)[0] if tries else []
        is_open = any(brace <= tries[-1] for brace in opened)
        stands_alone = not text[text.rfind("\n", 0, start) + 1 : start].strip() and not text[end:].strip("`\r\n\t ")
        return (is_open or is_run_into) and not stands_alone


def _unmatched(text: str, start: int, stop: int) -> tuple[list[int], list[int]]:
    """Where the opening and the closing braces are that have no partner in this stretch."""
    opened, strays = list[int](), list[int]()
    for brace in re.compile("[{}]").finditer(text, start, stop):
        if brace[0] == "{":
            opened.append(brace.start())
        elif opened:
            opened.pop()
        else:
            strays.append(brace.start())
    return opened, strays
