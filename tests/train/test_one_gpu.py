"""A server and the real trainer, taking turns on one card. The card and `vllm` are stand-ins."""

from pathlib import Path

import pytest

import evo2
from evo2.core.adapters import read_adapter
from support.campaign import by_role
from support.fake_vllm import FakeVllm
from support.tiny_model import GOOD, KEPT, UNAPPLIED, save_tiny_model, use_tiny_model
from support.vllm_program import FakePrograms


@pytest.mark.slow
def test_the_server_sleeps_for_each_update_and_the_trainer_goes_on_from_the_last(toy, monkeypatch):
    model = save_tiny_model(toy.folder / "model")
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    script = by_role(proposer=[GOOD, UNAPPLIED] * 20, reflector=KEPT)
    toy.server.script = vllm = FakeVllm(script, lambda messages: tokenizer.encode(messages[0]["content"]))
    vllm.shift = lambda folder, place: read_adapter(Path(folder)).card.shifts[place] or 1e-6
    (programs := FakePrograms(toy.folder, toy.server, monkeypatch)).cards(79)
    use_tiny_model(toy, model, engine="vllm")
    sets = ["train.sft.epochs=0", "train.grpo={rounds: 1, steps: 2, group: 2}", "search.reflector=false"]
    training = evo2.run_train(toy.campaign(*sets), toy.out).training
    assert [event["what"] for event in programs.events] == ["start", "sleep", "wake_up", "sleep", "wake_up"]
    assert (toy.out / "logs/trainer.log").read_text().count("Starting grpo") == 2
    assert len(read_adapter(Path(training.adapter)).card.losses) == 2
    assert programs.alive() == []
