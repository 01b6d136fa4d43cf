"""Agents that speak Anthropic's Messages protocol, such as Claude Code."""

import json
from collections.abc import Iterator
from typing import Any

from evo2.core.errors import ContextOverflow, RequestRejected
from evo2.core.text import Json, valid_utf8
from evo2.gateway.protocols import built_in_tools, reasoning_state
from evo2.gateway.protocols.plain_chat import function_tool, text_part
from evo2.gateway.protocols.translated import PREFILL, LiveKind, TranslatedCall
from evo2.gateway.request_fields import NO_LINKS
from evo2.models.protocols.base import (
    OutsideSandbox,
    Unsupported,
    as_parts,
    function_call,
    parse_arguments,
    pick,
    present,
)
from evo2.models.protocols.messages import THINKING_BLOCKS, THINKING_BUDGETS
from evo2.models.usage import count_tokens

ATTRIBUTION = "x-anthropic-billing-header:"
"""Claude Code starts its system prompt with such a block. Anthropic's server takes it out, so no model sees it."""
TOOL_SEARCH = "tool_search_tool_"
CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "memory_", "computer_", "browser_", TOOL_SEARCH)
"""The types of the tools that the agent runs. A search among those tools reaches nothing else, so it is allowed too."""
STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
ERROR_TYPES = {403: "permission_error", 404: "not_found_error", 413: "request_too_large", 500: "api_error"}


