"""Finding the JSON object that a model gives as its answer, among prose, fences, drafts and code."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable

from evo2.core.text import Json

MAX_OBJECTS = 200
OPENING = re.compile(r'\{\s*"[^"\n]{0,200}"\s*:')
CUT_IN_FIRST_KEY = re.compile(r"""(?<!["'`])\{\s*("\w*"?\s*)?\Z""")


def last_object(text: str, keys: Iterable[str]) -> Json:
    """The last object with one of these keys.

    Empty if a later one is broken or cut off: neither a draft before that nor an object that it quotes stands in.
    """
    decoder, wanted, last, end, broken_to = json.JSONDecoder(strict=False), set(keys), Json(), 0, 0
    tries, closings = _tries(text, wanted), _closings(text)
    for start in [found.start() for found in OPENING.finditer(text)][-MAX_OBJECTS:]:
        if start < end or (start < broken_to and text[text.rfind("\n", 0, start) + 1 : start].strip()):
            continue
        try:
            value, stop = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            closed_at, failed_at = closings.get(start, 0), getattr(error, "pos", start)
            if text.find("}", failed_at) < 0 or str(error).startswith("Unterminated"):
                last = {}
            if bisect_left(tries, start) < bisect_left(tries, closed_at or len(text)):
                broken_to = max(closed_at, failed_at)
        else:
            if wanted & value.keys():
                last, end = value, stop
    return {} if (tries and tries[-1] >= end) or CUT_IN_FIRST_KEY.search(text, end) else last


def _tries(text: str, keys: set[str]) -> list[int]:
    """Where one of the keys stands as in an object, valid or not, and not as in a sentence."""
    key = f"({'|'.join(map(re.escape, keys))})"
    pattern = rf"""(?:(?:^|[{{,])[ \t]*["']{key}["']|(?:\{{|["'],)\s*{key})\s*:"""
    return [found.start() for found in re.finditer(pattern, text, re.MULTILINE)]


def _closings(text: str) -> dict[int, int]:
    """For each opening brace that is balanced, where."""
    opened, closings = list[int](), {}
    for brace in re.finditer("[{}]", text):
        if brace[0] == "{":
            opened.append(brace.start())
        elif opened:
            closings[opened.pop()] = brace.end()
    return closings
