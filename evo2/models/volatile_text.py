"""Finding the text that may differ between two runs: dates, times, durations, ids and temporary paths."""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import Literal, cast

Kind = Literal["date", "time", "epoch", "duration", "id", "hash"]
"""An `id` is known to be random, by its form or its label. A `hash` only looks random, and may depend on content."""

MAX_CHARS = 1 << 20
"""A longer string is an image or the like, and is not searched."""
LEAD_CHARS = 24
UNIT_SECONDS = {"": 1e-3, "ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "mi": 1e-3}

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:uary|ruary|ch|il|e|y|ust|tember|ober|ember)?"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:day|sday|nesday|rsday|urday)?,? )?"
_DATE = (
    r"\d{4}[-/]\d\d[-/]\d\d|\d\d?/\d\d?/\d{4}|(?<=UTC )\d{4}"
    rf"|{_WEEKDAY}(?:{_MONTH} (?:\d{{4}}| ?\d\d?(?:,? \d{{4}})?)|\d\d?[ /]{_MONTH}[ /]\d{{4}})"
)
_RANDOM_UUID = r"(?i:[0-9a-f]{8}-[0-9a-f]{4}-[147][0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12})"
_ID_LABEL = r"(?i:(?:chunk|session|request|trace|span|agent|shell|job|run|with)[ _-]?id)"
_NEW_COMMIT = (
    r"(?:(?<=\[)(?:detached HEAD|[\w./-]{1,80})(?: \(root-commit\))? (?=\w+\] )|stash@\{\d\} \(|with git hash )"
)
"""How git and aider report a commit that was just made. Its hash depends on the time."""
_SEPARATOR = r"""["']?[:= ] ?["']?"""
_VALUE = re.compile(
    r"(?:(?<![A-Za-z0-9])|(?<=\dT))(?:"
    r"(?P<path>/(?:var/)?tmp/[\w./-]{1,300})"
    rf"|(?P<id>{_RANDOM_UUID}|0x[57][0-9a-f]{{11}}\b)"
    rf"|(?P<date>{_DATE})(?!\d)"
    r"|(?P<time>\d\d:\d\d:\d\d(?:[.,]\d{1,9})?|(?<=\d[ T])\d\d:\d\d)(?!\d)"
    r"|(?P<epoch>[12]\d{9}(?:\d{3}|\.\d{1,9})?)\b"
    r"|(?<!\.)(?P<duration>(?:\d{1,4}m ?)?\d{1,9}(?:\.\d{1,20})?(?:e-\d\d)? ?(?:[nuµm]?s|secs?|(?:milli)?seconds?))\b"
    r"|(?<=duration_ms: )(?P<duration_ms>\d{1,9})\b|(?<=s \()(?P<duration_clock>\d:\d\d:\d\d)\b"
    rf"|{_NEW_COMMIT}(?P<id_commit>[0-9a-f]{{7,64}})\b"
    r"|(?i:random(?:ly)?[ -]seed|pythonhashseed)[:=] {0,12}(?P<id_seed>\d{5,20})\b"
    r"|(?:ses|msg|req|resp|run|job)_(?P<id_prefixed>[A-Za-z0-9]{16,64})\b"
    rf"|(?i:pid|session id|process id){_SEPARATOR}(?![01]\b)(?P<id_number>\d{{1,9}})\b(?!-)"
    rf"|{_ID_LABEL}{_SEPARATOR}(?P<id_labelled>[0-9a-f]{{6,64}}\b(?!-)|(?=[A-Za-z_-]{{0,63}}\d)[\w-]{{8,64}})"
    r"|(?P<hash>(?=\d{0,63}[a-f])[0-9a-f]{7,64})\b"
    r")"
)
_TEMPORARY_NAME = re.compile(
    rf"(?P<id>{_RANDOM_UUID}|(?<=/)(?:tmp[a-z0-9_]{{8}}|tmp\.[A-Za-z0-9]{{10}}|tool_[A-Za-z0-9]{{20,}})\b"
    r"|(?<=pytest-)\d+|(?<=/tool-results/)\w{8,}|(?<=/tasks/)\w{8,}(?=\.output))"
    r"|(?P<hash>(?<![^\W_])(?=\w*\d)(?=\w*[A-Za-z])\w{6,})"
)
"""The names that Python, mktemp, pytest, OpenCode and Claude Code make up, and others that only may be random."""
_DAY_OR_MONTH = re.compile(
    r"\b(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|January|February|March|April|June|July|August|September"
    r"|October|November|December)\b"
)
_WORD = re.compile(r"\w{5,}")
_MAY_HOLD_A_VALUE = re.compile(r"\d|[a-f]{6}|/tmp/")


