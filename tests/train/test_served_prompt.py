"""The prompt that SFT sees. tests/models/test_vllm_started.py compares it with a real server's."""

import json

import pytest

from evo2.core.errors import BadInput
from evo2.core.text import digest
from evo2.train.student import Student
from support.chat_templates import REASONING_TEMPLATE
from support.fake_openai import Raw
from support.local_model import Tiny

ASK = {"role": "user", "content": "Hi."}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    pytest.importorskip("trl", reason="pip install 'evo2-harness[train]'")
    tiny = Tiny(folder := tmp_path_factory.mktemp("tiny"))
    tiny.tokenizer.chat_template = REASONING_TEMPLATE.replace("<|im_end|>", "<end>")
    tiny.tokenizer.save_pretrained(folder)
    return folder, tiny.tokenizer


def student(toy, folder, *sets, **settings):
    executor = {"model": str(folder), "context_tokens": 700, "max_tokens": 64, **settings}
    campaign = toy.campaign(f"executor={json.dumps(executor)}", *sets)
    return Student(campaign, campaign.executor, "executor")


def test_the_effort_is_the_harnesss_or_else_the_students_and_never_the_teachers(toy, tiny):
    folder, tokenizer = tiny
    teacher = "agent.teacher={model: t, base_url: 'http://localhost', params: {reasoning_effort: max}}"
    low = student(toy, folder, teacher, params={"reasoning_effort": "low"})

    def text(**request):
        return "|".join(map(tokenizer.decode, low.tokens({"messages": [ASK], **request}, "Yes.", "Easy.")))

    assert "Effort low" in text(reasoning_effort="max")
    assert text().endswith("<think>\n|Easy.\n</think>\n\nYes.<end>")
    assert "Effort medium" in text(reasoning_effort="medium")
    assert "Effort" not in text(reasoning_effort="none") + text(chat_template_kwargs={"enable_thinking": False})
    begun = [ASK, {"role": "assistant", "content": "I say: "}]
    assert text(messages=begun, continue_final_message=True).endswith("I say: |Yes.<end>")


def test_a_run_that_was_stored_without_its_effort_has_the_same_template(toy, tiny):
    plain, low = (student(toy, tiny[0], params=params) for params in ({}, {"reasoning_effort": "low"}))
    stored = {"chat template": digest(plain.card.probe_prompt)}
    assert low.prompt_settings() == stored | {"executor.params.reasoning_effort": "low"}


def test_a_server_that_renders_the_effort_otherwise_is_refused(toy, tiny):
    folder, tokenizer = tiny

    def tokenize(request, **forced):
        variables = request.body["chat_template_kwargs"] | forced
        text = tokenizer.apply_chat_template(
            request.body["messages"], tokenize=False, add_generation_prompt=True, **variables
        )
        return Raw(200, {"tokens": tokenizer.encode(text)})

    served = {"base_url": toy.server.url, "params": {"reasoning_effort": "low"}}
    toy.server.script = tokenize
    assert "Effort low" in tokenizer.decode(student(toy, folder, **served).card.probe_prompt)
    toy.server.script = lambda request: tokenize(request, reasoning_effort="high")
    with pytest.raises(BadInput, match="the chat template differs between training and serving"):
        student(toy, folder, **served)
