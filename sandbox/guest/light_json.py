"""JSON from the host and back, straight through the standard library's C code.

Importing `json` brings `re` and `enum`, which doubles the time that an interpreter takes to start.
"""

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Settings:
    strict = True
    object_hook = object_pairs_hook = None
    parse_int, parse_float, parse_constant = int, float, float


_native: "Any" = _json
_scan = _native.make_scanner(_Settings)
_encode = _native.make_encoder(None, None, _json.encode_basestring_ascii, None, ": ", ", ", False, False, True)


def loads(data: bytes) -> "Any":
    """Only for what `json.dumps` wrote: it neither skips space nor explains a fault."""
    return _scan(data.decode(), 0)[0]


def dumps(value: object) -> bytes:
    return "".join(_encode(value, 0)).encode()
