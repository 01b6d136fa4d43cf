"""One real update of the paper's architecture, with random weights. It needs an 80 GB GPU, and 55 GB of disk."""

import math

import pytest

from evo2.core.adapters import WEIGHTS, read_adapter
from evo2.models.gpus import visible_gpus
from evo2.train.jobs import TrainRow
from evo2.train.memory import plan_training
from support.tiny_model import save_tiny_model
from support.trainer_jobs import batch, grpo, job, torch

GIB = 2**30
ROW_TOKENS, REPLY_TOKENS = 16384, 4096


@pytest.mark.slow
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_an_update_of_the_papers_model_takes_no_more_than_was_reckoned(tmp_path):
    import transformers
    from safetensors.torch import load_file

    from support.paper_model import paper_config

    if torch.cuda.get_device_properties(0).total_memory < 78 * GIB:
        pytest.skip("needs an 80 GB GPU")
    gpus, model, config = visible_gpus()[:1], save_tiny_model(tmp_path / "base"), paper_config()
    (model / "model.safetensors").unlink()
    with torch.device("cuda"):
        transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16).save_pretrained(model)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()

    update = job(model, tmp_path, rank=32, grpo={"group": 2})
    plan = plan_training(str(model), update.config, ROW_TOKENS, gpus)
    tokens = torch.randint(config.text_config.vocab_size - 1000, (2, ROW_TOKENS)).tolist()
    rows = [TrainRow.single_turn(row[:-REPLY_TOKENS], row[-REPLY_TOKENS:], at) for at, row in enumerate(tokens)]
    fields = {"strategy": plan.strategy, "groups": 1, "max_tokens": REPLY_TOKENS}
    made = grpo(update.model_copy(update=fields), batch(tmp_path / "1", rows))

    peak = torch.cuda.max_memory_allocated() / GIB
    print(f"{plan.describe()}; the update took {peak:.1f} GiB")
    assert not plan.strategy.quantize
    assert peak <= min(plan.gib, 70)
    assert math.isfinite(read_adapter(made).card.losses[0])
    assert all(weight.any() for name, weight in load_file(made / WEIGHTS).items() if "in_proj_qkv.lora_B" in name)
