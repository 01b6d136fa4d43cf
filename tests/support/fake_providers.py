"""Scripted servers for the Messages and Responses protocols. They take the same script as `FakeOpenAI`.

A script sees each request in chat form, and answers in chat form. The gateway's own translation does that. What the
real servers insist on is checked here, apart from it: the known fields, paired tool calls and signed reasoning.
"""

import copy
import itertools
import json
import re

from evo2.core.errors import RequestRejected
from evo2.core.text import digest
from evo2.gateway.protocols.base import CallContext
from evo2.gateway.protocols.messages import MessagesCall
from evo2.gateway.protocols.responses import ResponsesCall
from support.fake_openai import FakeOpenAI, Raw, Request, error

PROTOCOLS = ("chat", "messages", "responses")
CHAT_ONLY = {
    *("stop", "n", "seed", "logprobs", "frequency_penalty", "presence_penalty", "reasoning_effort", "response_format"),
    *("verbosity", "max_completion_tokens", "structured_outputs", "passthrough"),
}


def fake_server(protocol, script=lambda request: "ok"):
    """A server that speaks only `protocol`. Configure it with `base_url: server.url` and `protocol`."""
    return {"chat": FakeOpenAI, "messages": FakeMessages, "responses": FakeResponses}[protocol](script)


def signature(text):
    return f"signed-{digest(text)[:16]}"


def require(condition, message):
    if not condition:
        raise RequestRejected(message)


class _Translating(FakeOpenAI):
    def answer(self, request):
        if not request.path.partition("?")[0].endswith(f"/{self.call.protocol}"):
            return error(404, f"no route {request.path}")
        try:
            require(not (extra := CHAT_ONLY & request.body.keys()), f"{extra}: extra inputs are not permitted")
            self.check(request.body, request.headers)
            call = self.call(copy.deepcopy(request.body), CallContext(), passes_through=True)
        except RequestRejected as refusal:
            return Raw(400, self.call.error(refusal))
        body = call.chat | {"model": request.body["model"]}
        completion = super().answer(Request(body, request.headers, request.path, request.body))
        if isinstance(completion, Raw):
            return completion
        call.id = digest(request.body)[:24]
        reply = self.finish(call.reply(completion), request.body)
        return Raw(200, iter(call.end_stream({"native": reply}))) if call.is_stream else reply


class FakeMessages(_Translating):
    """Stands in for Anthropic. With `caches`, a token is four characters, and marked prefixes are cached."""

    call = MessagesCall
    caches = False

    def __init__(self, *script):
        super().__init__(*script)
        self._cached = set()

    def check(self, body, headers):
        require("anthropic-version" in headers, "anthropic-version: header is required")
        require("parallel_tool_calls" not in body, "parallel_tool_calls: extra inputs are not permitted")
        require(body.get("max_tokens", 0) > body.get("thinking", {}).get("budget_tokens", 0), "max_tokens is too low")
        require(
            sum("cache_control" in block for block in _blocks(body)) <= 4, "at most 4 blocks may have cache_control"
        )
        require(
            all("input_schema" in tool or "type" in tool for tool in body.get("tools", [])), "input_schema is missing"
        )
        asked = set()
        for message in body["messages"]:
            blocks = _as_blocks(message["content"])
            require(blocks, "a message must have content")
            require(all(block["text"].strip() for block in blocks if "text" in block), "text must not be empty")
            require("thinking" not in blocks[-1]["type"], "the final block of a message cannot be `thinking`")
            answered = {block["tool_use_id"] for block in blocks if block["type"] == "tool_result"}
            require(answered == asked, "each tool_use must have a tool_result in the next message")
            asked = {block["id"] for block in blocks if block["type"] == "tool_use"}
            require(all(re.fullmatch(r"[\w-]+", each) for each in asked), "tool_use.id: should match the pattern")
            for block in (block for block in blocks if block["type"] == "thinking"):
                require(block["signature"] == signature(block["thinking"]), "invalid signature in thinking block")

    def finish(self, reply, body):
        for block in (block for block in reply["content"] if block["type"] == "thinking"):
            block["signature"] = signature(block["thinking"])
        if self.caches:
            prefix, read, marked = "", 0, 0
            for block in _blocks(body):
                prefix += json.dumps({name: block[name] for name in block if name != "cache_control"})
                read = len(prefix) // 4 if prefix in self._cached else read
                if "cache_control" in block:
                    marked = len(prefix) // 4
                    self._cached.add(prefix)
            read = min(read, marked)
            counts = {"cache_read_input_tokens": read, "cache_creation_input_tokens": marked - read}
            reply["usage"] |= counts | {"input_tokens": len(prefix) // 4 - marked}
        return reply


class FakeResponses(_Translating):
    """Stands in for OpenAI, and stores nothing."""

    call = ResponsesCall

    def check(self, body, headers):
        require(not {"messages", "max_tokens", "top_k"} & body.keys(), "unknown parameter")
        require(body.get("store") is False and "previous_response_id" not in body, "this server stores nothing")
        require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is below the minimum value of 16")
        require(not any("function" in tool for tool in body.get("tools", [])), "missing parameter: tools[].name")
        items = [item for item in body["input"] if isinstance(item, dict)]
        calls, outputs = (
            [item.get("call_id") or item["id"] for item in items if item.get("type", "").endswith(ends)]
            for ends in ("_call", ("_call_output", "tool_search_output"))
        )
        require(sorted(calls) == sorted(outputs), "each call must have one output")
        for item, following in itertools.pairwise(items):
            is_orphan = item.get("type") == "reasoning" and following.get("role") == "user"
            require(not is_orphan, "an item of type 'reasoning' was provided without its required following item")
        for item in (item for item in items if item.get("type") == "reasoning"):
            require(item.get("encrypted_content") == signature(item["summary"]), "the reasoning could not be verified")

    def finish(self, reply, body):
        for item in (item for item in reply["output"] if item["type"] == "reasoning"):
            is_included = "reasoning.encrypted_content" in body.get("include", [])
            item["encrypted_content"] = signature(item["summary"]) if is_included else None
        return reply


def _as_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _blocks(body):
    contents = [body.get("tools", []), body.get("system", []), *(message["content"] for message in body["messages"])]
    return [block for content in contents for block in _as_blocks(content)]
