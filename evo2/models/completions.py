"""What a chat completion must hold before it is stored and replayed, and what it says of itself."""

from typing import Any

from evo2.core.text import Json
from evo2.models.streams import WRITING


def is_completion(answer: Any) -> bool:
    choices = answer.get("choices") if isinstance(answer, dict) else None
    return isinstance(choices, list) and bool(choices) and all(map(_is_choice, choices))


def is_empty(answer: Json) -> bool:
    """Whether it has no text, reasoning, tool call or refusal, and no limit or filter explains that."""
    return bool(answer.get("choices")) and all(
        choice.get("finish_reason") not in ("length", "content_filter") and not _has_content(choice["message"])
        for choice in answer["choices"]
    )


def never_ran(answer: Json) -> bool:
    """Whether the reply is empty, and the model did not even write the token that ends a reply."""
    has_ended = all(choice.get("finish_reason") for choice in answer["choices"])
    return is_empty(answer) and (not has_ended or token_count(answer.get("usage"), "completion_tokens") == 0)


def has_output(chunk: Json) -> bool:
    """Whether a chunk of a stream has more than a role or a finish reason."""
    choices = chunk.get("choices")
    deltas = [each.get("delta") for each in choices if isinstance(each, dict)] if isinstance(choices, list) else []
    return _has_content(deltas) or WRITING in chunk


def token_count(usage: object, name: str) -> int | None:
    value = usage.get(name) if isinstance(usage, dict) else None
    return value if type(value) is int and value >= 0 else None


def _has_content(value: object) -> bool:
    if isinstance(value, dict):
        return any(_has_content(each) for key, each in value.items() if key not in ("role", "type"))
    if isinstance(value, list):
        return any(map(_has_content, value))
    return bool(value.strip() if isinstance(value, str) else value)


def _is_choice(choice: Any) -> bool:
    """Whether this is a well-formed choice that the server did not give up on."""
    message = choice.get("message") if isinstance(choice, dict) else None
    if not isinstance(message, dict) or choice.get("finish_reason") in ("error", "abort"):
        return False
    calls = message.get("tool_calls") or []
    return isinstance(calls, list) and all(isinstance(call, dict) for call in calls)
