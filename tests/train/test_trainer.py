"""What TRL makes of our rows: the loss and the gradient against a worked example, and resuming."""

import statistics
from contextlib import closing

import pytest

from evo2.core.adapters import WEIGHTS, read_adapter
from evo2.core.errors import BadInput
from evo2.models.gpus import Gpu, GpuLease
from evo2.train.jobs import OPTIMISER
from evo2.train.trainer_process import TrainerProcess
from support.tiny_model import NEEDS, save_tiny_model
from support.trainer_jobs import (
    EDIT,
    EPISODES,
    MAX_TOKENS,
    ON_GPU,
    ROWS,
    WORKED,
    assert_same,
    batch,
    grpo,
    job,
    load,
    log_probability,
    save_hybrid_model,
)

peft = pytest.importorskip("peft", reason=NEEDS)
torch = pytest.importorskip("torch")
load_file = pytest.importorskip("safetensors.torch").load_file


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny-model"))


@pytest.fixture(scope="module")
def straight(model, tmp_path_factory):
    """Two updates in one go."""
    folder = tmp_path_factory.mktemp("straight")
    grpo(job(model, folder), batch(folder / "1"), batch(folder / "2"))
    return folder


def test_the_loss_and_its_gradient_equal_the_worked_example(model, straight):
    # Each token's ratio is 1, so the loss is minus the sum of advantage times length, over 8 rows of 40 tokens.
    by_hand = -(0.4 * 2 + 0.1 * 3 - 0.5 * 4 + 0.075 * 4 - 3 * 0.025 * 2) / (8 * 40)
    assert read_adapter(straight / "2").card.losses == pytest.approx([by_hand] * 2, rel=1e-3)

    network = load(model, straight / "1")
    gains = [advantage * log_probability(network, prompt, reply, 0.7) for prompt, reply, _, advantage in WORKED]
    (-sum(gains) / (8 * MAX_TOKENS)).backward()
    expected = {name: weight.grad for name, weight in network.named_parameters() if weight.requires_grad}
    # Adam's first moment gives the second update's gradient away.
    first, second = (load_file(straight / step / OPTIMISER) for step in "12")
    found = {name: (second[f"{name}:exp_avg"] - 0.9 * first[f"{name}:exp_avg"]) / 0.1 for name in expected}
    assert_same(found, expected, 1e-3)


def test_the_rewarded_reply_becomes_more_likely_and_the_punished_one_less(model, straight):
    before, after = load(model), load(model, straight / "2")
    assert log_probability(after, EDIT, [5, 0]) > log_probability(before, EDIT, [5, 0])
    assert log_probability(after, EDIT, [7, 7, 7, 0]) < log_probability(before, EDIT, [7, 7, 7, 0])


def test_an_unscored_reply_does_not_skew_its_group(model, tmp_path):
    rewards = [0.5, 0.5, None, 0.5] * 2
    rows = [row.model_copy(update={"reward": reward}) for row, reward in zip(ROWS, rewards, strict=True)]
    made = grpo(job(model, tmp_path), batch(tmp_path / "1", rows))
    assert not any(tensor.any() for key, tensor in load_file(made / OPTIMISER).items() if key.endswith("exp_avg"))


def test_grpo_resumes_as_if_it_had_not_stopped(model, straight, tmp_path):
    resumed = grpo(job(model, tmp_path, start=straight / "1"), batch(tmp_path / "2"))
    for file in (WEIGHTS, OPTIMISER):
        assert_same(load_file(resumed / file), load_file(straight / "2" / file))


def test_sft_learns_only_the_replies_and_resumes_as_if_it_had_not_stopped(model, tmp_path, monkeypatch):
    from evo2.train.worker import sft

    def stop_at_three(done):
        if done == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(sft, "SAVE_EVERY_S", 0)
    settings = {"sft": {"batch": 2, "learning_rate": 0.01}}
    sft.train_sft(job(model, tmp_path / "a", "sft", **settings), batch(tmp_path / "whole"), lambda done: None)
    with pytest.raises(KeyboardInterrupt):
        sft.train_sft(job(model, tmp_path, "sft", **settings), batch(tmp_path / "resumed"), stop_at_three)
    (saved,) = tmp_path.glob("saved-*")
    sft.train_sft(job(model, tmp_path, "sft", saved, **settings), batch(tmp_path / "resumed"), lambda done: None)
    assert_same(load_file(tmp_path / "resumed" / WEIGHTS), load_file(tmp_path / "whole" / WEIGHTS))
    losses = read_adapter(tmp_path / "resumed").card.losses
    on_replies = -sum(log_probability(load(model), prompt, reply).item() for prompt, reply, *_ in WORKED[:2]) / 5
    assert (len(losses), losses[0]) == (4, pytest.approx(on_replies, rel=0.02 if ON_GPU else 1e-4))


