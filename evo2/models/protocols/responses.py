"""Calling a server in OpenAI's Responses protocol. Nothing is stored there, so each request holds the whole input."""

import re
from collections.abc import Iterator

from evo2.core.text import Json
from evo2.models import streams
from evo2.models.base import ModelRequest, completion, content_text
from evo2.models.protocols.base import (
    IGNORED,
    TranslatedProtocol,
    Unsupported,
    as_parts,
    check_translatable,
    pick,
    present,
)
from evo2.models.protocols.response_items import read_call, reasoning_text

MIN_OUTPUT_TOKENS = 16
ENCRYPTED_REASONING = "reasoning.encrypted_content"
ECHOED = ("instructions", "tools")
STATEFUL = {"previous_response_id", "conversation", "background", "background_options"}
TRANSLATED = {
    *("messages", "tools", "tool_choice", "stop", "max_tokens", "max_completion_tokens"),
    *("reasoning_effort", "response_format", "verbosity"),
}
TEXT_DELTAS = {
    "response.output_text.delta": "content",
    "response.reasoning_text.delta": "reasoning_content",
    "response.reasoning_summary_text.delta": "reasoning_content",
}


class ResponsesProtocol(TranslatedProtocol):
    """OpenAI's `/responses`. A chat message carries encrypted reasoning in its field `reasoning_items`."""

    route = "responses"

    def __init__(self) -> None:
        self._has_reasoning = True

    def write_request(self, chat: Json) -> Json:
        check_translatable(chat, "Responses")
        choice = chat.get("tool_choice")
        return self.write_settings(chat) | present(
            input=list(_write_input(chat["messages"])),
            tools=[_write_tool(tool) for tool in chat.get("tools") or []] or None,
            tool_choice=_unnest(choice) if isinstance(choice, dict) else choice,
        )

    def write_settings(self, chat: Json) -> Json:
        body = {name: value for name, value in chat.items() if name not in {*TRANSLATED, *IGNORED, *STATEFUL, "top_k"}}
        wanted = chat.get("response_format")
        text = (body.get("text") or {}) | present(format=wanted and _unnest(wanted), verbosity=chat.get("verbosity"))
        reasoning = (body.get("reasoning") or {}) | present(effort=chat.get("reasoning_effort"))
        limit = chat.get("max_tokens") or chat.get("max_completion_tokens")
        return body | present(text=text or None, reasoning=reasoning or None, max_output_tokens=limit)

    def finish_request(self, body: Json, stream: bool) -> Json:
        include = [name for name in body.get("include") or [] if name != ENCRYPTED_REASONING]
        body = body | {"store": False, "include": include + [ENCRYPTED_REASONING] * self._has_reasoning}
        if limit := body.get("max_output_tokens"):
            body["max_output_tokens"] = max(limit, MIN_OUTPUT_TOKENS)
        return super().finish_request(body, stream)

    def can_stream(self, request: ModelRequest) -> bool:
        """The protocol has no stop sequences, so the text is cut here, once it is whole."""
        return not request.body.get("stop")

    def adapt(self, sent: Json, refusal: str) -> bool:
        is_refused = bool(re.search(r"encrypted.content.{0,20}not supported", refusal, re.IGNORECASE))
        self._has_reasoning &= not is_refused
        return is_refused

    def read_reply(self, reply: Json, request: ModelRequest) -> Json:
        # A reply repeats these, and for a real agent they are most of what would be stored.
        return super().read_reply({name: reply[name] for name in reply if name not in ECHOED}, request)

    def _to_completion(self, reply: Json, chat: Json) -> Json:
        items = reply["output"]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        reasoning = [item for item in items if item["type"] == "reasoning"]
        text, calls = content_text(parts), list(filter(None, (_read_call(item, chat) for item in items)))
        cut_by = (reply.get("incomplete_details") or {}).get("reason")
        finish = "content_filter" if cut_by == "content_filter" else "length" if cut_by else "stop"
        stop = chat.get("stop") or []
        if ends := [text.index(each) for each in ([stop] if isinstance(stop, str) else stop) if each and each in text]:
            text, calls, finish = text[: min(ends)], [], "stop"
        if reply.get("status") in ("failed", "cancelled", "in_progress", "queued"):
            finish = "error"
        message = {"content": text or None} | present(
            refusal="".join(part.get("refusal") or "" for part in parts) or None,
            reasoning_content="".join(map(reasoning_text, reasoning)) or None,
            reasoning_items=reasoning or None,
            tool_calls=calls or None,
        )
        whole = completion(
            reply.get("model", ""), [(message, "tool_calls" if calls and finish == "stop" else finish)], 0, 0
        )
        return whole | pick(reply, "id", "error") | {"usage": _read_usage(reply.get("usage") or {})}

    def _read_event(self, event: Json, reply: Json) -> tuple[Json, bool]:
        kind = event.get("type", "")
        if kind in ("error", "response.failed") or event.get("error"):
            error = event.get("error") or event.get("response", {}).get("error")
            return {"error": error or pick(event, "type", "code", "message")}, False
        if kind == "response.created":
            reply |= event["response"] | {"output": []}
            return {"delta": {"role": "assistant"}}, False
        if kind == "response.output_item.done":
            reply.setdefault("output", []).append(event["item"])
        if kind in ("response.completed", "response.incomplete"):
            # The agent has seen the items of the earlier events, and the last may have encrypted them anew.
            reply |= event["response"] | {"output": reply.get("output") or event["response"]["output"]}
            return {}, True
        if kind == "response.output_item.added" and event["item"]["type"] == "reasoning":
            return {"delta": {"reasoning_content": ""}, streams.WRITING: True}, False
        if kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
            return {"delta": {"reasoning_content": "\n\n"}}, False
        if kind in TEXT_DELTAS:
            return {"delta": {TEXT_DELTAS[kind]: event["delta"]}}, False
        return {streams.WRITING: True} if kind.endswith(".delta") else {}, False


