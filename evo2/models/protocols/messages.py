"""Calling a server in Anthropic's Messages protocol, with prompt caching."""

import json
import re

from evo2.core.text import Json, digest
from evo2.models import streams
from evo2.models.base import completion
from evo2.models.completions import token_count
from evo2.models.protocols.base import (
    IGNORED,
    TranslatedProtocol,
    Unsupported,
    as_parts,
    check_translatable,
    function_call,
    parse_arguments,
    pick,
    present,
)

DEFAULT_MAX_TOKENS = 16_384
"""The protocol requires a limit."""
MIN_THINKING_BUDGET = 1024
THINKING_BUDGETS = {"low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_576, "max": 32_768}
THINKING_BLOCKS = ("thinking", "redacted_thinking")
FINISH_REASONS = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
TRANSLATED = {"messages", "tools", "tool_choice", "parallel_tool_calls", "stop", "reasoning_effort", "response_format"}
OPENAI_ONLY = {
    *("max_completion_tokens", "verbosity", "reasoning", "structured_outputs", "store", "user", "metadata"),
    *("safety_identifier", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}
"""Anthropic refuses these, though its endpoint for chat completions takes them."""
JSON_ONLY = "Reply with one JSON object and nothing else."


class MessagesProtocol(TranslatedProtocol):
    """Anthropic's `/v1/messages`. A chat message carries signed thinking in its field `thinking_blocks`."""

    route = "messages"

    def __init__(self) -> None:
        self._needs_budget: set[str] = set()
        """The efforts that the model refused. Each is asked for as a thinking budget."""

    def write_request(self, chat: Json) -> Json:
        check_translatable(chat, "Messages")
        system, messages = _write_messages(chat["messages"])
        if (wanted := chat.get("response_format") or {}).get("type", "text") != "text" and not _strict_schema(chat):
            schema = (wanted.get("json_schema") or {}).get("schema")
            rule = f" It must fit this schema: {json.dumps(schema)}" if schema else ""
            system.append({"type": "text", "text": JSON_ONLY + rule})
        tools = [_write_tool(tool) for tool in chat.get("tools") or []]
        if "cache_control" not in chat:
            _mark_for_cache(tools, system, messages)
        choice = _write_tool_choice(chat) if tools else None
        body = {name: value for name, value in self.write_settings(chat).items() if name != "system"}
        if choice and choice["type"] in ("any", "tool") and "thinking" not in chat:
            body.pop("thinking", None)  # the server refuses the two together
        return body | present(system=system or None, messages=messages, tools=tools or None, tool_choice=choice)

    def write_settings(self, chat: Json) -> Json:
        body = {name: value for name, value in chat.items() if name not in {*TRANSLATED, *IGNORED, *OPENAI_ONLY}}
        body |= present(max_tokens=chat.get("max_tokens") or chat.get("max_completion_tokens"))
        output = dict(body.pop("output_config", None) or {})
        if stop := chat.get("stop"):
            body["stop_sequences"] = [each for each in ([stop] if isinstance(stop, str) else stop) if each.strip()]
        if body.get("temperature"):
            body["temperature"] = min(body["temperature"], 1)
        if schema := _strict_schema(chat):
            output["format"] = {"type": "json_schema", "schema": schema}
        if (effort := chat.get("reasoning_effort")) in THINKING_BUDGETS and "thinking" not in chat:
            body.pop("temperature", None)  # thinking allows only the default
            if effort in self._needs_budget:
                body["thinking"] = {"type": "enabled", "budget_tokens": THINKING_BUDGETS[effort]}
            else:
                body["thinking"], output["effort"] = {"type": "adaptive"}, effort
        return body | present(output_config=output or None)

    def finish_request(self, body: Json, stream: bool) -> Json:
        budget = token_count(body.get("thinking"), "budget_tokens") or 0
        body = body | {"max_tokens": (limit := body.get("max_tokens") or DEFAULT_MAX_TOKENS + budget)}
        if budget >= limit:  # our limit on the reply may be lower than the one that the budget was chosen for
            thinking = body.pop("thinking")
            if limit > MIN_THINKING_BUDGET:
                body["thinking"] = thinking | {"budget_tokens": max(limit // 2, MIN_THINKING_BUDGET)}
        return super().finish_request(body, stream)

    def adapt(self, sent: Json, refusal: str) -> bool:
        is_refused = sent.get("thinking") == {"type": "adaptive"} and bool(re.search("adaptive|effort", refusal))
        if is_refused and isinstance(output := sent.get("output_config"), dict):
            self._needs_budget.add(str(output.get("effort")))
        return is_refused

    def _to_completion(self, reply: Json, chat: Json) -> Json:
        blocks = reply["content"]
        thinking = [block for block in blocks if block["type"] in THINKING_BLOCKS]
        calls = [function_call(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"]
        message = {"content": "".join(block["text"] for block in blocks if block["type"] == "text") or None}
        message |= present(
            reasoning_content="".join(block.get("thinking", "") for block in thinking) or None,
            thinking_blocks=thinking or None,
            tool_calls=calls or None,
        )
        answer = message, FINISH_REASONS.get(reply["stop_reason"], "stop")
        whole = completion(reply.get("model", ""), [answer], 0, 0)
        return whole | pick(reply, "id") | {"usage": _read_usage(reply.get("usage") or {})}

    def _read_event(self, event: Json, reply: Json) -> tuple[Json, bool]:
        match event.get("type"):
            case "error":
                return pick(event, "error"), False
            case "message_start":
                reply |= event["message"] | {"content": []}
                usage = pick(_read_usage(reply.get("usage") or {}), "prompt_tokens", "prompt_tokens_details")
                return {"delta": {"role": "assistant"}, "usage": usage}, False
            case "content_block_start":
                reply["content"].append(block := dict(event["content_block"]))
                if block["type"] in THINKING_BLOCKS:
                    return {"delta": {"reasoning_content": ""}, streams.WRITING: True}, False
            case "content_block_delta":
                return _add_delta(reply["content"][event["index"]], event["delta"]), False
            case "content_block_stop":
                if arguments := (block := reply["content"][event["index"]]).pop("partial_json", ""):
                    block["input"] = parse_arguments(arguments)
            case "message_delta":
                usage = (reply.get("usage") or {}) | present(**event.get("usage") or {})
                more = {name: event[name] for name in event.keys() - {"type", "delta"}}
                reply |= event["delta"] | more | {"usage": usage}
        return {}, event.get("type") == "message_stop"


def _strict_schema(chat: Json) -> Json | None:
    """The reply's schema, if it is to be enforced. The server can enforce only the kind that `strict` asks for."""
    wanted = (chat.get("response_format") or {}).get("json_schema") or {}
    return wanted["schema"] if wanted.get("strict") else None


def _add_delta(block: Json, delta: Json) -> Json:
    """Add a delta to its block, and return the fields of a chat chunk."""
    for name, value in delta.items():
        if name == "citation":
            block["citations"] = [*(block.get("citations") or []), value]
        elif name != "type":
            block[name] = (block.get(name) or "") + value if isinstance(value, str) else value
    if "partial_json" in delta:
        return {streams.WRITING: True}
    return {"delta": present(content=delta.get("text"), reasoning_content=delta.get("thinking"))}


def _read_usage(usage: Json) -> Json:
    """Anthropic counts cached tokens beside the input, and chat within it. Compaction is counted only by iteration."""
    parts = usage.get("iterations") or [usage]
    fresh, read, written, output = (
        sum(token_count(part, name) or 0 for part in parts)
        for name in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
    )
    for_an_hour = sum(token_count(part.get("cache_creation"), "ephemeral_1h_input_tokens") or 0 for part in parts)
    details = present(cached_tokens=read, cache_write_tokens=written, cache_write_1h_tokens=for_an_hour or None)
    prompt = fresh + read + written
    counts = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    return counts | {"prompt_tokens_details": details} if usage else {}


def _write_messages(chat_messages: list[Json]) -> tuple[list[Json], list[Json]]:
    """The system blocks, and the turns. A later system message stays in its place, which keeps the cached prefix."""
    system, turns = list[Json](), list[Json]()
    for message in chat_messages:
        role = message["role"]
        blocks = [_write_part(part) for part in as_parts(message.get("content")) if part.get("text", "x").strip()]
        if role == "tool":
            markers = [block.pop("cache_control") for block in blocks if "cache_control" in block]
            result = {"type": "tool_result", "tool_use_id": _call_id(message["tool_call_id"]), "content": blocks}
            blocks = [result | present(cache_control=markers[-1] if markers else None)]
        elif role == "assistant":
            thinking = [block for block in message.get("thinking_blocks") or [] if block["type"] in THINKING_BLOCKS]
            blocks += map(_write_call, message.get("tool_calls") or [])
            blocks = thinking + blocks if blocks else []  # the server refuses thinking that led to nothing
        if blocks and message.get("cache_control"):
            blocks[-1] = blocks[-1] | pick(message, "cache_control")
        speaker = "assistant" if role == "assistant" else "user"
        if role in ("system", "developer") and not turns:
            system += blocks
        elif turns and turns[-1]["role"] == speaker:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": speaker, "content": blocks})
    return (system, turns) if turns else ([], [{"role": "user", "content": system}])


def _write_part(part: Json) -> Json:
    if part["type"] in ("text", "refusal"):
        block = {"type": "text", "text": part[part["type"]]}
    elif part["type"] == "image_url":
        link = part["image_url"]
        block = {"type": "image", "source": _source(link["url"] if isinstance(link, dict) else link)}
    elif part["type"] == "file" and part["file"].get("file_data"):
        block = {"type": "document", "source": _source(part["file"]["file_data"])}
    else:
        raise Unsupported(f"the Messages protocol has no content of the type `{part['type']!s:.60}`")
    return block | pick(part, "cache_control")


def _source(data_url: str) -> Json:
    head, data = data_url.split(",", 1)
    return {"type": "base64", "media_type": head.removeprefix("data:").partition(";")[0], "data": data}


def _call_id(given: str) -> str:
    return given if re.fullmatch(r"[\w-]+", given, re.ASCII) else f"call_{digest(given)[:24]}"


def _write_call(call: Json) -> Json:
    arguments = parse_arguments(call["function"].get("arguments"))
    return {"type": "tool_use", "id": _call_id(call["id"]), "name": call["function"]["name"], "input": arguments}


def _write_tool(tool: Json) -> Json:
    if tool.get("type") == "custom":
        raise Unsupported("the Messages protocol has no `custom` tools, which take free text; offer a function")
    function = tool["function"]
    schema = {"type": "object", **(function.get("parameters") or {})}
    return pick(function, "name", "description") | {"input_schema": schema} | pick(tool, "cache_control")


def _write_tool_choice(chat: Json) -> Json | None:
    given, is_serial = chat.get("tool_choice") or "auto", chat.get("parallel_tool_calls") is False
    choice: Json = {"type": "any" if given == "required" else given}
    if isinstance(given, dict) and "function" not in given:
        raise Unsupported(f"the Messages protocol has no `tool_choice` of the type `{given['type']!s:.60}`")
    if isinstance(given, dict):
        choice = {"type": "tool", "name": given["function"]["name"]}
    if is_serial and given != "none":
        choice["disable_parallel_tool_use"] = True
    return None if choice == {"type": "auto"} else choice


def _mark_for_cache(tools: list[Json], system: list[Json], turns: list[Json]) -> None:
    """Mark the ends of what will be sent again, unless the sender has set markers of its own.

    A cache write costs more than plain input, so a lone prompt with no tools, such as a judge's, gets no marker.
    """
    blocks = [*tools, *system, *(block for turn in turns for block in turn["content"])]
    if any("cache_control" in block for block in blocks):
        return
    asked = [turn["content"] for turn in turns if turn["role"] == "user"]
    # The turn before is marked too, since the server looks back only 20 blocks for a cached prefix.
    for prefix in filter(None, [system or tools, *(asked[-2:] if tools or len(turns) > 1 else [])]):
        prefix[-1]["cache_control"] = {"type": "ephemeral"}
