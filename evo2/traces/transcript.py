"""A trace as a transcript: whole, or shortened so that every turn keeps a line and the telling ones stay in full."""

import dataclasses
import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from evo2.core.records import Trace, TraceAction
from evo2.core.text import clip
from evo2.traces.timeline import Message, Turn, messages, timeline, tool_calls

ERROR = re.compile(
    r"Traceback|Error\b|\berror\b|FAILED|(?i:timed out|not found|no such file|(exit|return) ?(status|code)\W{1,3}[1-9])"
)
EDIT = re.compile(
    r"sed +-i|<<-? *['\"]?[A-Z]+|\btee\b|git apply|apply_patch|str_replace|<{7} SEARCH|\.write(_text)?\("
    r"|\[\w*(edit|write|create|patch|replace)\w*\] ",
    re.IGNORECASE,
)
MIN_REPEATED_CHARS = 300
WIDTHS = (
    (20_000, 20_000),
    (12_000, 3000),
    (8000, 1000),
    (8000, 400),
    (8000, 140),
    (3000, 140),
    (1500, 100),
    (600, 70),
    (250, 50),
)
"""Characters for a key message and for any other, from the most generous to the least."""
LINE_WIDTH = 400
"""A message that gets no more than this is put on one line."""


@dataclass(frozen=True)
class TranscriptEntry:
    """One message, reply or list of commands."""

    label: str
    text: str
    call: int
    """Counted from 1."""
    is_key: bool
    """Whether it is part of the opening, an error, an edit or the last reply."""


def transcript_entries(trace: Trace) -> list[TranscriptEntry]:
    parsed = timeline(trace)
    opening = [*parsed.opening_asides, *(use.action for use in parsed.opening if use.action)]
    found = list(_commands("before call 1", 0, opening, ""))
    for number, turn in enumerate(parsed.turns, 1):
        before = parsed.turns[number - 2] if number > 1 else None
        failed_before = bool(before and any(use.failed(strictly=True) for use in before.uses))
        rewritten = rewritten_lines(before, turn) if before else set()
        history = _history(turn) if before and turn.heard else set()
        for message in turn.heard:
            text = without_repeats(message.text, rewritten, "as in the call before")
            is_error = failed_before or bool(ERROR.search(f"{text[:200]}\n{text[-300:]}"))
            label = f"call {number}, {message.role}{' (changed, earlier in the history)' * (message in history)}"
            found.append(TranscriptEntry(label, text, number, number == 1 or is_error))
        said = _reply_text(turn)
        is_key = bool(turn.error or turn.reply.truncated or EDIT.search(said) or number == len(parsed.turns))
        is_key = is_key or any(use.failed(strictly=True) for use in turn.uses)
        label = f"call {number}, {reply_label(turn, before)}"
        found.append(TranscriptEntry(label, turn.error or said or "(empty)", number, is_key))
        actions = [*(use.action for use in turn.uses if use.action), *turn.asides]
        found += _commands(f"after call {number}", number, actions, said)
    return found


def full_text(transcript: Sequence[TranscriptEntry]) -> str:
    return "\n".join(f"=== {entry.label} ===\n{entry.text.rstrip()}\n" for entry in transcript)