def _read_call(item: Json, chat: Json) -> Json | None:
    if item["type"] == "custom_tool_call" and any("custom" in tool for tool in chat.get("tools") or []):
        return {"id": item["call_id"], "type": "custom", "custom": pick(item, "name", "input")}
    return read_call(item)


def _read_usage(usage: Json) -> Json:
    return present(
        prompt_tokens=usage.get("input_tokens"),
        completion_tokens=usage.get("output_tokens"),
        total_tokens=usage.get("total_tokens"),
        prompt_tokens_details=usage.get("input_tokens_details"),
        completion_tokens_details=usage.get("output_tokens_details"),
    )


def _unnest(value: Json) -> Json:
    """Chat puts an object's fields under the name of its type, and this protocol puts them beside the type."""
    fields: Json = value.get(value["type"]) or {}
    if value["type"] == "allowed_tools":
        fields = fields | {"tools": list(map(_unnest, fields["tools"]))}
    return fields | pick(value, "type")


def _write_tool(tool: Json) -> Json:
    if tool.get("type") == "custom":
        wanted = tool["custom"].get("format")
        return _unnest(tool) | present(format=wanted and _unnest(wanted))
    # This protocol's default is strict, which makes every argument required.
    return {"strict": False, "parameters": None} | present(**tool["function"]) | {"type": "function"}


def _write_input(messages: list[Json]) -> Iterator[Json]:
    custom_calls = set()
    for message in messages:
        content = message.get("content")
        if message["role"] == "assistant":
            text = content_text(content) or message.get("refusal")
            # The server refuses reasoning that led to nothing, as in a reply that was cut off.
            items = (message.get("reasoning_items") or []) if text or message.get("tool_calls") else []
            kept = (item for item in items if item["type"] == "reasoning")
            yield from (pick(item, "type", "id", "summary", "content", "encrypted_content") for item in kept)
            if text:
                yield {"type": "message", "role": "assistant", "content": text}
            for call in message.get("tool_calls") or []:
                if call.get("type") == "custom":
                    custom_calls.add(call["id"])
                    yield {"type": "custom_tool_call", "call_id": call["id"], **pick(call["custom"], "name", "input")}
                else:
                    fields = {"arguments": "{}"} | pick(call["function"], "name", "arguments")
                    yield {"type": "function_call", "call_id": call["id"], **fields}
            continue
        content = content or "" if not isinstance(content, list) else list(map(_write_part, as_parts(content)))
        if message["role"] == "tool":
            kind = "custom_tool_call_output" if message["tool_call_id"] in custom_calls else "function_call_output"
            yield {"type": kind, "call_id": message["tool_call_id"], "output": content}
        else:
            yield {"type": "message", "role": message["role"], "content": content}


def _write_part(part: Json) -> Json:
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    if part["type"] == "image_url":
        link = part["image_url"] if isinstance(part["image_url"], dict) else {"url": part["image_url"]}
        return {"type": "input_image", "image_url": link["url"], "detail": link.get("detail") or "auto"}
    if part["type"] == "file":
        return {"type": "input_file", **pick(part["file"], "file_data", "filename")}
    raise Unsupported(f"the Responses protocol has no content of the type `{part['type']!s:.60}`")
