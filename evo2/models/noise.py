"""Telling noise from an edit: which volatile values may be ignored when two different harnesses share a reply.

A value is noise only on evidence that the clock or chance made it. When in doubt it is kept, which costs a paid call.
"""

import functools
import json
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from evo2.core.episode import Task
from evo2.core.harness import Harness
from evo2.core.text import digest
from evo2.models.volatile_text import Value, seconds_of, year_of

DAY_S = 86_400
SLACK_S = 2.0
MAX_LABELS = 200
DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d/%b/%Y", "%Y"),
    *(f"{month} %Y" for month in ("%b", "%B")),
    *(
        weekday + order.format(month)
        for weekday in ("", "%a ", "%A ")
        for month in ("%b", "%B")
        for order in ("{} %d", "{} %d %Y", "%d {} %Y")
    ),
)
MEASURED = re.compile(
    r"(?i)(?:(?<!again )(?<!retry )(?<!retrying )\bin|time|duration(?:_ms)?|real|user|sys|total"
    r"|transform|setup|collect|import|tests|environment|prepare)\W{0,12}$|[(\[\t]$"
)
"""What stands before a duration that a test runner, a shell or an agent measured. A whole number is often a setting."""
SURELY_MEASURED = re.compile(r"(?i)(?:wall time|took|taken|elapsed)\W{0,12}$")


@dataclass(frozen=True)
class Origin:
    """Where a trial's requests come from. `inputs` stands for whatever else the harness is given."""

    harness: Harness
    task: Task
    inputs: str = ""
    began: float = field(default_factory=lambda: time.time())


class NoiseFilter:
    """Classifies the values in one trial's requests."""

    def __init__(self, origin: Origin) -> None:
        self._origin, self._writers = origin, dict[str, str]()

    def is_given(self, value: Value) -> bool:
        """Whether a value is data, and so the same in every run: a far date, or text of the harness or the task."""
        this_year = datetime.fromtimestamp(self._origin.began, UTC).year
        if value.kind == "date" and abs(int(year_of(value.text) or this_year) - this_year) > 1:
            return True
        text = _label(value) + value.text if value.kind == "duration" else value.text
        return len(text) > 4 and (text in _source(self._origin.harness).text or text in self._task_text)

    def noise(self, values: Sequence[Value]) -> list[tuple[Value, str]]:
        """Return those of a string's values that are noise, each with what stands for it."""
        found, after_old_date = list[tuple[Value, str]](), False
        for value in values:
            is_old = after_old_date and value.kind == "time" and len(value.lead) == 1
            if placeholder := None if is_old else self._placeholder(value):
                found.append((value, placeholder))
            after_old_date = value.kind == "date" and not placeholder
        return found

    def _placeholder(self, value: Value) -> str | None:
        """Return what stands for a value that is noise, or None if an edit may have chosen it.

        If the harness's own code writes the value, the placeholder changes whenever that code does.
        """
        form, label = self._form(value), _label(value)
        if not form or (label not in self._writers and len(self._writers) >= MAX_LABELS):
            return None
        if label not in self._writers:
            self._writers[label] = _source(self._origin.harness).writer_of(label)
        return f"{form} {self._writers[label]}"

    def _form(self, value: Value) -> str | None:
        """Return the format of a value that is random, or that agrees with this trial's clock."""
        since, until, text = self._origin.began - SLACK_S, time.time() + SLACK_S, value.text
        if value.kind == "date":
            days = [datetime.fromtimestamp(at, UTC) for at in (since, until)]
            forms = (form for form in DATE_FORMATS for day in days if _plain(day.strftime(form)) == _plain(text))
            return next(forms, None)
        if value.kind == "time":
            hours, minutes, *seconds = map(int, text[:8].split(":"))
            since -= 0 if seconds else 60
            is_now = (3600 * hours + 60 * minutes + sum(seconds) - since) % DAY_S <= until - since
            return f"time {len(seconds)}" if is_now else None
        if value.kind == "epoch":
            return "epoch" if any(since <= float(text) / unit <= until for unit in (1, 1000)) else None
        if value.kind == "duration":
            length, step = seconds_of(text)
            is_measured = (
                ":" in text or SURELY_MEASURED.search(value.lead) or (step < 1 and MEASURED.search(value.lead))
            )
            return "duration" if is_measured and length <= until - since else None
        return "id" if value.kind == "id" else None

    @functools.cached_property
    def _task_text(self) -> str:
        return self._origin.task.instruction + json.dumps(self._origin.task.public, default=str)


def is_jitter(one: float, other: float) -> bool:
    """Whether two measured durations may differ by chance. A changed time-out, or far more work, is an edit's doing."""
    short, long = sorted([one, other])
    are_limits = all(each > 4 and abs(each - 5 * round(each / 5)) < 0.1 for each in (short, long))
    return long - short < 0.5 or not (are_limits or long > 3 * short + 2)


def _plain(date: str) -> list[str]:
    return [word.lstrip("0") for word in re.findall(r"\w+|[-/]", date)]


def _label(value: Value) -> str:
    """Return the last two words before a value, which a format string that wrote it would hold too."""
    found = re.search(r"(?:[A-Za-z']+ )?[A-Za-z]+[^A-Za-z0-9]*$", value.lead)
    return found[0] if found else ""


class _Source:
    """A harness's text, searched for the code that writes a value."""

    def __init__(self, harness: Harness) -> None:
        self.text = "\n".join(file.data.decode(errors="replace") for file in harness.files.values())

    def writer_of(self, label: str) -> str:
        """Return a hash of the code that formats a value after `label`, or "" if the harness has none.

        That code is those lines, the assignments that they depend on, and the harness's numbers, since a setting can
        reach them by many ways. It is matched as text, so it works for any language.
        """
        # After a tab the words must be followed by one: `user` in the output of `time` is not a message's role.
        pattern = re.escape(label.strip()) + (r"(?:\t|\\t)" if label.endswith("\t") else " *") + r"""["'`{%$]"""
        pending = [self._lines_at(*found.span()) for found in re.finditer(pattern, self.text)] if label else []
        lines, names = set[str](), set[str]()
        while pending:
            lines.add(line := pending.pop())
            new = set(re.findall(r"[A-Za-z_]\w*", line)) - names
            names |= new
            pending += [assignment for name in new for assignment in self._assignments.get(name, ())]
        return digest(sorted(lines), self._numbers) if lines else ""

    def _lines_at(self, start: int, end: int) -> str:
        """Return a label's line, and the next two if its string ends there, as the value is then added later."""
        lines = self.text[max(start - 500, self.text.rfind("\n", 0, start) + 1) : end + 500].split("\n")
        return "\n".join(lines[: 1 if self.text[end - 1] in "{%$" else 3]).strip()

    @functools.cached_property
    def _assignments(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for match in re.finditer(r"""\b([A-Za-z_]\w{0,80})["'\]]{0,2} ?(?:[-+*/]?=(?!=)|: )""", self.text):
            found.setdefault(match[1], []).append(self.text[match.start() : match.end() + 300].partition("\n")[0])
        return found

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return Counter(re.findall(r"\d+(?:\.\d+)?", self.text))


_source = functools.lru_cache(maxsize=4)(_Source)
