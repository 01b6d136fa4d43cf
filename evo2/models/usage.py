"""How many tokens a call took, as its server says or else by estimate."""

from typing import NamedTuple

from evo2.core.text import Json
from evo2.models.base import estimate_tokens
from evo2.models.completions import token_count

MEDIA_TOKENS = 1600
"""About what a large image takes. Its size as text says nothing about that."""


class TokenCounts(NamedTuple):
    """`cached` and `written` tokens, which the provider's cache served or took in, are parts of the `input`."""

    input: int
    output: int
    cached: int
    written: int
    written_for_an_hour: int
    written_for_12_hours: int
    reasoning: int


def count_tokens(request: Json, response: Json) -> TokenCounts:
    """The tokens of a chat call. If the server reports no usage, or only zeros, they are estimated from the text."""
    usage = found if isinstance(found := response.get("usage"), dict) else {}
    input_tokens, output_tokens = token_count(usage, "prompt_tokens"), token_count(usage, "completion_tokens")
    is_reported = input_tokens or output_tokens
    if input_tokens is None or not is_reported:
        input_tokens = estimate_prompt(request)
    if output_tokens is None or not is_reported:
        output_tokens = estimate_tokens(response.get("choices"))
    # Some servers count reasoning in the total alone.
    output_tokens = max(output_tokens, (token_count(usage, "total_tokens") or 0) - input_tokens)
    details = usage.get("prompt_tokens_details")
    cached = token_count(details, "cached_tokens") or token_count(usage, "prompt_cache_hit_tokens")
    cached = min(cached or 0, input_tokens)
    written = token_count(details, "cache_write_tokens") or token_count(usage, "cache_creation_input_tokens")
    written = min(written or 0, input_tokens - cached)
    for_an_hour = token_count(details, "cache_write_1h_tokens") or 0
    lifetimes = details.get("cache_write_tokens_details") if isinstance(details, dict) else None
    for_12_hours = min(token_count(lifetimes, "ttl_12h_tokens") or 0, written)
    reasoning = token_count(usage.get("completion_tokens_details"), "reasoning_tokens") or 0
    return TokenCounts(input_tokens, output_tokens, cached, written, for_an_hour, for_12_hours, reasoning)


def estimate_prompt(request: Json) -> int:
    """A high estimate of the tokens in a chat request's messages and tools."""
    messages = request.get("messages")
    contents = [each.get("content") for each in messages or [] if isinstance(each, dict)]
    lists = [content for content in contents if isinstance(content, list)]
    images = [part for parts in lists for part in parts if isinstance(part, dict) and part.get("type") == "image_url"]
    saved = sum(estimate_tokens(part) - MEDIA_TOKENS for part in images)
    return estimate_tokens([messages, request.get("tools")]) - saved
