"""The input items of a Responses request as chat messages."""

import json
from collections.abc import Callable
from typing import Any

from evo2.core.errors import RequestRejected
from evo2.core.text import Json, single_line
from evo2.gateway.protocols import reasoning_state
from evo2.gateway.protocols.plain_chat import text_part
from evo2.gateway.request_fields import NO_LINKS
from evo2.models.protocols.base import OutsideSandbox, as_parts, pick
from evo2.models.protocols.response_items import read_call, reasoning_text

ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}
TEXT_PARTS = ("text", "input_text", "output_text")
Unknown = Callable[[str, Json], Json]


def recall(body: Json, history: dict[str, list[Json]]) -> tuple[list[Json], int]:
    """A request's whole input, with the items that it names by id filled in, and the size of those."""
    given = body.get("input") or []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else list(given)
    if previous := body.get("previous_response_id"):
        items.insert(0, {"type": "item_reference", "id": previous})
    names = [item["id"] for item in items if _is_reference(item)]
    for name in names:
        if name not in history:
            message = f"this trial has stored no response or item with the id '{single_line(name, 80)}'"
            raise RequestRejected(message, code="previous_response_not_found")
    whole = [each for item in items for each in (history[item["id"]] if _is_reference(item) else [item])]
    if len(set(map(id, whole))) < len(whole):
        raise RequestRejected("the input names an earlier item twice")
    return whole, sum(len(json.dumps(history[name])) for name in names)


def _is_reference(item: Json) -> bool:
    return (item.get("type") or ("message" if "role" in item else "item_reference")) == "item_reference"


def read_items(items: list[Json], unknown: Unknown, with_reasoning: bool) -> list[Json]:
    """Translate items. The reasoning, text and calls of one reply are separate items, and become one message."""
    messages, states = list[Json](), list[tuple[int, str]]()

    def assistant() -> Json:
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": []})
        return messages[-1]

    for item in items:
        kind = item.get("type") or "message"
        if kind == "message" and item["role"] not in ROLES:
            raise RequestRejected("a message's `role` must be user, assistant, system or developer")
        if kind == "message" and item["role"] == "assistant":
            assistant()["content"] += _read_parts(item["content"], unknown)
        elif kind == "message":
            messages.append({"role": ROLES[item["role"]], "content": _read_parts(item["content"], unknown)})
        elif kind == "agent_message":
            # Codex's agents write to each other. Only OpenAI's server encrypts that text, so else it is plain.
            parts = [text_part(text) if (text := part.get("encrypted_content")) else part for part in item["content"]]
            messages.append({"role": "user", "content": _read_parts(parts, unknown)})
        elif kind == "reasoning":
            message = assistant()
            states.append((len(messages) - 1, item.get("encrypted_content") or ""))
            if with_reasoning and (text := reasoning_text(item)):
                message["reasoning_content"] = message.get("reasoning_content", "") + text
        elif call := read_call(item):
            assistant().setdefault("tool_calls", []).append(call)
        elif (output := _read_output(item, unknown)) is not None:
            messages.append({"role": "tool", "tool_call_id": item.get("call_id") or item["id"], "content": output})
        elif kind != "additional_tools":
            messages.append({"role": "user", "content": [unknown("an input item", item)]})
    for at, state in states:
        messages[at] = reasoning_state.restore(messages[at], [state])
    return messages


def _read_output(item: Json, unknown: Unknown) -> list[Json] | None:
    """The result of a tool that the agent ran, or None if the item is something else."""
    match item["type"]:
        case "function_call_output" | "custom_tool_call_output" | "local_shell_call_output":
            return _read_parts(item["output"], unknown)
        case "computer_call_output":
            return _read_parts([item["output"]], unknown)
        case "apply_patch_call_output":
            return [text_part(text) for text in (item["status"], item.get("output")) if text]
        case "shell_call_output":
            return [text_part(text) for each in item["output"] for text in _shell_result(each) if text]
        case "tool_search_output" if item.get("execution") != "server":
            names = ", ".join(tool.get("name") or tool["type"] for tool in item["tools"])
            return [text_part(f"These tools are now available: {names or 'none'}")]
    return None


def _shell_result(result: Json) -> list[str]:
    outcome = result["outcome"]
    ending = f"exit code {outcome['exit_code']}" if outcome["type"] == "exit" else outcome["type"]
    return [result["stdout"], result["stderr"], f"[{ending}]"]


def _read_parts(content: Any, unknown: Unknown) -> list[Json]:
    return [_read_part(part, unknown) for part in as_parts(content)]


def _read_part(part: Json, unknown: Unknown) -> Json:
    links = [value for name, value in part.items() if value and name.endswith("_url")]
    if part.get("file_id") or not all(link.startswith("data:") for link in links):
        raise OutsideSandbox(NO_LINKS)
    if part["type"] in (*TEXT_PARTS, "refusal"):
        return text_part(part["text" if part["type"] in TEXT_PARTS else "refusal"])
    if part["type"] in ("input_image", "computer_screenshot"):
        detail = pick(part, "detail") if part.get("detail") in ("low", "high") else {}
        return {"type": "image_url", "image_url": {"url": part["image_url"], **detail}}
    if part["type"] == "input_file":
        return {"type": "file", "file": pick(part, "filename") | {"file_data": part["file_data"]}}
    return unknown("content", part)
