"""Against a live vLLM server that has the executor and the evolver on one base model. docs/training.md starts one."""

import contextlib
import json
import os

import httpx
import pytest

import evo2
from evo2.core.adapters import WEIGHTS, read_adapter
from evo2.core.records import EvolverCall
from evo2.models import open_model
from evo2.models.base import ModelRequest
from evo2.store.run import RunStore
from evo2.train.evolver import rollouts
from evo2.train.student import Student
from support.tiny_model import GOOD, NEEDS, use_tiny_model

URL = os.environ.get("EVO2_TEST_VLLM")
pytestmark = pytest.mark.skipif(not URL, reason="set EVO2_TEST_VLLM to the base URL of a vLLM server of your own")


def listed():
    return [model["id"] for model in httpx.get(f"{URL}/models").json()["data"]]


def test_sampled_token_ids_a_grpo_step_and_an_adapter_swap(toy, monkeypatch):
    pytest.importorskip("peft", reason=NEEDS)
    from safetensors.torch import load_file, save_file

    before = listed()
    use_tiny_model(toy, before[0], base_url=URL, max_tokens=48)
    toy.harness("open('solution.py', 'w').write('')\n")
    (toy.folder / "prompts/proposer_a.j2").write_text("{{ source[0].text }}\nSay in a few words what this does.")
    executor = {"model": before[0], "base_url": URL}
    sets = ["train.sft.epochs=0", "train.grpo={rounds: 2, steps: 1, group: 4}", f"executor={json.dumps(executor)}"]
    sets += ["train.grpo.learning_rate=0.001", "train.grpo.temperature=0.7"]
    campaign = toy.campaign(*sets, f"train.model={os.environ.get('EVO2_TEST_VLLM_WEIGHTS', before[0])}")

    def reward_brevity(judge, base, replies, *_):
        """An untrained small model writes no valid edit, so real rewards would be flat."""
        cut = [("truncated" if reply.truncated else None, len(reply.reply_ids)) for reply in replies.values()]
        return [rollouts.Sample(reward=-length / 48, fault=fault) for fault, length in cut]

    monkeypatch.setattr(rollouts, "score_edits", reward_brevity)
    with contextlib.closing(open_model(campaign.executor, "executor", toy.folder)) as served:

        def executor_says():
            body = {"messages": [{"role": "user", "content": GOOD}], "temperature": 0, "max_tokens": 8}
            return served.complete(ModelRequest(body))["choices"][0]["message"]["content"]

        said = executor_says()
        training = evo2.run_train(campaign, toy.out).training
        assert training.promoted == ["step-0001", "step-0002"]
        first = read_adapter(toy.out / "adapters/step-0001")
        with RunStore(toy.out) as run:
            samples = [run.records(EvolverCall, f"reply/{step}/proposer") for step in (1, 2)]
        assert [{each.adapter for each in step} for step in samples] == [{""}, {first.id}]
        for sample in samples[0] + samples[1]:
            prompt, reply = Student(campaign, campaign.evolver, "evolver").tokens(
                {"messages": sample.messages}, "Done."
            )
            assert sample.prompt_ids == prompt
            assert len(sample.reply_ids) == sample.cost.output_tokens
            assert sample.truncated or sample.reply_ids[-1] == reply[-1]

        name = served.adapters().load(first)
        assert executor_says() == said
        served.adapters().unload(name)
        tensors = load_file(first.folder / WEIGHTS)
        save_file({key.replace(".layers.", ".blocks."): each for key, each in tensors.items()}, first.folder / WEIGHTS)
        with pytest.raises(evo2.BadInput, match=r"changes nothing there|as it did in training|load_lora_adapter"):
            served.adapters().load(read_adapter(first.folder))
    assert listed() == before
