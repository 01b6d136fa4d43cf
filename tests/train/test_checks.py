"""`evo2 doctor` on a campaign that trains."""

from pathlib import Path

import pytest

import evo2
from evo2.core.adapters import SETTINGS
from evo2.train.checks import trained_model
from support.fake_openai import error
from support.fake_vllm import FakeVllm
from support.tiny_model import save_tiny_model, use_tiny_model
from support.vllm_program import FakePrograms


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def programs(toy, model, monkeypatch):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    toy.server.script = FakeVllm(None, lambda messages: tokenizer.apply_chat_template(messages)["input_ids"])
    toy.server.models.append({"id": str(model)})
    return FakePrograms(toy.folder, toy.server, monkeypatch)


def checks(toy, *sets):
    checkup = evo2.check_campaign(toy.campaign(*sets))
    return {check.name: ("" if check.ok else "FAIL ") + check.detail for check in checkup.checks}, checkup.warnings


def test_only_a_campaign_that_sets_up_training_is_checked_for_it(toy):
    assert trained_model(toy.campaign("train.report_to=[wandb]")) is None
    assert trained_model(toy.campaign("train.reward.tasks=4")) is None
    evolver = "evolver={model: other}"
    assert trained_model(toy.campaign("train.rank=8", evolver))[0] == "evolver"
    assert trained_model(toy.campaign("train.rank=8", evolver, "agent.batch=2"))[0] == "executor"
    assert trained_model(toy.campaign("train.sft.epochs=0"))[0] == "executor"


def test_doctor_places_starts_and_counts(toy, model, programs):
    programs.cards(79, 79)
    use_tiny_model(toy, model, engine="vllm")
    found, warnings = checks(toy, "train.modules=[q_proj, up_proj]", "budget.tokens=20000")
    assert found["gpus"] == "0: NVIDIA H100, 79 GiB free; 1: NVIDIA H100, 79 GiB free; evolver on GPU 1"
    assert found["training"].startswith("the evolver, by LoRA") and found["training"].endswith("(GPU 0)")
    assert "--enable-lora --max-lora-rank 8" in found["evolver"]
    assert found["lora"] == "the server takes an adapter of rank 4 on q_proj, up_proj"
    assert found["grpo"].startswith("4 steps run up to ")
    assert any("may end GRPO early" in warning for warning in warnings)
    assert len(programs.starts) == 1 and programs.alive() == []


def test_doctor_fails_a_card_with_no_room_and_a_server_without_lora(toy, model, programs):
    programs.cards(0)
    use_tiny_model(toy, model, base_url=toy.server.url)
    vllm = toy.server.script
    toy.server.script = lambda request: error(404, "Not Found") if "lora" in request.path else vllm(request)
    found, _ = checks(toy)
    assert found["training"].startswith("FAIL") and "does not fit" in found["training"]
    assert found["lora"].startswith("FAIL") and "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1" in found["lora"]
    assert not list(toy.folder.glob(".probe-*"))


def test_doctor_fails_a_server_that_adapts_only_some_kinds_of_block(toy, model, programs):
    use_tiny_model(toy, model, base_url=toy.server.url)
    toy.server.script.shift = lambda folder, place: 0.5 * ("q_proj" in Path(folder, SETTINGS).read_text())
    found, _ = checks(toy)
    assert found["lora"].startswith("FAIL") and "mlp, but it changes nothing" in found["lora"]
