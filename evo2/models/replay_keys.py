"""The keys under which a trial's replies are stored and found.

A request has an exact key, and up to two masked ones that leave out volatile text. One leaves out only noise, and any
harness may match it. The other leaves out every such value, and only the same harness may match it.
"""

import functools
import itertools
import json
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from evo2.core.text import Json, digest
from evo2.models.noise import NoiseFilter, Origin, is_jitter
from evo2.models.volatile_text import Quotes, Value, find_values, seconds_of
from evo2.store.replies import ReplyLink

KeyMaker = Callable[[str, str, int, int], str]
"""`CachedModel.key`, which adds the model and the random seed."""

MAX_VALUES = 5000
"""A request with more has only its exact key."""
MIN_KNOWN_CHARS = 5
MIN_RENAMED_CHARS = 8
SEALED = re.compile(r'"(signature|encrypted_content|thought_signature|token_ids)": ["\[][^"\]]|"logprobs": \{')
"""A reply with one of these is signed, or has its tokens, so its text cannot be changed."""


@dataclass(frozen=True)
class MaskedKey:
    """A key that leaves out the `values` of a request."""

    key: str
    values: Sequence[Value]
    is_shared: bool
    """Whether other harnesses may match it."""
    twin: str = ""
    """The key of a second such request in one trial. If that is stored, the values told the two apart."""

    def link(self, reply_key: str, response: Json) -> ReplyLink:
        """Return the record that leads from this key to a reply to this very request."""
        quotes = Quotes(_text_of(response))
        quoted = {pair for pair in {(each.kind, each.text) for each in self.values} if quotes.has(*pair)}
        places = {at: each.text for at, each in enumerate(self.values) if (each.kind, each.text) in quoted}
        return ReplyLink(key=reply_key, quoted=places, seconds=self._seconds())

    def adapt(self, link: ReplyLink, response: Json) -> Json | None:
        """Return a linked reply as it answers this request, with changed ids renamed, or None if it cannot."""
        if not all(map(is_jitter, link.seconds, self._seconds())):
            return None
        changed = {old: self.values[at] for at, old in link.quoted.items() if old != self.values[at].text}
        if not changed:
            return response
        patterns = [_renamable(old) for old in sorted(changed, key=len, reverse=True) if changed[old].kind == "id"]
        if len(patterns) < len(changed) or not all(patterns) or SEALED.search(json.dumps(response)):
            return None
        pattern = re.compile(rf"(?:{'|'.join(patterns)})(?![A-Za-z0-9])")

        def rename(found: re.Match[str]) -> str:
            old = found[found.lastindex or 0]
            return found[0].removesuffix(old) + changed[old].text

        renamed = _map_strings(response, functools.partial(pattern.sub, rename))
        assert isinstance(renamed, dict)
        left = Quotes(_text_of(renamed))
        return None if any(left.has("id", old) for old in changed) else renamed

    def _seconds(self) -> list[float]:
        return [seconds_of(each.text)[0] for each in self.values if each.kind == "duration"]


@dataclass(frozen=True)
class ReplayKey:
    """Everything under which one call's reply may be found."""

    exact: str
    masked: Sequence[MaskedKey] = ()
    served: set[str] = field(default_factory=set)
    """The replies that this trial has had. Each request gets a sample of its own."""

    @property
    def group(self) -> str:
        """Calls of one group that run at once wait for the first, whose reply may serve them all."""
        return next((each.key for each in self.masked if each.is_shared), self.exact)


@dataclass(frozen=True)
class MaskedText:
    """A string with some values replaced by placeholders."""

    text: str
    values: Sequence[Value]

    @functools.cached_property
    def digest(self) -> str:
        return digest(self.text)[:24]


