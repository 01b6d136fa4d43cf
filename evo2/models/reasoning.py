"""Separating reasoning from the answer in the text of a reply, for servers that leave the two together."""

import re
from typing import NamedTuple

NAMES = r"(?:seed:|mm:)?think(?:ing)?"
OPENING = rf"<{NAMES}>|\[THINK\]|\u25c1think\u25b7|<\|channel\|>analysis<\|message\|>"
CLOSING = rf"</{NAMES}>|\[/THINK\]|\u25c1/think\u25b7|(?:<\|end\|><\|start\|>assistant)?<\|channel\|>final<\|message\|>"
TAG = re.compile(rf"(?P<opening>{OPENING})|{CLOSING}")
FENCE = re.compile(r"^ {0,3}(`{3,}|~{3,})([^`\n]*)$", re.MULTILINE)
BLOCK_MARKER = re.compile(
    r"^ {0,3}(?:(?P<opening><{5,9} ?SEARCH|\*\*\* Begin Patch|<bash>(?!.*</bash>))"
    r"|>{5,9} ?REPLACE|\*\*\* End Patch|</bash>)",
    re.MULTILINE,
)
MAX_TAGS = 200


class SplitReply(NamedTuple):
    answer: str
    reasoning: str
    is_open: bool
    """The text ends inside reasoning."""


def split_reasoning(text: str) -> SplitReply:
    """Split a reply at its reasoning tags. A closing tag needs no opening one, which a template may put in the prompt.

    A tag that is quoted or mentioned is only text, since an edit to a harness may well be about such tags.
    """
    tags = list(TAG.finditer(text))
    tags = tags if len(tags) <= MAX_TAGS else [*tags[: MAX_TAGS // 2], *tags[-MAX_TAGS // 2 :]]
    answer, reasoning, start, is_open = "", "", 0, False
    for tag in tags:
        is_first = not (answer + text[start : tag.start()]).strip()
        if (is_open and tag["opening"]) or not (is_first or _is_real_tag(tag, start)):
            continue
        part, start = text[start : tag.start()], tag.end()
        if tag["opening"]:
            answer += part
        elif is_open:
            reasoning += f"\n{part}"
        else:
            answer, reasoning = "", f"{reasoning}\n{answer}{part}"
        is_open = bool(tag["opening"])
    rest = text[start:]
    return SplitReply(answer, f"{reasoning}\n{rest}", True) if is_open else SplitReply(answer + rest, reasoning, False)


def _is_real_tag(tag: re.Match[str], start: int) -> bool:
    before, after = tag.string[start : tag.start()], tag.string[tag.end() :]
    left, right = before.rpartition("\n")[2], after.partition("\n")[0]
    is_quoted = any(left.count(mark) % 2 and mark in right.replace("```", "") for mark in '`"')
    is_quoted |= bool(re.search(r"(?<![\w'])r?'[^']*$", left[-200:]) and re.search(r"'(?![a-z])", right))
    if tag["opening"]:
        is_mentioned = bool(re.search(r"[^\s.!?] *$", left[-200:]) or re.match(r" +[a-z]", right))
    else:
        is_mentioned = bool(re.search(OPENING, left) or re.search(r"[\w,] $", left[-2:])) and not right[:1].isupper()
        is_mentioned &= bool(re.match(r" +[a-z(]|[.,;:)]", right) or re.search(OPENING, left))
    return not (is_quoted or is_mentioned or _is_in_block(before, after))


def _is_in_block(before: str, after: str) -> bool:
    """Whether a tag is in a code or edit block. The block must end after it, as reasoning may abandon a draft."""
    earlier, later = list(BLOCK_MARKER.finditer(before)), BLOCK_MARKER.search(after)
    if earlier and earlier[-1]["opening"] and later and not later["opening"]:
        return True
    marker = ""
    for fence in FENCE.finditer(before):
        if not marker:
            marker = fence[1]
        elif fence[1].startswith(marker) and not fence[2].strip():
            marker = ""
    following = after.partition("\n")[2]
    return bool(marker) and sum(fence[1].startswith(marker) for fence in FENCE.finditer(following)) % 2 == 1
