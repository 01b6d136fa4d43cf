"""The tool calls of the Responses protocol, each kind as the call of a function."""

from evo2.core.text import Json, digest
from evo2.models.protocols.base import function_call

MAX_NAME = 64
BUILT_IN_CALLS = {
    "local_shell_call": ("action",),
    "shell_call": ("action",),
    "apply_patch_call": ("operation",),
    "tool_search_call": ("arguments",),
    "computer_call": ("actions", "action"),
}
"""For each tool that the protocol defines and the agent runs, the fields of a call that may hold its arguments."""


def flat_name(namespace: str | None, name: str) -> str:
    """The name of a tool in a protocol that has no namespaces."""
    whole = f"{namespace.rstrip('_')}__{name}" if namespace and namespace != "functions" else name
    return whole if len(whole) <= MAX_NAME or not namespace else f"{whole[: MAX_NAME - 9]}_{digest(whole)[:8]}"


def read_call(item: Json) -> Json | None:
    """An item as a chat message's tool call, or None if it is not a call that the agent runs."""
    kind = item.get("type", "")
    if kind in ("function_call", "custom_tool_call"):
        arguments = item["arguments"] if kind == "function_call" else {"input": item["input"]}
        return function_call(item["call_id"], flat_name(item.get("namespace"), item["name"]), arguments)
    if kind not in BUILT_IN_CALLS or item.get("execution") == "server":
        return None
    arguments = next((item[name] for name in BUILT_IN_CALLS[kind] if item.get(name)), {})
    if kind == "computer_call":
        arguments = {"actions": arguments if isinstance(arguments, list) else [arguments]}
    return function_call(item.get("call_id") or item["id"], kind.removesuffix("_call"), arguments)


def reasoning_text(item: Json) -> str:
    """What a reasoning item shows: its text, or the paragraphs of its summary."""
    shown = "".join(part["text"] for part in item.get("content") or [])
    return shown or "\n\n".join(part["text"] for part in item.get("summary") or [])
