"""Agents that speak OpenAI's Responses protocol, such as Codex and the Agents SDK."""

import itertools
from collections.abc import Iterator
from typing import Any

from evo2.core.errors import ContextOverflow, RequestRejected
from evo2.core.text import Json, valid_utf8
from evo2.gateway.protocols.base import CallContext
from evo2.gateway.protocols.plain_chat import text_part
from evo2.gateway.protocols.responses_input import read_items, recall
from evo2.gateway.protocols.responses_tools import ToolSet, function_name, is_hosted
from evo2.gateway.protocols.translated import LiveKind, TranslatedCall
from evo2.models.protocols.base import Unsupported, pick, present
from evo2.models.protocols.responses import ECHOED
from evo2.models.usage import count_tokens

CUT_BY = {"length": "max_output_tokens", "content_filter": "content_filter"}
STREAMED_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}
PART_EVENTS = {
    "output_text": ("content_part", "output_text", "text"),
    "refusal": ("content_part", "refusal", "refusal"),
    "reasoning_text": ("content_part", "reasoning_text", "text"),
    "summary_text": ("reasoning_summary_part", "reasoning_summary_text", "text"),
}
"""For each type of part: the name of its own events, the name of its text's events, and the field with that text."""


class ResponsesCall(TranslatedCall):
    """A call to `/v1/responses`. A response is stored for the rest of its trial, here and never on the server."""

    protocol = "responses"
    standard_fields = {
        *("input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "temperature", "top_p", "text"),
        *("reasoning", "include", "truncation", "top_logprobs", "max_tool_calls", "context_management"),
        *("prompt_cache_retention", "prompt_cache_options"),
    }
    rewritten_fields = {"model", "stream", "stream_options", "max_output_tokens", "previous_response_id", "background"}

    def __init__(self, body: Json, context: CallContext, passes_through: bool = False) -> None:
        self._tools, self._numbers = ToolSet(), itertools.count()
        super().__init__(body, context, passes_through)

    def reply(self, completion: Json) -> Json:
        reply: Json = {"tools": []} | pick(self._body, *ECHOED) | super().reply(completion)
        if self._body.get("store") is not False:
            self._context.history.update({item["id"]: [item] for item in reply["output"] if "id" in item})
            self._context.history[reply["id"]] = [*self._body["input"], *reply["output"]]
        return reply

    def stream_error(self, refusal: RequestRejected) -> list[bytes]:
        # Codex compacts its conversation only if it learns of an overflow in this way, as it does from OpenAI.
        if not self.has_begun and not (self.is_stream and isinstance(refusal, ContextOverflow)):
            return []
        error = {"code": refusal.code, "message": valid_utf8(str(refusal)), "param": None}
        events = [
            *([] if self.has_begun else self._begin(None)),
            {"type": "error", **error, **self.error(refusal)},
            {"type": "response.failed", "response": self._empty_reply() | {"status": "failed", "error": error}},
        ]
        return list(map(self._encode, events))

    def fingerprint(self, native: Json) -> str:
        items = [{name: item[name] for name in item.keys() - {"id"}} for item in native["input"]]
        return super().fingerprint(native | {"input": items})

    def _read(self) -> tuple[list[Json], list[Json], Json]:
        body = self._body
        for name in ("conversation", "prompt", "background"):
            if body.get(name):
                raise Unsupported(f"`{name}` needs state on the model's server; send the input with each request")
        body["input"], self.recalled_bytes = recall(body, self._context.history)
        for holder in (body, *body["input"]):
            offered = holder.get("tools") or []
            if not isinstance(offered, list):
                raise Unsupported(f"`tools` must be a list in an item of the type `{holder.get('type')!s:.60}`")
            if hosted := list(filter(is_hosted, offered)):
                holder["tools"] = offered = self._without_hosted(offered, hosted)
            for tool in offered:
                self._tools.add(tool)
        system = [{"role": "system", "content": [text_part(text)]} for text in [body.get("instructions")] if text]
        messages = system + read_items(body["input"], self._unknown, self._passes_through)
        functions, choice = self._tools.functions, body.get("tool_choice")
        if isinstance(choice, dict) and choice["type"] == "allowed_tools":
            allowed = set(map(function_name, choice["tools"]))
            functions, choice = {name: functions[name] for name in functions if name in allowed}, choice["mode"]
        elif isinstance(choice, dict):
            choice = {"type": "function", "function": {"name": function_name(choice)}}
        return messages, list(functions.values()), _read_settings(body) | present(tool_choice=choice)

    def _write(self, completion: Json) -> Json:
        items = [self._write_item(index, *part) for index, part in enumerate(self._parts_of(completion))]
        counts, cut_by = count_tokens(self.chat, completion), CUT_BY.get(completion["choices"][0].get("finish_reason"))
        return self._empty_reply() | {
            "status": "incomplete" if cut_by else "completed",
            "incomplete_details": cut_by and {"reason": cut_by},
            "output": items,
            "usage": {
                "input_tokens": counts.input,
                "input_tokens_details": {"cached_tokens": counts.cached, "cache_write_tokens": counts.written},
                "output_tokens": counts.output,
                "output_tokens_details": {"reasoning_tokens": counts.reasoning},
                "total_tokens": counts.input + counts.output,
            },
        }

    def _write_item(self, index: int, kind: str, value: Any) -> Json:
        if kind == "reasoning":
            summary = [{"type": "summary_text", "text": value[0]}] if value[0] or self._live == kind else []
            return {"id": f"rs_{self.id}", "type": "reasoning", "summary": summary, "encrypted_content": value[1]}
        if kind == "text":
            parts = [{"type": "output_text", "text": value, "annotations": []}]
            return {
                "id": f"msg_{self.id}",
                "type": "message",
                "role": "assistant",
                "status": "completed",
                "content": parts,
            }
        return {"id": f"fc_{self.id}{index}"} | self._tools.write_call(value)

    def _empty_reply(self) -> Json:
        head = {"id": f"resp_{self.id}", "object": "response", "created_at": 0, "model": str(self._body.get("model"))}
        echoed = pick(self._body, "parallel_tool_calls", "tool_choice", "tools", "previous_response_id")
        return (
            head
            | {"output": [], "error": None, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
            | echoed
        )

    def _begin(self, reply: Json | None) -> list[Json]:
        unfinished: Json = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        response = (reply or self._empty_reply()) | unfinished
        return [{"type": f"response.{name}", "response": response} for name in ("created", "in_progress")]

    def _live_events(self, kind: LiveKind, text: str, is_first: bool) -> list[Json]:
        events = list(_item_events(0, self._write_item(0, kind, text if kind == "text" else (text, ""))))
        return events[0 if is_first else 2 : 3]

    def _rest(self, reply: Json) -> Iterator[Json]:
        for index, item in enumerate(reply["output"]):
            events = list(_item_events(index, item))
            if not index and self._live:
                _, _, delta, *events = events
                events = (
                    [delta | {"delta": rest}, *events]
                    if (rest := delta["delta"].removeprefix(self._live_text))
                    else events
                )
            yield from events

    def _last(self, reply: Json) -> Json:
        return {
            "type": f"response.{'incomplete' if reply.get('status') == 'incomplete' else 'completed'}",
            "response": reply,
        }

    def _keep_alive(self) -> Json:
        return self._begin(None)[-1]

    def _encode(self, event: Json) -> bytes:
        return super()._encode(event | {"sequence_number": next(self._numbers)})


def _read_settings(body: Json) -> Json:
    text = body.get("text") or {}
    wanted = text.get("format") or {"type": "text"}
    schema = {"json_schema": pick(wanted, "name", "description", "schema", "strict")} if "schema" in wanted else {}
    return pick(body, "temperature", "top_p", "parallel_tool_calls") | present(
        max_tokens=body.get("max_output_tokens"),
        reasoning_effort=(body.get("reasoning") or {}).get("effort"),
        verbosity=text.get("verbosity"),
        response_format=None if wanted["type"] == "text" else {"type": wanted["type"], **schema},
    )


def _item_events(index: int, item: Json) -> Iterator[Json]:
    """The events that build one output item."""
    place, field = {"output_index": index, "item_id": item.get("id", "")}, STREAMED_FIELDS.get(item["type"])
    lists = [name for name in ("summary", "content") if isinstance(item.get(name), list)]
    empty = dict.fromkeys(lists, ()) | ({field: ""} if field else {}) | ({"status": "in_progress"} if field else {})
    yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
    for name in lists:
        for number, part in enumerate(item[name]):
            yield from _part_events(place | {f"{name}_index": number}, part)
    if field:
        yield {"type": f"response.{item['type']}_{field}.delta", **place, "delta": item[field]}
        yield {"type": f"response.{item['type']}_{field}.done", **place, field: item[field], "name": item["name"]}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def _part_events(place: Json, part: Json) -> Iterator[Json]:
    if part["type"] in PART_EVENTS:
        own, text, field = PART_EVENTS[part["type"]]
        more: Json = {"logprobs": []} if text == "output_text" else {}
        yield {"type": f"response.{own}.added", **place, "part": part | {field: ""}}
        yield {"type": f"response.{text}.delta", **place, "delta": part[field], **more}
        yield {"type": f"response.{text}.done", **place, field: part[field], **more}
        yield {"type": f"response.{own}.done", **place, "part": part}
