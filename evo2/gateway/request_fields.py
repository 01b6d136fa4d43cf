"""Checking a harness's request, and choosing which of its fields reach the server.

Fields that are particular to a provider are passed on, since the agent would behave differently without them.
"""

import json
import re

from evo2.core.errors import RequestRejected
from evo2.core.text import Json, single_line, valid_utf8
from evo2.models.protocols.base import OutsideSandbox

STANDARD = {
    *("messages", "tools", "tool_choice", "parallel_tool_calls", "functions", "function_call", "response_format"),
    *("temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty"),
    *("n", "seed", "stop", "logit_bias", "logprobs", "top_logprobs", "reasoning_effort", "reasoning", "verbosity"),
    *("continue_final_message", "add_generation_prompt", "chat_template_kwargs", "structured_outputs"),
    *("prediction", "guided_json", "guided_regex", "guided_choice", "guided_grammar", "json_schema", "grammar"),
}
"""What these hold is the harness's own data, so it is not searched for reserved names."""
REWRITTEN = {"model", "stream", "stream_options", "max_tokens", "max_completion_tokens"}
LABELS = re.compile(
    r"user|store|tags|rid|safety_identifier|prompt_cache_key|cache_prompt|cache_salt"
    r"|(\w+_)?metadata|(\w+_)?(request|session|trace|conversation|user|call|run|chat)_id"
)
"""They change no reply, and would make each request new to replay."""
RESERVED = re.compile(
    r"(^|_)("
    r"models?|lora|adapters?|deployment|engine|providers?|route|router|routing|fallbacks?|preset|tier|priority|speed"
    r"|search|web|websearch|grounding|plugins?|mcp|connectors?|sources|retrieval|interpreter|execution|tools|container"
    r"|urls?|uri|api|host|endpoint|headers|proxy|path|transfer|bootstrap|config_list|user_config|litellm|mock|processors?"
    r"|chat_template$|messages|prompt$|best_of|n_cmpl|n_predict|num_predict|max_(new|output)_tokens"
    r")(_|$)"
)
"""Words in a field's name that could pick another model or price, reach a network, run code or lift a limit."""
ADDRESS = re.compile(r"\b[a-z][a-z0-9+]{1,15}://", re.IGNORECASE)
ACCOUNT_FIELDS = re.compile(
    r"(^|_)(geo|billing|credit|workspace|profile|programs|resumption|thread|moderation|options)(_|$)"
)
"""More such words, which the Messages and Responses protocols use."""
NO_LINKS = "the sandbox has no network, so the server may not fetch an address or a stored file for it; use a data: URL"


def parse_json(data: bytes) -> Json:
    """Read a request's body. Raises RequestRejected if it is not JSON."""
    try:
        # Once more through UTF-8: stray surrogates become "?", and NaN, which no server takes, is refused.
        body = json.loads(valid_utf8(json.dumps(json.loads(data), ensure_ascii=False, allow_nan=False)))
    except (ValueError, RecursionError):
        raise RequestRejected("the request is not JSON") from None
    return body if isinstance(body, dict) else {}


def check_chat(body: Json) -> None:
    """Raise RequestRejected if a chat request is malformed, or would make the server use its network."""
    messages = body.get("messages")
    if not messages or not isinstance(messages, list) or not all(isinstance(item, dict) for item in messages):
        raise RequestRejected("`messages` must be a list of messages")
    check_depth(body)
    if any(_is_link(part) for item in messages if isinstance(item.get("content"), list) for part in item["content"]):
        raise OutsideSandbox(NO_LINKS)
    tools = body.get("tools") or []
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        raise RequestRejected("`tools` must be a list of functions")
    for kind in (tool.get("type", "function") for tool in tools):
        if kind not in ("function", "custom"):
            raise hosted_tool_error(kind)


def check_depth(body: Json) -> None:
    """Raise RequestRejected if a request is nested so deeply that reading it could exhaust the stack."""
    if _depth(body) > 64:
        raise RequestRejected("the request is nested over 64 levels deep")


def hosted_tool_error(kind: object) -> OutsideSandbox:
    """The refusal of a tool that the server would run."""
    return OutsideSandbox(
        f"the server may not run a tool, such as `{single_line(str(kind), 60)}`, as that is outside the sandbox; "
        "turn it off in the agent"
    )


def dropped_field_warning(name: str) -> str:
    """The warning for a field that only the campaign file may set."""
    return (
        f"the request field `{single_line(name, 60)}` was dropped, as it could change the model, the price "
        "or a limit, or reach a network; to send it, set it in executor.params"
    )


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while nested := [item for item in level if isinstance(item, dict | list)]:
        level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
        depth += 1
    return depth


def _is_link(part: object) -> bool:
    links = [value for key, value in part.items() if value and key.endswith("_url")] if isinstance(part, dict) else []
    return any(not str(link.get("url") if isinstance(link, dict) else link).startswith("data:") for link in links)


def select_fields(body: Json, is_chat: bool = True) -> tuple[Json, list[str]]:
    """The fields to pass on, and the names of those that only the campaign file may set."""
    given = {
        name: value
        for name, value in body.items()
        if value is not None and name not in REWRITTEN and not LABELS.fullmatch(name)
    }
    reserved = [name for name, value in given.items() if name not in STANDARD and _is_reserved({name: value})]
    reserved += [] if is_chat else list(filter(ACCOUNT_FIELDS.search, given))
    dropped = set(reserved)
    return {name: value for name, value in given.items() if name not in dropped}, reserved


def _is_reserved(value: object) -> bool:
    """At any depth, since proxies unwrap fields such as `extra_body`."""
    if isinstance(value, dict):
        return any(RESERVED.search(_snake_case(name)) or _is_reserved(each) for name, each in value.items())
    if isinstance(value, list):
        return any(map(_is_reserved, value))
    return isinstance(value, str) and bool(ADDRESS.search(value))


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]", "_", name).lower()
