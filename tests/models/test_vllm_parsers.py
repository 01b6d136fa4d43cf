"""The parsers that are chosen for a chat template. The templates here keep only the marks of each family."""

import pytest

from evo2.config.models import ModelConfig
from evo2.core.errors import BadInput
from evo2.models.providers.vllm import command
from evo2.models.providers.vllm.parsers import parser_flags
from support.chat_templates import REASONING_TEMPLATE
from support.local_model import Tiny

ON_BY_DEFAULT = "{% if enable_thinking is defined and not enable_thinking %}<think></think>{% endif %}"
OFF = '{"enable_thinking": false}'


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return Tiny(tmp_path_factory.mktemp("tiny"))


@pytest.mark.parametrize(
    ("template", "flags"),
    [
        ("Plain.", []),
        ("{# <tool_call> #}Hi." + ON_BY_DEFAULT, ["hermes", "qwen3"]),
        ("{# <tool_call><function=name> #}Hi." + ON_BY_DEFAULT, ["qwen3_xml", "qwen3"]),
        ("{# <tool_call>name<arg_key> #}Hi." + ON_BY_DEFAULT, ["glm47", "glm47"]),
        ("{# <tool_call>, and <think> only in earlier turns #}Hi.", ["hermes"]),
        ("Hi.<think>\n", ["deepseek_r1"]),
        ("<|start|>assistant<|channel|>", ["openai", "openai_gptoss"]),
        (REASONING_TEMPLATE, ["hermes", "qwen3", OFF]),
    ],
)
def test_parsers_follow_the_template(tiny, template, flags):
    tiny.tokenizer.chat_template = template
    assert list(parser_flags(tiny.tokenizer).values()) == flags


def test_a_model_with_no_readable_template_needs_its_parser_named(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "find_vllm", lambda section: "vllm")
    config = ModelConfig(model=str(tmp_path), engine="vllm")
    with pytest.raises(BadInput, match=r"cannot read the chat template of judge\.model .* judge\.engine_args"):
        command.serve_command(config, "judge", command.Needs(None), [], 0)
    named = config.model_copy(update={"engine_args": "--tool-call-parser=mistral"})
    assert "--enable-auto-tool-choice" in command.serve_command(named, "judge", command.Needs(None), [], 0)
