"""Converting between a stream of chunks and the whole completion that is stored and replayed."""

import itertools
import json
from collections.abc import Iterable, Iterator

from evo2.core.text import Json

DONE = b"data: [DONE]\n\n"
NAMES = {"role", "id", "type"}
"""Some servers repeat these in every chunk, so they are set, not appended to."""
EVENT, WRITING = "evo2_event", "evo2_writing"
"""Fields of a chunk that was translated: the server's own event, and a mark for output that a later chunk holds."""


def event(chunk: Json) -> bytes:
    return b"data: " + json.dumps(chunk).encode() + b"\n\n"


def without_event(chunk: Json) -> Json:
    """A chunk as a chat server would have sent it."""
    return {key: value for key, value in chunk.items() if key not in (EVENT, WRITING)}


def parse(parts: Iterable[bytes]) -> Iterator[Json]:
    """Yield a stream's chunks. Lines are split as bytes, as Python takes more characters for line ends in text."""
    rest = b""
    for data in itertools.chain(parts, [b"\n"]):
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (payload := line[5:].strip()) not in (b"", b"[DONE]"):
                chunk = json.loads(payload)
                if not isinstance(chunk, dict):
                    raise ValueError("a chunk is not a JSON object")
                yield chunk


def assemble(chunks: Iterable[Json]) -> Json:
    whole: Json = {}
    choices: dict[int, Json] = {}
    calls: dict[int, dict[int, list[Json]]] = {}
    for chunk in chunks:
        whole.update({key: value for key, value in without_event(chunk).items() if value not in (None, "")})
        for part in chunk.get("choices") or []:
            index = part.get("index") or 0
            choice = choices.setdefault(index, {"index": index, "message": {"role": "assistant", "content": None}})
            delta = dict(part.get("delta") or {})
            for position, call in enumerate(delta.pop("tool_calls", None) or []):
                call = dict(call)
                number = call.pop("index", None)
                _add_call(calls.setdefault(index, {}).setdefault(position if number is None else number, []), call)
            _merge(choice["message"], delta)
            _merge(choice, {"logprobs": part.get("logprobs")})
            choice["finish_reason"] = part.get("finish_reason") or choice.get("finish_reason")
    for index, numbered in calls.items():
        choices[index]["message"]["tool_calls"] = [call for number in sorted(numbered) for call in numbered[number]]
    return {**whole, "object": "chat.completion", "choices": [choices[index] for index in sorted(choices)]}


def disassemble(completion: Json) -> list[Json]:
    """Turn a completion into chunks, which hold everything but the usage."""
    chunks = []
    for index, choice in enumerate(completion["choices"]):
        delta = dict(choice["message"])
        if delta.get("tool_calls"):
            delta["tool_calls"] = [{**call, "index": number} for number, call in enumerate(delta["tool_calls"])]
        chunks += [
            chunk(completion, [{"index": index, "delta": delta, "logprobs": choice.get("logprobs")}]),
            chunk(completion, [{"index": index, "delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}]),
        ]
    return chunks


def usage_chunk(completion: Json) -> Json:
    return {**chunk(completion, []), "usage": completion.get("usage")}


def chunk(completion: Json, choices: list[Json]) -> Json:
    """A chunk of this completion's stream."""
    head = {key: completion.get(key) for key in ("id", "created", "model")}
    return {**head, "object": "chat.completion.chunk", "choices": [{"finish_reason": None, **c} for c in choices]}


def _add_call(calls: list[Json], delta: Json) -> None:
    """Add part of a tool call. A name with a new id starts the next call, as some servers do not number calls."""
    named = delta.get("id") and (delta.get("function") or {}).get("name")
    if not calls or (named and calls[-1].get("id", delta["id"]) != delta["id"]):
        calls.append({})
    _merge(calls[-1], delta)


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        if isinstance(value, dict):
            whole[key] = whole.get(key) or {}
            _merge(whole[key], value)
        elif isinstance(value, str | list) and key not in NAMES and type(whole.get(key)) is type(value):
            whole[key] = whole[key] + value
        elif value is not None and (value or key not in whole or whole[key] is None):
            whole[key] = value