def test_sft_has_no_loss_on_what_the_model_was_told_between_turns(model, tmp_path):
    from evo2.train.worker.sft import train_sft

    train_sft(job(model, tmp_path, "sft", sft={"batch": 1}), batch(tmp_path / "a", EPISODES[1:2]), lambda done: None)
    network = load(model)
    own = log_probability(network, EDIT, [8, 0]) + log_probability(network, [*EDIT, 8, 0, 4, 4], [9])
    assert read_adapter(tmp_path / "a").card.losses == pytest.approx([-own.item() / 3], rel=0.02 if ON_GPU else 1e-4)


def test_offloaded_activations_give_the_same_update(model, straight, tmp_path):
    made = grpo(job(model, tmp_path, start=straight / "1", offload=True), batch(tmp_path / "2"))
    assert_same(load_file(made / OPTIMISER), load_file(straight / "2" / OPTIMISER))


def test_qlora_keeps_steps_that_bfloat16_would_lose_and_its_adapter_teaches_the_full_model(straight, tmp_path):
    pytest.importorskip("bitsandbytes", reason="pip install 'evo2-harness[train-gpu]'")
    model = tmp_path / "base"
    load(save_tiny_model(model)).bfloat16().save_pretrained(model)
    settings = {"quantize": True, "grpo": {"group": 4, "learning_rate": 1e-5}}
    made = grpo(job(model, tmp_path, start=straight / "1", **settings), batch(tmp_path / "2"))
    before, after = load_file(straight / "1" / WEIGHTS), load_file(made / WEIGHTS)
    steps = torch.cat([(after[key] - before[key]).abs().flatten() for key in after])
    assert steps.median() > 1e-6 and steps.max() < 2e-5
    old, new = (log_probability(load(model, each).float(), EDIT, [5, 0]) for each in (straight / "1", made))
    assert new > old
    assert read_adapter(made).card.shifts == []


def test_a_gradient_that_is_not_finite_makes_no_adapter(model, tmp_path):
    rows = [row.model_copy(update={"reward": 1e38 * (-1) ** at}) for at, row in enumerate(ROWS)]
    with pytest.raises(BadInput, match="not finite"):
        grpo(job(model, tmp_path), batch(tmp_path / "1", rows))
    assert not (tmp_path / "1").exists()


def episodes_job(model, folder, straight, **config):
    """It resumes from the second update, and the first stands for where GRPO began."""
    config["grpo"] = {"group": 2, "learning_rate": 0.002, "temperature": 0.7}
    fields = {"kl": 0.5, "reference": straight / "1"}
    return job(model, folder, "episodes", straight / "2", **config).model_copy(update=fields)


@pytest.fixture(scope="module")
def multi_turn(model, straight, tmp_path_factory):
    folder, reported = tmp_path_factory.mktemp("multi_turn"), []
    grpo(episodes_job(model, folder, straight), batch(folder / "3", EPISODES), progress=reported.append)
    assert reported == [2]  # of five segments, after the first of two passes
    return folder / "3"


def test_a_multi_turn_update_has_its_gradient_on_the_models_own_tokens_alone(model, straight, multi_turn):
    def token_logs(network, segment):
        prompt, completion = segment.prompt_ids, segment.completion_ids
        logits = network(input_ids=torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1]
        return (logits / 0.7).log_softmax(-1)[range(len(completion)), completion]

    def gradient(mask):
        network, reference, total = load(model, straight / "2"), load(model, straight / "1"), 0
        for at, row in enumerate(EPISODES):
            rewards = [each.reward for each in EPISODES[at - at % 2 :][:2]]
            advantage = (row.reward - statistics.mean(rewards)) / (statistics.stdev(rewards) + 1e-4)
            for segment in row.segments:
                ours = token_logs(network, segment)
                gap = token_logs(reference, segment).detach() - ours
                # TRL weighs the KL estimate by the ratio of the policy to itself, which makes its gradient unbiased.
                each = (-advantage + 0.5 * (gap.exp() - gap - 1)) * (ours - ours.detach()).exp()
                total += (each * torch.tensor(mask(segment))).sum() / 12
        total.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        return {f"{name}:exp_avg": each.grad for name, each in network.named_parameters() if each.requires_grad}

    before, after = (load_file(folder / OPTIMISER) for folder in (straight / "2", multi_turn))
    taken = {key: (after[key] - 0.9 * before[key]) / 0.1 for key in after if key.endswith(":exp_avg")}
    assert_same(taken, gradient(lambda segment: segment.loss_mask), 1e-3)
    with pytest.raises(AssertionError):
        assert_same(taken, gradient(lambda segment: [1] * len(segment.loss_mask)), 0.05)


