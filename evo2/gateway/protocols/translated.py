"""What the Messages and Responses protocols share: a request that is translated, and a reply made of blocks."""

import json
import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Literal

from evo2.core.text import Json, digest, single_line
from evo2.gateway.protocols import reasoning_state
from evo2.gateway.protocols.base import AgentCall, CallContext
from evo2.gateway.protocols.plain_chat import flatten, text_part
from evo2.gateway.request_fields import (
    NO_LINKS,
    check_chat,
    check_depth,
    dropped_field_warning,
    hosted_tool_error,
    select_fields,
)
from evo2.models import streams
from evo2.models.base import content_text
from evo2.models.completions import token_count
from evo2.models.protocols.base import NATIVE, OutsideSandbox, Unsupported, function_call, pick, translating

LiveKind = Literal["reasoning", "text"]
KEEP_ALIVE_S = 1.0
TEXT_FIELDS = {"text", "content", "output", "instructions", "system", "description", "stdout", "stderr", "input"}
PREFILL = {"continue_final_message": True, "add_generation_prompt": False}
HINTS = ("reasoning_effort", "verbosity", "parallel_tool_calls", "top_k", *PREFILL)
"""Agents send these to any model, and a server of another protocol may not know them."""
HUGE_LIMIT = 8000
"""A higher limit on the reply is just the most that some other model can write, as with Claude Code's 128,000."""
LABELS = ("metadata", "prompt_cache_key", "safety_identifier", "user")
"""A server gets these if the request is passed through, but they change no reply, so replay ignores them."""


