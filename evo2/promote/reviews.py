"""From a reviewer's reply to a pass, a veto, or a review that cannot be used."""

import re
from collections.abc import Sequence

from evo2.core.last_object import last_object
from evo2.core.lineage import Review
from evo2.core.text import Json, one_space
from evo2.models.model import Reply

NO_VERDICT = ("none", "", "pass or fail", "n/a", "not applicable", "passed", "true")
"""Any other word but `pass` is taken for an objection."""
WORD = r"""\s*:\s*("[^"]*"|'[^']*'|[Ff]alse)"""
REASON = re.compile(r"""reason["']?\s*:\s*(["'])(.+?)(?:\1\s*(?:\}|,\s*["']?verdict)|\Z)""", re.DOTALL)


def read_review(reply: Reply, stamp: str, critical: Sequence[str], advisory: Sequence[str], reviewer: str) -> Review:
    """A critical failure is a veto even in a review that is otherwise unusable."""
    found = last_object(reply.text, ["items", *critical])
    items = found["items"] if isinstance(found.get("items"), dict) else _legible_failures(reply.text, critical)
    verdicts, findings = {}, {}
    for name in (*critical, *advisory):
        item = items[name] if isinstance(items.get(name), dict) else {"verdict": items.get(name)}
        verdicts[name] = str(item.get("verdict")).strip().lower()
        if _is_objection(verdicts[name]):
            findings[name] = one_space(str(item.get("reason") or "no reason was given"), 600)
    if findings.keys() & set(critical):
        return Review(reviewer=reviewer, verdict="veto", findings=findings)
    if reply.truncated:
        return unusable(reviewer, "it was cut off; raise this reviewer's max_tokens")
    if missing := [name for name in critical if verdicts[name] != "pass"]:
        lacking = f"verdict on {', '.join(missing)}" if found else "valid last JSON object with `items`"
        return unusable(reviewer, f"it has no {lacking}")
    if found.get("stamp") != stamp:
        return unusable(reviewer, "it lacks this review's stamp")
    return Review(reviewer=reviewer, verdict="pass", findings=findings)


def _legible_failures(text: str, names: Sequence[str]) -> Json:
    """In JSON that does not parse. Else the other reviewers could make the quorum over this one's objection."""
    listed = "".join(re.split(r"""\bitems["']?\s*:""", text, maxsplit=1)[1:])
    _, *parts = re.split(r"""(\b[\w-]{1,200}|"[^"\n]{1,200}"|'[^'\n]{1,200}')\s*:\s*(?=\{)""", listed)
    items = {}
    for name in names:
        bare = re.findall(rf"""["']{re.escape(name)}["']{WORD}""", listed)
        said = [(verdict, "") for verdict in bare]
        for key, item in zip(parts[::2], parts[1::2], strict=True):
            if key.strip("\"'") == name and (verdict := re.search(rf"""verdict["']?{WORD}""", item)):
                said.append((verdict[1], reason[2] if (reason := REASON.search(item)) else ""))
        for word, why in said:
            if _is_objection(word.strip("\"' ").lower()):
                items[name] = {"verdict": "fail", "reason": why}
    return items


def unusable(reviewer: str, problem: str) -> Review:
    return Review(reviewer=reviewer, verdict="unusable", problem=problem)


def _is_objection(verdict: str) -> bool:
    return verdict not in ("pass", *NO_VERDICT)