class Masker:
    """Masks the requests of one trial. Each string is searched once, since each call repeats the conversation."""

    def __init__(self, origin: Origin) -> None:
        self._filter = NoiseFilter(origin)
        self._known: dict[str, tuple[MaskedText, MaskedText]] = {}
        self._ids: set[str] = set()
        """The ids seen so far. The model may repeat one without the label that showed it to be an id."""

    def mask(self, text: str) -> tuple[MaskedText, MaskedText]:
        """Return the string without its noise, and without any of its volatile values."""
        if text not in self._known:
            found = find_values(text, self._ids)[: MAX_VALUES + 1]
            values = [each for each in found if not self._filter.is_given(each)]
            ids = (each.text for each in values if each.kind == "id" and len(each.text) >= MIN_KNOWN_CHARS)
            self._ids |= set(itertools.islice(ids, max(0, MAX_VALUES - len(self._ids))))
            noise = self._filter.noise(values)
            self._known[text] = _replace(text, noise), _replace(text, [(each, each.kind) for each in values])
        return self._known[text]


class ReplayKeys:
    """Makes the keys for one trial's calls. With no `origin`, only identical requests match."""

    def __init__(self, task: str, repeat: int, origin: Origin | None = None) -> None:
        self._task, self._repeat, self._origin = task, repeat, origin
        self._masker = Masker(origin) if origin else None
        self._lock, self._sent, self._served = threading.Lock(), Counter[str](), set[str]()

    def next(self, make_key: KeyMaker, request: Json) -> ReplayKey:
        """Count a request as sent, and return its keys."""
        request_digest = digest(request)
        with self._lock:
            exact = ""
            while not exact or exact in self._served:
                exact = make_key(request_digest, self._task, self._repeat, self._count(request_digest))
            return ReplayKey(exact, list(self._masked_keys(make_key, request)), self._served)

    def _masked_keys(self, make_key: KeyMaker, request: Json) -> Iterator[MaskedKey]:
        if not self._masker or not self._origin:
            return
        origin, texts = self._origin, list[str]()
        shape = _map_strings(request, texts.append)
        noise, every = zip(*map(self._masker.mask, texts), strict=True)
        for parts, owner in ((noise, ""), (every, digest(origin.harness.digest, origin.inputs))):
            values = [value for part in parts for value in part.values]
            if not 0 < len(values) <= MAX_VALUES:
                continue
            # Which ids are equal to which is part of the meaning.
            first: dict[str, int] = {}
            pattern = [first.setdefault(each.text, len(first)) for each in values if each.kind in ("id", "hash")]
            name = digest(owner, origin.task.fingerprint, shape, [part.digest for part in parts], pattern)
            times = self._count(name)
            key, twin = (make_key(name, self._task, self._repeat, number) for number in (times, 1))
            yield MaskedKey(key, values, not owner, twin if owner else "")

    def _count(self, name: str) -> int:
        self._sent[name] += 1
        return self._sent[name] - 1


def _renamable(old: str) -> str:
    """Return a pattern for the places where text can only mean this id, or "" if it is too short to tell."""
    if old.isdigit():
        return rf"(?i:\b(?:session_id|pid|kill(?: -\w+)?)\W{{1,6}})({old})"
    return rf"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))({re.escape(old)})" if len(old) >= MIN_RENAMED_CHARS else ""


def _replace(text: str, placeholders: Sequence[tuple[Value, str]]) -> MaskedText:
    parts, end = [], 0
    for value, placeholder in placeholders:
        parts += [text[end : value.start], f"\0{placeholder}\0"]
        end = value.start + len(value.text)
    return MaskedText("".join([*parts, text[end:]]), [value for value, _ in placeholders])


def _map_strings(value: object, change: Callable[[str], object]) -> object:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {key: _map_strings(value[key], change) for key in sorted(value)}
    return [_map_strings(each, change) for each in value] if isinstance(value, list) else value


def _text_of(response: Json) -> str:
    """Return all that the model wrote, with the line breaks in tool arguments unescaped."""
    texts: list[str] = []
    _map_strings([choice.get("message") for choice in response.get("choices", ())], texts.append)
    return re.sub(r"\\[nt]", "\n", "\n".join(texts))
