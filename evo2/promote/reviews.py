"""From a reviewer's reply to a pass, a veto, or a review that cannot be used."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from evo2.core.last_object import QUOTE, last_object_and_rest
from evo2.core.lineage import Review
from evo2.core.text import Json, one_space
from evo2.models.model import Reply

NO_VERDICT = ("none", "", "pass or fail", "n/a", "not applicable", "passed", "true")
"""Any other word but `pass` is taken for an objection."""
QUOTED = re.compile(rf"{QUOTE}((?:(?!{QUOTE}).){{0,200}}){QUOTE}")
BARE_FAIL = re.compile(r"fail(?![\w-])|(?:failed|false)(?![ \t]*[\w-])", re.IGNORECASE)
VERDICT = re.compile(rf"verdict{QUOTE}?\s*:\s*", re.IGNORECASE)
REASON = re.compile(r"""reason["']?\s*:\s*(["'])(.+?)(?:\1\s*(?:\}|,\s*["']?verdict)|\Z)""", re.DOTALL)
OTHER_ITEM = re.compile(rf",\s*{QUOTE}(?!verdict|reason)[\w -]{{1,200}}{QUOTE}\s*:\s*\{{")
REVIEW_BEGINS = re.compile(rf"\b(?:stamp|items){QUOTE}?\s*:", re.IGNORECASE)
NO_REASON = "no reason was given"


def read_review(reply: Reply, stamp: str, critical: Sequence[str], advisory: Sequence[str], reviewer: str) -> Review:
    """A critical failure is a veto even in a review that is otherwise unusable, or after one that passes."""
    found, rest = last_object_and_rest(reply.text, ["items", *critical])
    items = found["items"] if isinstance(found.get("items"), dict) else {}
    names = [*critical, *advisory]
    # A misplaced brace leaves an item beside `items`. It may object from there, but not pass.
    said = [(name, *_item(holder, name)) for name in names for holder in (found, items)] if items else []
    findings = {name: why for name, verdict, why in said if _is_objection(verdict)}
    missing = [name for name in critical if _item(items, name)[0] != "pass"]
    if not findings.keys() & set(critical):
        text, begins = (reply.text, _review_start(reply.text)) if missing else (rest.replace('\\"', '"'), 0)
        findings |= {name: why for name, why in _legible_objections(text, names, begins).items() if name in critical}
    if findings.keys() & set(critical):
        return Review(reviewer=reviewer, verdict="veto", findings=findings)
    if reply.truncated:
        return unusable(reviewer, "it was cut off; raise this reviewer's max_tokens")
    if missing:
        lacking = f"verdict on {', '.join(missing)}" if found else "valid last JSON object with `items`"
        return unusable(reviewer, f"it has no {lacking}")
    if found.get("stamp") != stamp:
        return unusable(reviewer, "it lacks this review's stamp")
    return Review(reviewer=reviewer, verdict="pass", findings=findings)


def _item(holder: Json, name: str) -> tuple[str, str]:
    """Its verdict and its reason."""
    item = holder[name] if isinstance(holder.get(name), dict) else {"verdict": holder.get(name)}
    return str(item.get("verdict")).strip().lower(), one_space(str(item.get("reason") or NO_REASON), 600)


def _review_start(text: str) -> int:
    return found.start() if (found := REVIEW_BEGINS.search(text)) else len(text)


def _legible_objections(text: str, names: Sequence[str], begins: int) -> dict[str, str]:
    """In text that need not parse. Else the other reviewers could make the quorum over this one's objection.

    Before the review `begins`, an item's name may be a key in quoted code, so only its `verdict` counts there.
    """
    spelt = {name.casefold(): name for name in names}
    heading = re.compile(
        rf"(?<![\w-])(?P<name>{'|'.join(map(re.escape, names))})"
        rf"(?:(?P<quote>{QUOTE})?[*`]{{0,2}}\s*(?P<colon>:)|{QUOTE},)\s*[*`]{{0,2}}(?=\{{|{QUOTE}|verdict|pass|fail|false)",
        re.IGNORECASE,
    )
    headings, objections = list(heading.finditer(text)), {}
    for this, following in zip_longest(headings, headings[1:]):
        item = OTHER_ITEM.split(text[this.end() : following.start() if following else None], maxsplit=1)[0]
        is_said_at_once = this["colon"] and this.start() >= begins and (this["quote"] or not QUOTED.match(item))
        places = [0] * bool(is_said_at_once) + [verdict.end() for verdict in VERDICT.finditer(item)]
        if any(_objects_at(item, place) for place in places):
            why = reason[2] if (reason := REASON.search(item)) else NO_REASON
            objections[spelt.get(this["name"].casefold(), this["name"])] = one_space(why, 600)
    return objections


def _objects_at(text: str, place: int) -> bool:
    quoted = QUOTED.match(text, place)
    return _is_objection(quoted[1].strip().lower()) if quoted else bool(BARE_FAIL.match(text, place))


def unusable(reviewer: str, problem: str) -> Review:
    return Review(reviewer=reviewer, verdict="unusable", problem=problem)


def _is_objection(verdict: str) -> bool:
    return verdict not in ("pass", *NO_VERDICT)
