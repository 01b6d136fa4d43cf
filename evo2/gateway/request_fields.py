"""Which fields of a harness's request reach the server. A provider's own settings do, or the agent would be another."""

import re

from evo2.core.text import Json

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


def select_fields(asked: Json) -> tuple[Json, list[str]]:
    """The fields to pass on, and the names of those that only the campaign file may set."""
    given = {
        name: value
        for name, value in asked.items()
        if value is not None and name not in REWRITTEN and not LABELS.fullmatch(name)
    }
    reserved = [name for name, value in given.items() if name not in STANDARD and _is_reserved({name: value})]
    return {name: value for name, value in given.items() if name not in reserved}, reserved


def _is_reserved(value: object) -> bool:
    """At any depth, since proxies unwrap fields such as `extra_body`."""
    if isinstance(value, dict):
        return any(RESERVED.search(_snake_case(name)) or _is_reserved(each) for name, each in value.items())
    if isinstance(value, list):
        return any(map(_is_reserved, value))
    return isinstance(value, str) and bool(ADDRESS.search(value))


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]", "_", name).lower()
