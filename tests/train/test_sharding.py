"""A model sharded over two processes gets the update that one process gives it. Without GPUs, they talk by gloo."""

import re

import pytest

from evo2.core.adapters import WEIGHTS, read_adapter
from evo2.train.jobs import OPTIMISER
from evo2.train.trainer_process import TrainerProcess
from support.tiny_model import save_tiny_model
from support.trainer_jobs import EPISODES, ON_GPU, ROWS, assert_same, batch, grpo, job, save_hybrid_model, torch

load_file = pytest.importorskip("safetensors.torch").load_file
pytestmark = pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")


def train_sharded(job, *batches):
    with TrainerProcess(job) as trainer:
        for each in batches:
            trainer.train(each, lambda: None)
    held = re.findall(r"holds ([\d,]+) bytes", (job.logs / "trainer.log").read_text())
    whole = sum(weight.nbytes for weight in load_file(f"{job.model}/model.safetensors").values())
    assert len(held) == 2
    assert all(int(each.replace(",", "")) < 0.6 * whole for each in held)
    return batches[-1].to


def assert_same_adapter(ours, theirs):
    assert_same(load_file(ours / WEIGHTS), load_file(theirs / WEIGHTS), 1e-3)
    ours, theirs = read_adapter(ours).card, read_adapter(theirs).card
    tolerance = 0.05 if ON_GPU else 1e-3
    assert ours.losses == pytest.approx(theirs.losses, rel=tolerance, abs=1e-6)
    assert ours.shifts == pytest.approx(theirs.shifts, abs=tolerance * max(map(abs, theirs.shifts)))


@pytest.mark.slow
def test_sft_with_tied_embeddings_and_a_batch_that_two_cannot_share_evenly(tmp_path):
    import transformers

    from evo2.train.worker.sft import train_sft

    model = save_tiny_model(tmp_path / "base")
    config = transformers.AutoConfig.from_pretrained(model, tie_word_embeddings=True)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(model)
    settings, rows = {"sft": {"batch": 3, "learning_rate": 0.01}}, ROWS + EPISODES
    train_sft(job(model, tmp_path, "sft", **settings), batch(tmp_path / "one", rows), lambda done: None)
    sharded = job(model, tmp_path, "sft", processes=2, shard=True, **settings)
    assert_same_adapter(train_sharded(sharded, batch(tmp_path / "two", rows)), tmp_path / "one")


def test_grpo_of_a_hybrid_model_with_kl_offloading_and_three_groups_of_uneven_turns(tmp_path):
    model, rows = save_hybrid_model(tmp_path / "base"), EPISODES + ROWS[:2]

    def episodes(**strategy):
        settings = {"group": 2, "learning_rate": 0.002, "temperature": 0.7}
        return job(model, tmp_path, "episodes", grpo=settings, **strategy).model_copy(update={"kl": 0.5, "groups": 3})

    one = grpo(episodes(), batch(tmp_path / "a", rows), batch(tmp_path / "one", rows))
    sharded = episodes(processes=2, shard=True, offload=True)
    two = train_sharded(sharded, batch(tmp_path / "b", rows), batch(tmp_path / "two", rows))
    assert_same_adapter(two, one)
    # Adam's step hides the gradient's scale, and its moments show it.
    assert_same(load_file(two / OPTIMISER), load_file(one / OPTIMISER), 1e-3)
