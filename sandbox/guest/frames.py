"""The channel to the host. A frame is two 4-byte lengths, a JSON header and raw bytes."""

from __future__ import annotations

import json
import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_send_lock = threading.Lock()


def send(header: dict[str, Any], body: bytes = b"") -> None:
    encoded = json.dumps(header).encode()
    with _send_lock:
        sys.stdout.buffer.write(len(encoded).to_bytes(4, "big") + len(body).to_bytes(4, "big") + encoded + body)
        sys.stdout.buffer.flush()


def receive() -> tuple[dict[str, Any], bytes] | None:
    """Return the next frame's header and body, or None once the host is gone."""
    lengths = sys.stdin.buffer.read(8)
    if len(lengths) < 8:
        return None
    encoded = sys.stdin.buffer.read(int.from_bytes(lengths[:4], "big"))
    return json.loads(encoded), sys.stdin.buffer.read(int.from_bytes(lengths[4:], "big"))
