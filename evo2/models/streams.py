"""Between a stream of chunks and the whole completion that is stored and replayed."""

import json
from collections.abc import Iterable

from evo2.core.text import Json

DONE = b"data: [DONE]\n\n"
NAMES = {"role", "id", "type"}
"""Some servers repeat these in every chunk, so they are set, not appended to."""


def event(chunk: Json) -> bytes:
    return b"data: " + json.dumps(chunk).encode() + b"\n\n"


def assemble(chunks: Iterable[Json]) -> Json:
    whole: Json = {}
    choices: dict[int, Json] = {}
    calls: dict[int, dict[int, Json]] = {}
    for chunk in chunks:
        whole.update({key: value for key, value in chunk.items() if value is not None})
        for part in chunk.get("choices") or []:
            index = part.get("index", 0)
            choice = choices.setdefault(index, {"index": index, "message": {"role": "assistant", "content": None}})
            delta = dict(part.get("delta") or {})
            for position, call in enumerate(delta.pop("tool_calls", None) or []):
                call = dict(call)
                _merge(calls.setdefault(index, {}).setdefault(call.pop("index", position), {}), call)
            _merge(choice["message"], delta)
            _merge(choice, {"logprobs": part.get("logprobs")})
            choice["finish_reason"] = part.get("finish_reason") or choice.get("finish_reason")
    for index, numbered in calls.items():
        choices[index]["message"]["tool_calls"] = [numbered[number] for number in sorted(numbered)]
    return {**whole, "object": "chat.completion", "choices": [choices[index] for index in sorted(choices)]}


def disassemble(completion: Json) -> list[Json]:
    """Chunks for all but the usage."""
    chunks = []
    for index, choice in enumerate(completion["choices"]):
        delta = dict(choice["message"])
        if delta.get("tool_calls"):
            delta["tool_calls"] = [{"index": number, **call} for number, call in enumerate(delta["tool_calls"])]
        chunks += [
            _chunk(completion, [{"index": index, "delta": delta, "logprobs": choice.get("logprobs")}]),
            _chunk(completion, [{"index": index, "delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}]),
        ]
    return chunks


def usage_chunk(completion: Json) -> Json:
    return {**_chunk(completion, []), "usage": completion.get("usage")}


def _chunk(completion: Json, choices: list[Json]) -> Json:
    head = {key: completion.get(key) for key in ("id", "created", "model")}
    return {**head, "object": "chat.completion.chunk", "choices": [{"finish_reason": None, **c} for c in choices]}


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        if isinstance(value, dict):
            _merge(whole.setdefault(key, {}), value)
        elif isinstance(value, str | list) and key not in NAMES and type(whole.get(key)) is type(value):
            whole[key] = whole[key] + value
        elif value is not None and (value or key not in whole or whole[key] is None):
            whole[key] = value
