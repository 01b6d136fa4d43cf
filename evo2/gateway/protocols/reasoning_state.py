"""Carrying a server's reasoning through an agent that speaks another protocol.

Servers want their reasoning back in the next request, each in fields of its own, and often signed. An agent returns a
thinking block's signature, or a reasoning item's encrypted content, unread. So those fields travel in there.
"""

import base64
import json

from evo2.core.text import Json
from evo2.models.base import content_text
from evo2.models.protocols.base import pick

PREFIX = "evo2."
MESSAGE_FIELDS = (
    *("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks", "reasoning_items"),
    *("extra_content", "provider_specific_fields"),
)
CALL_FIELDS = ("extra_content", "provider_specific_fields")
"""Gemini signs each tool call."""


def shown_text(message: Json) -> str:
    """The reasoning of a message, or of a delta, that a person can read."""
    return content_text(message.get("reasoning_content") or message.get("reasoning"))


def has_state(message: Json) -> bool:
    """Whether a message has reasoning to return. DeepSeek wants even an empty one back."""
    return bool(pick(message, *MESSAGE_FIELDS))


def pack(message: Json, calls: list[Json]) -> str:
    """The reasoning of a reply as opaque text, which is empty if it has none."""
    signed = {call["id"]: fields for call in calls if (fields := pick(call, *CALL_FIELDS))}
    if not has_state(message) and not signed:
        return ""
    return PREFIX + base64.b64encode(json.dumps([pick(message, *MESSAGE_FIELDS), signed]).encode()).decode()


def restore(message: Json, packed: list[str]) -> Json:
    """Put back into an assistant's message what `pack` took from it. Another server's signatures are of no use."""
    for each in packed:
        if each.startswith(PREFIX):
            fields, signed = json.loads(base64.b64decode(each.removeprefix(PREFIX)))
            message = message | pick(fields, *MESSAGE_FIELDS)
            if calls := message.get("tool_calls"):
                message["tool_calls"] = [call | pick(signed.get(call["id"], {}), *CALL_FIELDS) for call in calls]
    return message
