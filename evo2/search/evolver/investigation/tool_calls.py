"""The evolver's two tools, and reading its calls to them from native tool calls or from tags in its text."""

import json
from dataclasses import dataclass

from evo2.core.files import Files
from evo2.core.json_extraction import last_object
from evo2.core.records import EvolverCall
from evo2.core.text import Json, valid_utf8
from evo2.search.edits.parse import parse_edits

ARGUMENTS = {"bash": "command", "try": "tasks"}
DESCRIPTIONS = {
    "bash": "Run a shell command in the folder that holds harness/ and evidence/.",
    "try": "Run harness/, as it is now, on search tasks. Give their ids, separated by commas.",
}
TOOLS: list[Json] = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": DESCRIPTIONS[name],
            "parameters": {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]},
        },
    }
    for name, argument in ARGUMENTS.items()
]


@dataclass(frozen=True)
class ToolCall:
    tool: str
    argument: str
    error: str = ""
    """Why it cannot be run."""


def read_calls(reply: EvolverCall, files: Files) -> list[ToolCall]:
    """Return the reply's calls; none if it was cut off, as they may be drafts. `files` are the harness's."""
    if reply.truncated:
        return []
    if native := reply.tool_message.get("tool_calls"):
        return [_native(call) for call in native]
    # A directive may quote such tags, since many agents use them too.
    decision = last_object(reply.text, ["action"]) if reply.step == "reflect" else {}
    directive = str(decision.get("directive"))
    return [
        ToolCall(each.tag, each.text.strip(), "" if each.closed else f"</{each.tag}> is missing")
        for each in parse_edits(reply.text, files).commands
        if reply.text.count(f"<{each.tag}>") > directive.count(f"<{each.tag}>")
    ]


def _native(call: Json) -> ToolCall:
    function = call["function"] if isinstance(call.get("function"), dict) else {}
    tool, given = str(function.get("name")), function.get("arguments")
    if tool not in ARGUMENTS:
        return ToolCall(tool, "", f"the tools are {' and '.join(ARGUMENTS)}")
    try:
        value = (json.loads(given) if isinstance(given, str) else given or {})[ARGUMENTS[tool]]
    except (ValueError, KeyError, TypeError, RecursionError):
        return ToolCall(tool, "", f"its arguments must be a JSON object with `{ARGUMENTS[tool]}`")
    return ToolCall(tool, valid_utf8(", ".join(map(str, value)) if isinstance(value, list) else str(value)))
