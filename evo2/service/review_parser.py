"""Reading a reviewer's reply as a pass, a veto, or a review that cannot be used."""

from collections.abc import Sequence

from evo2.core.json_extraction import last_object_and_rest
from evo2.core.text import Json, single_line
from evo2.models.base import Reply
from evo2.service.records import Review


def review_format(items: Sequence[str]) -> Json:
    """Return a `response_format` that leaves no room for prose, and puts each reason before its verdict."""

    def shape(**properties: Json) -> Json:
        return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}

    item = shape(reason={"type": "string"}, verdict={"type": "string", "enum": ["pass", "fail"]})
    schema = shape(stamp={"type": "string"}, items=shape(**dict.fromkeys(items, item)))
    return {"type": "json_schema", "json_schema": {"name": "review", "strict": True, "schema": schema}}


def read_review(reply: Reply, stamp: str, critical: Sequence[str], advisory: Sequence[str], reviewer: str) -> Review:
    """Parse a review. It passes only if it ends with a complete pass; any other text makes it `unclear`."""
    if not reply.text.strip():
        return unusable(reviewer, reply.problem or "the reply is empty")
    found, rest = last_object_and_rest(reply.text, ["items"])
    items = found["items"] if isinstance(found.get("items"), dict) else {}
    entries = {name: item if isinstance(item, dict) else {"verdict": item} for name, item in items.items()}
    verdicts = {name: str(item.get("verdict")).strip().lower() for name, item in entries.items()}
    findings = {
        name: single_line(str(entries[name].get("reason") or "no reason was given"), 600)
        for name in (*critical, *advisory)
        if verdicts.get(name) == "fail"
    }
    if findings.keys() & set(critical):
        return Review(reviewer=reviewer, verdict="veto", findings=findings)
    undecided = [name for name in (*critical, *entries) if verdicts.get(name) != "pass" and name not in advisory]
    problems = {
        "it was cut off; raise this reviewer's max_tokens": reply.truncated,
        "it does not end with a valid JSON object that has `items`": not items,
        f"it goes on after its JSON object: {single_line(rest, 300)}": rest.strip("` \t\r\n"),
        "its JSON object has keys other than `stamp` and `items`": found.keys() - {"stamp", "items"},
        f"it does not pass {single_line(', '.join(dict.fromkeys(undecided)), 300)}": undecided,
        "it lacks this review's stamp": found.get("stamp") != stamp,
    }
    if problem := next(filter(problems.get, problems), None):
        return Review(reviewer=reviewer, verdict="unclear", problem=problem)
    return Review(reviewer=reviewer, verdict="pass", findings=findings)


def unusable(reviewer: str, problem: str) -> Review:
    return Review(reviewer=reviewer, verdict="unusable", problem=problem)
