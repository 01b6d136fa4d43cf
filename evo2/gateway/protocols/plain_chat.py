"""The plainest form of a chat request, which translation aims for since strict chat templates take no other."""

from evo2.core.text import Json


def text_part(text: str) -> Json:
    """A part of a chat message's content."""
    return {"type": "text", "text": text}


def function_tool(name: str, description: str | None, parameters: Json | None) -> Json:
    """A tool of a chat request."""
    schema = parameters or {"type": "object", "properties": {}}
    return {"type": "function", "function": {"name": name, "description": description or "", "parameters": schema}}


def flatten(messages: list[Json]) -> list[Json]:
    """Rewrite messages whose contents are lists of parts.

    There is one system message, at the start. Text from the user joins the user's message or the tool's result before
    it. Images come only from the user, after all the results of a turn. Content with no image is a string.
    """
    merged, media = list[Json](), list[Json]()
    for message in messages:
        last = merged[-1]["role"] if merged else "system"
        role = "user" if message["role"] == "system" != last else message["role"]
        parts = list(message["content"])
        if role == "assistant" and media:
            merged.append({"role": "user", "content": media})
            media = []
        if role == "tool" or (role, last) == ("user", "tool"):
            media += [part for part in parts if part["type"] != "text"]
            parts = [part if part["type"] == "text" else text_part("(attached below)") for part in parts]
        if merged and (role, last) in (("system", "system"), ("user", "user"), ("user", "tool")):
            merged[-1]["content"] += parts
        elif parts or role != "system":
            merged.append(message | {"role": role, "content": parts})
    merged += [{"role": "user", "content": media}] if media else []
    return [message | {"content": _joined(message["content"])} for message in merged]


def _joined(parts: list[Json]) -> str | list[Json]:
    if any(part["type"] != "text" for part in parts):
        return parts
    return "\n\n".join(part["text"] for part in parts if part["text"] != "")