class TranslatedCall(AgentCall):
    """A call whose reply is a list of blocks, each of which streams as a start, deltas and a stop.

    The first block streams as it is written. The others follow when the reply is whole, since the signature that ends a
    reasoning block is known only then. If the request is passed through, the server's own events are relayed.
    """

    standard_fields: ClassVar[set[str]]
    """The protocol's fields that hold the agent's own data, so they are not searched for reserved names."""
    rewritten_fields: ClassVar[set[str]]

    def __init__(self, body: Json, context: CallContext, passes_through: bool = False) -> None:
        super().__init__(body, context, passes_through)
        self._shows_reasoning = True
        self._live: LiveKind | None = None
        self._live_text, self._last_sent = "", time.monotonic()
        check_depth(body)
        with translating():
            messages, tools, settings = self._read()
            self._texts = set(_strings([messages, tools])) if passes_through else set()
            self.chat = settings | {"messages": flatten(messages)} | ({"tools": tools} if tools else {})
            if not tools:
                self.chat = {k: v for k, v in self.chat.items() if k not in ("tool_choice", "parallel_tool_calls")}
            check_chat(self.chat)
            self._used_ids = {call["id"] for message in messages for call in message.get("tool_calls") or []}
        self._select_fields()

    @abstractmethod
    def _read(self) -> tuple[list[Json], list[Json], Json]:
        """Translate the request into messages whose contents are lists of parts, tools, and other chat fields."""

    @abstractmethod
    def _write(self, completion: Json) -> Json:
        """Translate a completion into a reply."""

    @abstractmethod
    def _begin(self, reply: Json | None) -> list[Json]:
        """The first events of a stream. `reply` is None if it is not whole yet."""

    @abstractmethod
    def _live_events(self, kind: LiveKind, text: str, is_first: bool) -> list[Json]:
        """The events for more text of the first block."""

    @abstractmethod
    def _rest(self, reply: Json) -> Iterator[Json]:
        """The events of the reply's blocks, but for what `_live_events` has sent."""

    @abstractmethod
    def _last(self, reply: Json) -> Json:
        """The event that ends a stream."""

    @abstractmethod
    def _keep_alive(self) -> Json:
        """An event that says only that the model is still writing."""

    def reply(self, completion: Json) -> Json:
        return dict(completion.get(NATIVE) or self._write(completion))

    def relay(self, chunk: Json) -> list[bytes]:
        if self._passes_through:
            events = [chunk[streams.EVENT]] if streams.EVENT in chunk else []
        else:
            deltas = [choice.get("delta") or {} for choice in chunk.get("choices") or []]
            events = ([] if self.has_begun else self._begin(None)) + self._translate_delta(deltas[0] if deltas else {})
            if not events and time.monotonic() - self._last_sent > KEEP_ALIVE_S:
                events = [self._keep_alive()]
        if events:
            self.has_begun, self._last_sent = True, time.monotonic()
        return list(map(self._encode, events))

    def end_stream(self, completion: Json) -> list[bytes]:
        reply = self.reply(completion)
        events = [] if self.has_begun else self._begin(reply)
        events += [] if self.has_begun and self._passes_through else self._rest(reply)
        return list(map(self._encode, [*events, self._last(reply)]))

    def fingerprint(self, native: Json) -> str:
        return digest(self.protocol, self._blank({name: native[name] for name in native.keys() - LABELS}))[:32]

    def _blank(self, value: Any, name: str = "") -> Any:
        """Leave out the texts that the chat form holds, so that replay alone decides which changes of text matter."""
        if name in TEXT_FIELDS and isinstance(value, str | dict) and _as_text(value) in self._texts:
            return bool(value)
        if isinstance(value, dict):
            return {key: self._blank(each, key) for key, each in value.items()}
        return [self._blank(each) for each in value] if isinstance(value, list) else value

    def _encode(self, event: Json) -> bytes:
        return f"event: {single_line(str(event.get('type')), 100)}\n".encode() + streams.event(event)

    def _translate_delta(self, delta: Json) -> list[Json]:
        texts = {"reasoning": reasoning_state.shown_text(delta), "text": content_text(delta.get("content"))}
        if is_first := not self._live:
            has_reasoning = self._shows_reasoning and reasoning_state.has_state(delta)
            self._live = "reasoning" if has_reasoning else "text" if texts["text"] else None
        if not self._live or not (is_first or texts[self._live]):
            return []
        self._live_text += texts[self._live]
        return self._live_events(self._live, texts[self._live], is_first)

    def _select_fields(self) -> None:
        """Choose the fields to pass through. A translation keeps, as they are, those that the protocol lacks."""
        known = self.standard_fields | self.rewritten_fields
        others, reserved = select_fields({name: self._body[name] for name in self._body.keys() - known}, is_chat=False)
        for name in reserved:
            self._context.warn(dropped_field_warning(name))
        if self._passes_through:
            self.native = pick(self._body, *sorted(self.standard_fields), *LABELS) | others
        else:
            self.chat = others | self.chat
            is_huge = (token_count(self.chat, "max_tokens") or 0) > HUGE_LIMIT
            self.optional = tuple(self.chat.keys() & {*HINTS, *others, *["max_tokens"] * is_huge})

    def _unknown(self, what: str, item: Json) -> Json:
        """A text part that stands in a trace for something that only this protocol has."""
        if not self._passes_through:
            raise self._needs_protocol(f"{what} of the type `{single_line(str(item.get('type')), 60)}`")
        if _has_link(item):
            raise OutsideSandbox(NO_LINKS)
        return text_part(_as_text(item))

    def _needs_protocol(self, what: str) -> Unsupported:
        return Unsupported(f"{what} cannot be translated; it needs an executor with `protocol: {self.protocol}`")

    def _without_hosted(self, tools: Sequence[Json], hosted: Sequence[Json]) -> list[Json]:
        """Take out a web search that is only on offer, as Codex's always is. Refuse other tools that a server runs."""
        dropped = set(map(id, hosted))
        kept = [tool for tool in tools if id(tool) not in dropped]
        for kind in (single_line(str(tool.get("type")), 60) for tool in hosted):
            if not kept or not kind.startswith(("web_search", "web_fetch")):
                raise hosted_tool_error(kind)
            self._context.warn(f"the agent's tool `{kind}` was dropped, as a sandbox has no network")
        return kept

    def _parts_of(self, completion: Json) -> list[tuple[str, Any]]:
        """A reply's `reasoning` (its text and state), its `text` and each `call`, in the order to send them in."""
        message = completion["choices"][0]["message"]
        calls = list(map(self._with_unique_id, message.get("tool_calls") or []))
        state = reasoning_state.pack(message, calls) if self._shows_reasoning else ""
        text = content_text(message.get("content")) or content_text(message.get("refusal"))
        parts: list[tuple[str, Any]] = [("text", text)] if text or not calls else []
        if self._live == "reasoning" or (state and (calls or self._live != "text")):
            parts.insert(self._live == "text", ("reasoning", (reasoning_state.shown_text(message), state)))
        return parts + [("call", call) for call in calls]

    def _with_unique_id(self, call: Json) -> Json:
        """Some servers give no id, or the same one at each turn, and agents match results to calls by it."""
        given, function = str(call.get("id") or ""), call.get("function")
        unique = given if given and given not in self._used_ids else f"call_{digest(sorted(self._used_ids))[:24]}"
        self._used_ids.add(unique)
        function = function if isinstance(function, dict) else {}
        return call | function_call(unique, str(function.get("name") or ""), function.get("arguments") or "{}")


def _as_text(value: str | Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def _has_link(value: object) -> bool:
    if isinstance(value, dict):
        links = [each for name, each in value.items() if each and name.endswith(("url", "file_id"))]
        return any(not str(link).startswith("data:") for link in links) or _has_link(list(value.values()))
    return isinstance(value, list) and any(map(_has_link, value))
