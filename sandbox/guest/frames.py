"""The channel to the host. A frame is two 4-byte lengths, a JSON header and raw bytes."""

from __future__ import annotations

import _thread
import sys

from guest import light_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_sending = _thread.allocate_lock()


def send(header: dict[str, Any], body: bytes = b"") -> None:
    head = light_json.dumps(header)
    with _sending:
        sys.stdout.buffer.write(len(head).to_bytes(4, "big") + len(body).to_bytes(4, "big") + head + body)
        sys.stdout.buffer.flush()


def receive() -> tuple[dict[str, Any], bytes] | None:
    """None once the host is gone."""
    lengths = sys.stdin.buffer.read(8)
    if len(lengths) < 8:
        return None
    head = sys.stdin.buffer.read(int.from_bytes(lengths[:4], "big"))
    return light_json.loads(head), sys.stdin.buffer.read(int.from_bytes(lengths[4:], "big"))
