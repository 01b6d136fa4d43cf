"""Reading a trace for people: as much of it as is there, up to a size."""

import contextlib
import json
import zlib
from pathlib import Path

from evo2.core.records import Call, Trace

MAX_TRACE_BYTES = 512 << 20
CHUNK = 1 << 14
OPENING = '{"calls": ['


def read_part(path: Path, root: Path, limit: int) -> tuple[Trace, str]:
    """The trace, and a note on what it lacks. Nothing outside `root` is read, and `limit` bytes at most unpacked."""
    if not path.resolve().is_relative_to(root.resolve()):
        return Trace(), "The trace lies outside the run folder, so it is not read."
    if not path.is_file():
        return Trace(), "The trace's file is missing."
    data = _unpack(path, limit)
    with contextlib.suppress(ValueError, RecursionError):
        return Trace.model_validate(json.loads(data)), ""
    calls = _whole_calls(data.decode(errors="replace"))
    why = f"is over {limit >> 20} MB" if len(data) >= limit else "is damaged or half written"
    return Trace(calls=calls), f"The trace {why}; only its first {len(calls)} model calls are read."


def _unpack(path: Path, limit: int) -> bytearray:
    data, unzip = bytearray(), zlib.decompressobj(zlib.MAX_WBITS | 16)
    with contextlib.suppress(OSError, zlib.error), path.open("rb") as file:
        while len(data) < limit and not unzip.eof and (chunk := file.read(CHUNK)):
            data += unzip.decompress(chunk, limit - len(data))
    return data


def _whole_calls(text: str) -> list[Call]:
    calls, decoder, at = [], json.JSONDecoder(), len(OPENING)
    with contextlib.suppress(ValueError, RecursionError):
        while text.startswith(OPENING):
            call, at = decoder.raw_decode(text, at)
            calls.append(Call.model_validate(call))
            at += len(", ")
    return calls