def shorten(transcript: Sequence[TranscriptEntry], chars: int, key_calls: Collection[int] = ()) -> str:
    """Return a transcript of about `chars` characters. Turns are left out only if a line for each does not fit."""
    marked = [dataclasses.replace(each, is_key=each.is_key or each.call in key_calls) for each in transcript]
    for key_width, width in WIDTHS:
        # The calls that were asked for are the last to be cut.
        widths = [
            max(key_width, chars // 8) if each.call in key_calls else key_width if each.is_key else width
            for each in marked
        ]
        parts = list(map(_render, marked, widths))
        if sum(map(len, parts)) + len(parts) <= chars:
            return "\n".join(parts)
    last = len(marked) - 1
    by_need = sorted(
        range(len(marked)), key=lambda at: (marked[at].call not in key_calls, not marked[at].is_key, min(at, last - at))
    )
    kept = set()
    for at in by_need:
        chars -= len(parts[at]) + 30
        if chars < 0:
            break
        kept.add(at)
    lines: list[str] = []
    for is_kept, places in groupby(range(len(marked)), kept.__contains__):
        run = [parts[at] for at in places]
        lines += run if is_kept else [f"({len(run)} messages are left out.)"]
    return "\n".join(lines)


def without_shared_opening(transcript: Sequence[TranscriptEntry], shown: set[str]) -> list[TranscriptEntry]:
    """Leave out the lines of the first request that are in `shown`, such as a system prompt, and add the rest to it."""
    result = [
        dataclasses.replace(each, text=without_repeats(each.text, shown, "as in the trial above"))
        if _is_opening(each)
        else each
        for each in transcript
    ]
    shown.update(line for each in transcript if _is_opening(each) for line in each.text.splitlines())
    return result


def fence(text: str, language: str = "") -> str:
    """Put text in a Markdown fence that nothing in the text can close."""
    marks = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", text))])
    return f"{marks}{language}\n{text.rstrip(chr(10))}\n{marks}"


def _is_opening(entry: TranscriptEntry) -> bool:
    return entry.label in ("call 1, system", "call 1, developer", "call 1, user")


def _render(entry: TranscriptEntry, width: int) -> str:
    label = entry.label.capitalize()
    if width > LINE_WIDTH or (entry.is_key and len(entry.text) <= width):
        return f"{label}:\n{fence(clip(entry.text, width))}"
    # A reply ends with its command, and a result with its error.
    text = "⏎".join(entry.text.strip().splitlines())
    return f"{label}: {text if len(text) <= width else f'{text[: width // 3]} … {text[-2 * width // 3 :]}'}"


def _reply_text(turn: Turn) -> str:
    """Return a reply with each native tool call as `[name] arguments`. A lone argument has no JSON escapes."""
    lines = [turn.reply.text]
    for use in turn.uses[: len(tool_calls(turn.call))]:
        values = list(use.arguments.values())
        is_lone = len(values) == 1 and isinstance(values[0], str)
        lines.append(f"[{use.name}] {values[0] if is_lone else json.dumps(use.arguments, ensure_ascii=False)}")
    return "\n".join(filter(None, lines))


def reply_label(turn: Turn, before: Turn | None) -> str:
    """Name a reply, with the sampling settings that changed since the turn before."""
    if turn.error:
        return "refused"
    request, earlier = turn.call.request, before.call.request if before else {}
    notes = [
        f"{key} {request[key]}"
        for key in ("temperature", "max_tokens")
        if request.get(key) != earlier.get(key) and key in request
    ]
    notes += ["cut off"] * turn.reply.truncated
    return "reply" + (f" ({', '.join(notes)})" if notes else "")


def _commands(when: str, call: int, actions: Sequence[TraceAction], reply: str) -> Iterator[TranscriptEntry]:
    """Yield an entry for the commands that the reply does not already show, if there are any."""
    own = [each for each in actions if each.kind in ("command", "tool") and each.input.strip() not in reply]
    lines = [
        f"{each.name or '$'} {clip(each.input, 2000)}" + (f"  (status {each.status})" if each.status else "")
        for each in own
    ]
    if lines:
        yield TranscriptEntry(f"{when}, the harness ran", "\n".join(lines), call, is_key=False)


def _history(turn: Turn) -> set[Message]:
    """Return the messages of a request that stand only before its last reply."""
    sent = messages(turn.call)
    end = max((at for at, message in enumerate(sent) if message.role == "assistant"), default=0)
    return set(sent[:end]) - set(sent[end:])


def rewritten_lines(before: Turn, turn: Turn) -> set[str]:
    """Return the lines of the messages that this call replaced, as when the history is one growing message."""
    sent = {message.text for message in messages(turn.call)}
    dropped = [message.text for message in messages(before.call) if message.text not in sent]
    return {line for text in dropped for line in text.splitlines()}


def without_repeats(text: str, known: Collection[str], where: str) -> str:
    """Replace each long run of `known` lines with a note that says `where` they are."""
    if not known:
        return text
    lines: list[str] = []
    for is_known, group in groupby(text.splitlines(), known.__contains__):
        run = list(group)
        lines += [f"[{len(run)} lines {where}]"] if is_known and sum(map(len, run)) >= MIN_REPEATED_CHARS else run
    return "\n".join(lines)
