"""`engine: vllm` with the real program and a real model. Put `vllm` on the PATH; its CPU build will do."""

import contextlib
import json
import os
import shutil
import threading
import time

import psutil
import pytest
from typer.testing import CliRunner

from evo2.cli.main import app
from evo2.core.records import EvolverCall
from evo2.models import open_model
from evo2.models.base import ModelRequest, read_reply
from evo2.models.providers.vllm.pool import SERVERS
from evo2.store.run import RunStore
from evo2.train.checks import check_lora
from evo2.train.student import Student
from support.campaign import by_role
from support.chat_templates import REASONING_TEMPLATE
from support.tiny_model import NEEDS, run_teacher_searches, use_tiny_model

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("vllm"), reason="it needs the program vllm")]
ENGINE = {"engine": "vllm", "engine_args": "--enforce-eager --kv-cache-memory-bytes 200M --max-num-batched-tokens 1024"}
RENAMED = {
    "<gh_stars>": "<think>",
    "<issue_start>": "</think>",
    "<filename>": "<tool_call>",
    "<file_sep>": "</tool_call>",
}
ASK = {"role": "user", "content": "What is in a.py?"}
TOOL = {"function": {"parameters": {"type": "object", "properties": {}}, "name": "read"}, "type": "function"}
CALL = {"id": "1", "type": "function", "function": {"name": "read", "arguments": '{"path": "é.py"}'}}
PARTS = [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]
HISTORY = [
    {"role": "user", "content": PARTS},
    {"role": "assistant", "content": None, "reasoning": "I should look.", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": PARTS},
]
PREFILL = {"continue_final_message": True, "add_generation_prompt": False}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """SmolLM2, with a template that has tools and reasoning. The tests share its server, as a start is slow."""
    hub = pytest.importorskip("huggingface_hub", reason=NEEDS)
    folder = tmp_path_factory.mktemp("smol")
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        shutil.copy(hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name), folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] = {RENAMED.get(word, word): n for word, n in tokenizer["model"]["vocab"].items()}
    for token in tokenizer["added_tokens"]:
        token |= {"content": RENAMED[token["content"]], "special": False} if token["content"] in RENAMED else {}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"tokenizer_class": "TokenizersBackend", "eos_token": "<|im_end|>", "pad_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps({**settings, "chat_template": REASONING_TEMPLATE}))
    with SERVERS.hold():
        yield folder
        group = psutil.Process().children(recursive=True)
    assert not [each for each in group if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


def test_sft_sees_each_prompt_token_for_token_as_it_is_served(toy, model):
    use_tiny_model(toy, model, **ENGINE)
    cases = [
        ({}, {"messages": [ASK]}),
        ({"reasoning_effort": "low"}, {"messages": [ASK]}),
        ({"reasoning_effort": "none"}, {"messages": [ASK]}),
        ({"chat_template_kwargs": {"enable_thinking": True}}, {"messages": [ASK]}),
        ({"reasoning_effort": "low"}, {"messages": [ASK], "reasoning_effort": "medium"}),
        ({"reasoning_effort": "low"}, {"messages": HISTORY, "tools": [TOOL]}),
        ({}, {"messages": [ASK, {"role": "assistant", "content": "It holds"}], **PREFILL}),
    ]
    prompts, replies = [], []
    for params, request in cases:
        campaign = toy.campaign(f"evolver.params={json.dumps(params)}")
        student = Student(campaign, campaign.evolver, "evolver")
        with contextlib.closing(open_model(campaign.evolver, "evolver", toy.folder)) as served:
            body = {**params, **request, "max_tokens": 3, "temperature": 0, "return_token_ids": True}
            response = served.complete(ModelRequest(body))
        assert student.tokens(request, "Done.")[0] == response["prompt_token_ids"], (params, request)
        prompts.append(tuple(response["prompt_token_ids"]))
        replies.append(read_reply(response))
    assert len(set(prompts)) == len(cases) - 1
    assert replies[0].text and not replies[0].reasoning
    assert replies[1].reasoning and not replies[1].text


def test_doctor_finds_that_the_server_takes_an_adapter(toy, model):
    use_tiny_model(toy, model, **ENGINE)
    campaign = toy.campaign()
    found = check_lora(campaign, "evolver", campaign.evolver)
    assert found.startswith("the server takes an adapter of rank 4 on q_proj")


def test_coevolve_survives_its_server_being_killed(toy, model):
    use_tiny_model(toy, model, **ENGINE, max_tokens=80)
    sets = [run_teacher_searches(toy), "train.sft={epochs: 10, batch: 2, learning_rate: 0.003, min_examples: 4}"]
    sets += [f"executor={json.dumps({'model': str(model), 'context_tokens': 1024, 'max_tokens': 48, **ENGINE})}"]
    sets += ["train.grpo={rounds: 1, steps: 2, group: 4}", "search.iterations=2"]
    toy.server.script = by_role(None, None, None)
    log, ended, killed = toy.out / "logs/debug.log", threading.Event(), []

    def kill_during_grpo():
        while not (ended.wait(0.2) or killed):
            if log.exists() and "phase: grpo" in log.read_text():
                time.sleep(1)
                [server] = [each for each in psutil.Process().children() if "serve" in each.cmdline()]
                killed.extend([server, *server.children(recursive=True)])
                os.kill(server.pid, 9)

    threading.Thread(target=kill_during_grpo).start()
    words = ["coevolve", str(toy.config), "--out", str(toy.out), "--json", *(f"--set={each}" for each in sets)]
    ran = CliRunner().invoke(app, words, catch_exceptions=False)
    ended.set()
    assert ran.exit_code == 0, ran.output
    result = json.loads(ran.stdout)
    assert len(result["training"]["steps"]) == 2
    assert len(killed) > 1 and not [each for each in killed if each.is_running() and each.status() != "zombie"]
    assert log.read_text().count("has stopped answering") == 1
    with RunStore(toy.out) as run:
        samples = run.records(EvolverCall, "reply/1/proposer")
        assert all(trial.score is not None for node in run.nodes() for trial in run.trials(node.harness))
    assert samples and all(each.adapter.startswith("sft-") and each.reply_ids for each in samples)