def test_merging_equal_rollouts_changes_neither_their_advantage_nor_their_kl(model, straight, tmp_path, monkeypatch):
    from evo2.train.worker.microbatches import Sample

    rows = [EPISODES[at].model_copy(update={"reward": reward}) for at, reward in [(0, 1), (0, 0), (0, 3), (1, 2)]]
    merged = grpo(episodes_job(model, tmp_path, straight), batch(tmp_path / "merged", rows))
    monkeypatch.setattr("evo2.train.worker.grpo.merge_equal", lambda segments: [Sample(*each) for each in segments])
    monkeypatch.setattr("evo2.train.worker.lora_model.can_share_prompts", lambda model: False)
    apart = grpo(episodes_job(model, tmp_path, straight), batch(tmp_path / "apart", rows))
    assert_same(load_file(merged / OPTIMISER), load_file(apart / OPTIMISER))


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")
@pytest.mark.slow
def test_two_processes_share_an_uneven_number_of_turns_and_make_the_same_update(model, straight, multi_turn, tmp_path):
    with TrainerProcess(episodes_job(model, tmp_path, straight, processes=2)) as trainer:
        trainer.train(batch(tmp_path / "3", EPISODES), lambda: None)
    assert_same(load_file(tmp_path / "3" / OPTIMISER), load_file(multi_turn / OPTIMISER), 1e-4)


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")
@pytest.mark.slow
def test_two_processes_under_accelerate_make_the_same_update_as_one(model, straight, tmp_path):
    with TrainerProcess(job(model, tmp_path, start=straight / "1", processes=2)) as trainer:
        trainer.train(batch(tmp_path / "2"), lambda: None)
    assert_same(load_file(tmp_path / "2" / OPTIMISER), load_file(straight / "2" / OPTIMISER))
    assert_same(load_file(tmp_path / "2" / WEIGHTS), load_file(straight / "2" / WEIGHTS), 1e-3)


@pytest.mark.skipif(ON_GPU, reason="it makes up a card")
@pytest.mark.slow
def test_a_trainer_that_gave_up_its_card_to_a_server_goes_on_where_it_was(model, straight, tmp_path, monkeypatch):
    card = [Gpu(0, "card", 80, 80, "GPU-test")]
    monkeypatch.setenv("EVO2_CACHE", str(tmp_path))
    monkeypatch.setattr("evo2.train.trainer_process.usable_gpus", lambda config: card)
    with TrainerProcess(job(model, tmp_path)) as trainer, closing(GpuLease("evolver", card, lambda: None)) as server:
        trainer.train(batch(tmp_path / "1"), lambda: None)
        with server.turn():
            pass
        trainer.train(batch(tmp_path / "2"), lambda: None)
    assert (tmp_path / "logs/trainer.log").read_text().count("Starting grpo") == 2
    assert_same(load_file(tmp_path / "2" / OPTIMISER), load_file(straight / "2" / OPTIMISER))


def test_a_hybrid_model_with_vision_gets_adapters_on_all_its_text_attention_and_is_served_in_process(tmp_path):
    from support.local_model import opened

    save_hybrid_model(tmp_path / "base")
    made = grpo(job(tmp_path / "base", tmp_path, modules=["q_proj", "o_proj"]), batch(tmp_path / "1"))
    trained = {
        tuple(key.split(".")[5:8]) for key, value in load_file(made / WEIGHTS).items() if "_B" in key and value.any()
    }
    linear = ("in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj")
    full = {("3", "self_attn", name) for name in ("q_proj", "o_proj")}
    assert trained == full | {(layer, "linear_attn", name) for layer in "012" for name in linear}
    assert all(key.startswith("base_model.model.model.language_model.") for key in load_file(made / WEIGHTS))
    with opened(tmp_path / "base") as served:
        assert served.adapters().load(read_adapter(made)).startswith("1-")
