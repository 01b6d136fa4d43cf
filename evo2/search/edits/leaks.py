"""Refusing an edit that holds a task's id or a stretch of its reference answer."""

import keyword
import re
from collections.abc import Iterable, Iterator

from evo2.core.episode import Task
from evo2.core.files import Files, changes_between

WINDOW = 20
"""Tokens in a row that count as copied. A shorter reference counts when it is there whole."""
SHORTEST = 8
NAME_LIKE = r"(?=.*(\d|__))(?=.*[^\W\d]).{4,}"
COMMON = {*keyword.kwlist, "range", "len", "int", "str", "i", "j", "x", "self"}


class LeakGuard:
    def __init__(self, tasks: Iterable[Task]) -> None:
        self._ids: set[tuple[str, ...]] = set()
        self._window_hashes: set[int] = set()
        self._lengths: set[int] = set()
        for task in tasks:
            # An id such as "7" or "sort" is also an ordinary word.
            if len(tokens := _tokens(task.id.lower())) > 1 or re.fullmatch(NAME_LIKE, task.id):
                self._ids.add(tuple(tokens))
            reference = _tokens(task.reference)
            if (length := min(WINDOW, len(reference))) >= SHORTEST:
                shown = set(_windows(_tokens(task.instruction), length))
                windows = set(_windows(reference, length))
                distinctive = set(filter(_is_distinctive, windows)) or windows
                self._window_hashes |= set(map(hash, distinctive - shown))
                self._lengths.add(length)

    def find(self, before: Files, after: Files) -> str:
        """Return what the edit leaks, or "". The message names no task, because the evolver reads it."""
        for path, file in changes_between(before, after).items():
            if file is None:
                continue
            old = _tokens(f"{path}\n{before[path].text}") if path in before else []
            new = _tokens(f"{path}\n{file.text}")
            old_lower, new_lower = [token.lower() for token in old], [token.lower() for token in new]
            for length in {len(tokens) for tokens in self._ids}:
                if (self._ids & set(_windows(new_lower, length))) - set(_windows(old_lower, length)):
                    return f"{path} holds a task's id; a harness must work the same way on tasks it has never seen"
            for length in self._lengths:
                if self._window_hashes & set(map(hash, set(_windows(new, length)) - set(_windows(old, length)))):
                    return f"{path} holds part of a task's reference answer; use no code from the tasks"
        return ""


def _tokens(text: str) -> list[str]:
    """Split into tokens without spacing, quotes and escapes, so that code is also found inside a string."""
    return re.findall(r"""\w+|[^\w\s"'\\]""", re.sub(r"\\[ntr]", " ", text))


def _windows(tokens: list[str], length: int) -> Iterator[tuple[str, ...]]:
    return (tuple(tokens[at : at + length]) for at in range(len(tokens) - length + 1))


def _is_distinctive(window: tuple[str, ...]) -> bool:
    return len({token for token in window if token.isidentifier()} - COMMON) >= 2
