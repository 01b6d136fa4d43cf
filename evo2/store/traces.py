"""A trace's file: gzipped JSON, in which a request holds only what an earlier one does not.

A call with `"shares": [CALL, COUNT, KEYS]` has messages that follow the first COUNT of that earlier call's, and it has
that call's values for the KEYS, such as `tools`.

What is left of a request may still repeat earlier ones, as with a sliding window or one growing message. The call then
has `pieces` in place of `request`. Joined, they are its JSON text. A piece is new text, or `[CALL, START, END]`:
a slice of the JSON text of what is left of that call's request.
"""

import contextlib
import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from evo2.core.records import ModelCall, Trace
from evo2.core.text import Json
from evo2.store.delta_encoding import DeltaEncoder, decode, decoded_length

MAX_TRACE_BYTES = 512 << 20
CHUNK = 1 << 14
OPENING = '{"calls": ['
LOOK_BACK = 8
"""An agent may hold several conversations in turn."""
MIN_SAVING = 2000
"""Bytes. For less, a request stays readable as it is."""
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def pack(trace: Trace) -> bytes:
    fields = trace.model_dump()
    requests = [call["request"] for call in fields["calls"]]
    for number, (call, request) in enumerate(zip(fields["calls"], requests, strict=True)):
        recent = range(max(0, number - LOOK_BACK), number)
        count, earlier = max(((_common_prefix(requests[each], request), each) for each in recent), default=(0, 0))
        if count:
            keys = [key for key in ("tools", "functions") if request.get(key, 0) == requests[earlier].get(key, 1)]
            own = {key: None if key in keys else value for key, value in request.items()}
            call |= {"request": own | {"messages": request["messages"][count:]}, "shares": [earlier, count, keys]}
    encoder = DeltaEncoder(LOOK_BACK)
    for call in fields["calls"] if len(requests) > 1 else ():
        pieces = encoder.encode(text := json.dumps(call["request"]))
        if len(text) - len(json.dumps(pieces)) > MIN_SAVING:
            del call["request"]
            call["pieces"] = pieces
    return gzip.compress(json.dumps(fields).encode(), 3)


def read_part(path: Path, root: Path, limit: int) -> tuple[Trace, str]:
    """Like `read`, for a run folder that may come from anyone: nothing outside `root` is read."""
    if not path.resolve().is_relative_to(root.resolve()):
        return Trace(), "The trace lies outside the run folder, so it is not read."
    return read(path, limit)


def read(path: Path, limit: int = MAX_TRACE_BYTES) -> tuple[Trace, str]:
    """Return as much of a trace as can be read within `limit` unpacked bytes, and a note on what it lacks."""
    if not path.is_file():
        return Trace(), "The trace's file is missing."
    data = _unzip(path, limit)
    is_over = len(data) >= limit
    with contextlib.suppress(*MALFORMED):
        fields = json.loads(data)
        calls = list(_expand_calls(fields["calls"], limit - len(data)))
        if not (is_over := len(calls) < len(fields["calls"])):
            return Trace.model_validate({**fields, "calls": calls}), ""
    calls = []
    with contextlib.suppress(*MALFORMED):
        for call in _expand_calls(_complete_calls(data.decode(errors="replace")), limit):
            calls.append(call)
    why = f"is over {limit >> 20} MB" if is_over else "is damaged or half written"
    return Trace(calls=calls), f"The trace {why}; only its first {len(calls)} model calls are read."


def _common_prefix(old: Json, new: Json) -> int:
    """How many messages both begin with."""
    pairs = list(zip(old.get("messages", []), new.get("messages", []), strict=False))
    return next((place for place, (left, right) in enumerate(pairs) if left != right), len(pairs))


def _expand_calls(stored: Iterable[Json], room: int) -> Iterator[ModelCall]:
    """Yield the calls with whole requests. Stop at `room` bytes, since a small file could expand without limit."""
    requests: list[Json] = []
    texts: list[str] = []
    sizes: dict[int, int] = {}

    def size(part: object) -> int:
        return sizes.get(id(part)) or sizes.setdefault(id(part), len(json.dumps(part)))

    for call in stored:
        if "pieces" in call:
            if (room := room - decoded_length(call["pieces"])) < 0:
                return
            texts.append(decode(call["pieces"], texts))
            request = json.loads(texts[-1])
        else:
            texts.append(json.dumps(request := call["request"]))
        if "shares" in call:
            earlier, count, keys = call["shares"]
            messages, values = requests[earlier]["messages"][:count], {key: requests[earlier][key] for key in keys}
            if (room := room - sum(map(size, [*messages, *values.values()]))) < 0:
                return
            request = request | values | {"messages": messages + request["messages"]}
        requests.append(request)
        fields = {key: call[key] for key in call if key not in ("shares", "pieces")}
        yield ModelCall.model_validate(fields | {"request": request})


def _unzip(path: Path, limit: int) -> bytearray:
    data, unzip = bytearray(), zlib.decompressobj(zlib.MAX_WBITS | 16)
    with contextlib.suppress(OSError, zlib.error), path.open("rb") as file:
        while len(data) < limit and not unzip.eof and (chunk := file.read(CHUNK)):
            data += unzip.decompress(chunk, limit - len(data))
    return data


def _complete_calls(text: str) -> Iterator[Json]:
    decoder, at = json.JSONDecoder(), len(OPENING)
    while text.startswith(OPENING):
        call, at = decoder.raw_decode(text, at)
        yield call
        at += len(", ")
