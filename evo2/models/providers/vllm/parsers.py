"""Choosing vLLM's tool parser and reasoning parser from a model's chat template, which a fine-tune keeps."""

from typing import Any

from evo2.core.adapters import PROBE

TOOL_PARSERS = {
    "<|channel|>": "openai",
    "<|tool_call>": "gemma4",
    "<arg_key>": "glm47",
    "<minimax:tool_call>": "minimax_m2",
    "<seed:tool_call>": "seed_oss",
    "<|tool_calls_section_begin|>": "kimi_k2",
    "<function=": "qwen3_xml",
    "<tool_call>": "hermes",
    "<|tool_call|>": "granite",
    "[TOOL_CALLS]": "mistral",
    "ipython": "llama3_json",
}
"""The text by which a template shows its form of tool call. The first that it holds counts."""
OWN_REASONING_PARSERS = {
    "openai": "openai_gptoss",
    "gemma4": "gemma4",
    "minimax_m2": "minimax_m2",
    "seed_oss": "seed_oss",
}
"""By tool parser, the families that need more than a split at think tags."""


def parser_flags(tokenizer: Any) -> dict[str, str]:
    """Return the flags of `vllm serve` that split this model's tool calls and reasoning from its text.

    A template with no known form of tool call gets no parser. vLLM then refuses tools, where a guess would drop them.
    """
    template = str(tokenizer.chat_template)
    tools = next((parser for mark, parser in TOOL_PARSERS.items() if mark in template), None)
    flags = {"--tool-call-parser": tools} if tools else {}
    if tools in OWN_REASONING_PARSERS:
        return flags | {"--reasoning-parser": OWN_REASONING_PARSERS[tools]}
    usual, on, off = (
        tokenizer.apply_chat_template(PROBE, tokenize=False, add_generation_prompt=True, **switch)
        for switch in ({}, {"enable_thinking": True}, {"enable_thinking": False})
    )
    if on != off and "think>" in on + off:
        flags["--reasoning-parser"] = "glm47" if tools == "glm47" else "qwen3"
        if usual == off:  # these parsers take thinking to be on, and would return a whole reply as reasoning
            flags["--default-chat-template-kwargs"] = '{"enable_thinking": false}'
    elif usual.rstrip().endswith("<think>"):
        flags["--reasoning-parser"] = "deepseek_r1"
    return flags