class MessagesCall(TranslatedCall):
    """A call to `/v1/messages`."""

    protocol = "messages"
    standard_fields = {
        *("messages", "system", "tools", "tool_choice", "stop_sequences", "temperature", "top_p", "top_k"),
        *("thinking", "output_config", "output_format", "cache_control", "context_management", "compaction"),
    }
    rewritten_fields = {"model", "stream", "max_tokens", "diagnostics"}

    @staticmethod
    def error(refusal: RequestRejected) -> Json:
        # Claude Code compacts its conversation when it reads these words.
        prefix = "prompt is too long: " * (isinstance(refusal, ContextOverflow) and "is too long" not in str(refusal))
        kind = ERROR_TYPES.get(refusal.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": prefix + valid_utf8(str(refusal))}}

    def stream_error(self, refusal: RequestRejected) -> list[bytes]:
        return [self._encode(self.error(refusal))] if self.has_begun else []

    def fingerprint(self, native: Json) -> str:
        return super().fingerprint(native | {"system": self._system()})

    def _read(self) -> tuple[list[Json], list[Json], Json]:
        body = self._body
        if needs := pick(body, "mcp_servers", "container", "thread"):
            raise Unsupported(f"`{next(iter(needs))}` is kept or run on the model's server; turn it off in the agent")
        if not isinstance(body["messages"], list) or not body["messages"]:
            raise RequestRejected("`messages` must be a list of messages")
        offered = body.get("tools") or []
        if hosted := [tool for tool in offered if not _is_client_tool(tool)]:
            body["tools"] = offered = self._without_hosted(offered, hosted)
        self._added_tools, self._loaded = list[Json](), set[str]()
        messages = [{"role": "system", "content": self._read_parts(self._system())}]
        messages += [each for message in body["messages"] for each in self._read_message(message)]
        if not self._passes_through and not any((each.get("type") or "").startswith(TOOL_SEARCH) for each in offered):
            offered = [each for each in offered if not each.get("defer_loading") or each["name"] in self._loaded]
        tools = [tool for each in (*offered, *self._added_tools) for tool in self._read_tool(each)]
        self._shows_reasoning = bool(tools) or (body.get("thinking") or {}).get("type", "disabled") != "disabled"
        is_prefilled = messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1]
        return messages, tools, _read_settings(body) | (PREFILL if is_prefilled else {})

    def _system(self) -> list[Json]:
        blocks = as_parts(self._body.get("system"))
        return [block for block in blocks if "\n" in (text := block["text"]) or not text.startswith(ATTRIBUTION)]

    def _read_tool(self, tool: Json) -> list[Json]:
        kind = tool.get("type") or "custom"
        if kind == "custom":
            return [function_tool(tool["name"], tool.get("description"), tool["input_schema"])]
        if known := built_in_tools.ANTHROPIC.get(kind.rpartition("_")[0]):
            return [function_tool(tool["name"], *known)]
        if not self._passes_through and not kind.startswith(TOOL_SEARCH):  # then every tool is offered
            raise self._needs_protocol(f"the tool `{kind:.60}`")
        return []

    def _read_message(self, message: Json) -> Iterator[Json]:
        blocks, role = as_parts(message["content"]), message["role"]
        if role not in ("user", "assistant", "system"):
            raise RequestRejected("a message's `role` must be user, assistant or system")
        if role == "assistant":
            thinking = [block for block in blocks if block["type"] in THINKING_BLOCKS]
            calls = [function_call(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"]
            parts = self._read_parts([block for block in blocks if block["type"] not in (*THINKING_BLOCKS, "tool_use")])
            shown = "".join(block.get("thinking", "") for block in thinking) if self._passes_through else ""
            fields = present(role=role, content=parts, tool_calls=calls or None, reasoning_content=shown or None)
            yield reasoning_state.restore(fields, [block.get("signature") or "" for block in thinking])
            return
        for block in blocks:
            if block["type"] == "tool_result":
                parts = [text_part("Error:")] * bool(block.get("is_error")) + self._read_parts(block.get("content"))
                yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": parts}
        if rest := [block for block in blocks if block["type"] != "tool_result"]:
            yield {"role": role, "content": self._read_parts(rest)}

    def _read_parts(self, content: Any) -> list[Json]:
        return [part for block in as_parts(content) for part in self._read_block(block)]

    def _read_block(self, block: Json) -> list[Json]:
        kind, source = block["type"], block.get("source")
        if kind == "text":
            return [text_part(block["text"])]
        if kind == "search_result":
            return [text_part(f"{block['title']} ({source})"), *self._read_parts(block["content"])]
        if kind == "tool_reference":
            return [self._add_tool({"type": kind, "name": block["tool_name"]})]
        if kind == "tool_addition":
            return [self._add_tool(block["tool"])]
        if "file_id" in block or (source and source["type"] not in ("base64", "text", "content")):
            raise OutsideSandbox(NO_LINKS)
        if kind not in ("image", "document"):
            return [self._unknown("content", block)]
        source = block["source"]
        if source["type"] != "base64":
            titles = pick(block, "title", "context").values()
            return [*map(text_part, titles), *self._read_parts(source.get("data") or source.get("content"))]
        url = f"data:{source['media_type']};base64,{source['data']}"
        if kind == "image":
            return [{"type": "image_url", "image_url": {"url": url}}]
        return [{"type": "file", "file": {"filename": block.get("title") or "document.pdf", "file_data": url}}]

    def _add_tool(self, added: Json) -> Json:
        """Read a tool that is added in mid-conversation, by its name or by its definition."""
        tool = added.get("definition") or added
        if tool.get("type") != "tool_reference":
            self._without_hosted([], [] if _is_client_tool(tool) else [tool])
            self._added_tools.append(tool)
        self._loaded.add(tool.get("name", ""))
        return text_part(f"The tool {tool.get('name')} is available.")

    def _write(self, completion: Json) -> Json:
        blocks = [_write_block(kind, value) for kind, value in self._parts_of(completion)]
        choice, counts = completion["choices"][0], count_tokens(self.chat, completion)
        stops = self._body.get("stop_sequences") or []
        matched = choice.get("stop_reason") if choice.get("stop_reason") in stops else None  # only vLLM says which
        ending = "tool_use" if blocks[-1]["type"] == "tool_use" else "stop_sequence" if matched else "end_turn"
        usage = {
            "input_tokens": counts.input - counts.cached - counts.written,
            "cache_read_input_tokens": counts.cached,
            "cache_creation_input_tokens": counts.written,
            "output_tokens": counts.output,
        }
        reason = STOP_REASONS.get(choice.get("finish_reason"), ending)
        return self._empty_reply() | {
            "content": blocks,
            "stop_reason": reason,
            "stop_sequence": matched,
            "usage": usage,
        }

    def _empty_reply(self) -> Json:
        head = {"id": f"msg_{self.id}", "type": "message", "role": "assistant", "model": str(self._body.get("model"))}
        return head | {"content": [], "stop_reason": None, "stop_sequence": None}

    def _begin(self, reply: Json | None) -> list[Json]:
        head: Json = (reply or self._empty_reply()) | {"content": [], "stop_reason": None, "stop_sequence": None}
        usage = {"input_tokens": 0, **head.get("usage", {}), "output_tokens": 0}
        return [{"type": "message_start", "message": head | {"usage": usage}}]

    def _live_events(self, kind: LiveKind, text: str, is_first: bool) -> list[Json]:
        start, delta, *_ = _block_events(0, _write_block(kind, text if kind == "text" else (text, "")))
        return [start, delta] if is_first else [delta]

    def _rest(self, reply: Json) -> Iterator[Json]:
        for index, block in enumerate(reply["content"]):
            if index or not self._live:
                yield from _block_events(index, block)
            else:
                yield from _block_events(
                    0, block | {block["type"]: block[block["type"]].removeprefix(self._live_text)}
                )[1:]
        delta = {"stop_reason": None, "stop_sequence": None} | pick(
            reply, "stop_reason", "stop_sequence", "stop_details"
        )
        yield {"type": "message_delta", "delta": delta, **pick(reply, "usage", "context_management")}

    def _last(self, reply: Json) -> Json:
        return {"type": "message_stop"}

    def _keep_alive(self) -> Json:
        return {"type": "ping"}


def _is_client_tool(tool: Json) -> bool:
    return bool((tool.get("type") or "custom").startswith(CLIENT_TOOLS))


def _read_settings(body: Json) -> Json:
    choice, output = body.get("tool_choice") or {}, body.get("output_config") or {}
    wanted = output.get("format") or body.get("output_format")
    named = choice.get("type") == "tool" and {"type": "function", "function": {"name": choice["name"]}}
    return pick(body, "max_tokens", "temperature", "top_p", "top_k") | present(
        stop=body.get("stop_sequences") or None,
        tool_choice=named or {"any": "required", "none": "none"}.get(choice.get("type", "")),
        parallel_tool_calls=False if choice.get("disable_parallel_tool_use") else None,
        reasoning_effort=_effort(body.get("thinking") or {}, output.get("effort")),
        response_format=wanted
        and {"type": "json_schema", "json_schema": {"name": "reply", "schema": wanted["schema"]}},
    )


def _effort(thinking: Json, effort: str | None) -> str | None:
    """The nearest of the three efforts that every reasoning model knows."""
    if thinking.get("type") == "disabled":
        return None
    if budget := not effort and thinking.get("budget_tokens"):
        effort = next((name for name, most in THINKING_BUDGETS.items() if budget <= most), "high")
    return effort if effort in (None, "low", "medium") else "high"


def _write_block(kind: str, value: Any) -> Json:
    if kind == "text":
        return text_part(value)
    if kind == "reasoning":
        return {"type": "thinking", "thinking": value[0], "signature": value[1]}
    name, arguments = value["function"]["name"], parse_arguments(value["function"]["arguments"])
    return {"type": "tool_use", "id": value["id"], "name": name, "input": arguments}


def _block_events(index: int, block: Json) -> list[Json]:
    start, deltas = block, []
    if block["type"] == "text":
        start, deltas = block | {"text": ""}, [{"type": "text_delta", "text": block["text"]}]
    elif block["type"] == "thinking":
        start = block | {"thinking": "", "signature": ""}
        deltas = [{"type": f"{name}_delta", name: block.get(name, "")} for name in ("thinking", "signature")]
    elif "input" in block:
        start, deltas = (
            block | {"input": {}},
            [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}],
        )
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]