@dataclass(frozen=True)
class Value:
    """One piece of volatile text, and where it starts in its string."""

    kind: Kind
    text: str
    start: int
    lead: str
    """What stands just before it on its line, back to the previous value."""


def find_values(text: str, known_ids: Set[str] = frozenset()) -> list[Value]:
    """Return the volatile values of a string, in order and with no overlap. The `known_ids` need no label."""
    if len(text) > MAX_CHARS or text.startswith("data:"):
        return []
    spans = list(_spans(text))
    if known_ids := known_ids | {text[start:stop] for kind, start, stop in spans if kind == "id"}:
        spans = [*(("id", *word.span()) for word in _WORD.finditer(text) if word[0] in known_ids), *spans]
    values, end = list[Value](), 0
    for kind, start, stop in sorted(spans, key=lambda span: span[1]):
        if start >= end:
            kind = "id" if kind == "hash" and text[start : start + 7] in known_ids else kind  # a commit's full hash
            lead = text[max(end, start - LEAD_CHARS) : start].rpartition("\n")[2]
            values.append(Value(kind, text[start:stop], start, lead))
            end = stop
    return values


def _spans(text: str) -> Iterator[tuple[Kind, int, int]]:
    position = 0
    while hint := _MAY_HOLD_A_VALUE.search(text, position):  # most lines have none, and this search is far quicker
        line_start = max(position, text.rfind("\n", position, hint.start()) + 1)
        position = text.find("\n", hint.start()) + 1 or len(text)
        for found in _VALUE.finditer(text, line_start, position):
            for match in _TEMPORARY_NAME.finditer(text, *found.span()) if found.lastgroup == "path" else [found]:
                group = str(match.lastgroup)
                yield cast("Kind", group.partition("_")[0]), *match.span(group)


def seconds_of(duration: str) -> tuple[float, float]:
    """Return a duration such as `1m 2.50s` in seconds, and the step of its last digit. A bare number is in ms."""
    if ":" in duration:
        return sum(int(part) * 60**power for power, part in enumerate(reversed(duration.split(":")))), 1.0
    parts = re.fullmatch(r"(?:(\d+)m ?(?=\d))?(\d+(?:\.(\d+))?(?:e-\d+)?) ?(\D*)", duration)
    assert parts, "only what find_values took for a duration is passed"
    unit = UNIT_SECONDS.get(parts[4][:2], 1.0)
    return 60 * int(parts[1] or 0) + float(parts[2]) * unit, unit / 10 ** len(parts[3] or "")


class Quotes:
    """Tells which of a request's values a reply repeats, whole, in part, rounded or in another format."""

    def __init__(self, reply: str) -> None:
        self._reply, found = reply, find_values(reply)
        self._durations = [seconds_of(each.text) for each in found if each.kind == "duration"]
        self._years = {year_of(each.text) for each in found if each.kind == "date"}
        # A number of one significant digit, such as 0.1, is in much code by chance.
        numbers = re.findall(r"(?<![\d.])\d{1,9}\.\d{1,9}(?![.\d])", reply)
        self._durations += [seconds_of(f"{each}s") for each in numbers if len(each.replace(".", "").strip("0")) > 1]

    def has(self, kind: Kind, text: str) -> bool:
        if kind == "duration":
            seconds, number = seconds_of(text)[0], text.rstrip(" µabcdefghijklmnopqrstuvwxyz")
            is_bare = len(number.replace(".", "").lstrip("0")) > 2 and self._has_number(number)
            return is_bare or any(abs(said - seconds) < step and (said or step < 1) for said, step in self._durations)
        if kind == "date":
            # Any of these may have been worked out from the date.
            year, has_name = year_of(text), bool(_DAY_OR_MONTH.search(self._reply))
            return has_name or (year in self._reply or "" in self._years if year else bool(self._years))
        if kind == "time":
            return text[:5] in self._reply
        return self._has_number(text) if len(text) < 6 else text[: 7 + 3 * text.startswith("tmp")] in self._reply

    def _has_number(self, number: str) -> bool:
        return bool(re.search(rf"(?<![\d.]){re.escape(number)}(?!\d)", self._reply))


def year_of(date: str) -> str:
    """Return a date's four-digit year, or "" if it has none."""
    return "".join(re.findall(r"\d{4}", date))
