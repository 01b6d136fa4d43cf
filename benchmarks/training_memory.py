"""Peak GPU memory of the trainer under configs/paper-evotide.yaml, with random weights in the shape of its 27B model.

Every row fills the context, so this is the worst case. It needs one GPU, and says nothing about learning.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers

import evo2
from evo2.core.adapters import Card
from evo2.train.jobs import Job, Order, Row
from evo2.train.worker.grpo import train_grpo
from evo2.train.worker.network import Network
from evo2.train.worker.sft import train_sft

ROOT = Path(__file__).resolve().parents[1]
SHAPE = {
    "vocab_size": 248_320,
    "hidden_size": 5120,
    "intermediate_size": 17_408,
    "num_hidden_layers": 64,
    "num_attention_heads": 24,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_value_heads": 48,
}


def random_base(network):
    config = transformers.Qwen3_5Config(text_config=SHAPE, vision_config={"out_hidden_size": SHAPE["hidden_size"]})
    with torch.device("cuda"):
        base = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    print(f"{base.num_parameters() / 1e9:.1f} billion weights, {torch.cuda.memory_allocated() / 2**30:.1f} GiB")
    return base


def main(stage, folder):
    sys.path.insert(0, str(ROOT / "tests"))
    from pupil import save_pupil

    Network._base = random_base
    campaign = evo2.load_campaign(ROOT / "configs/paper-evotide.yaml", ["train.grpo.group=2", "train.sft.batch=2"])
    reply = campaign.evolver.max_tokens
    prompt = campaign.evolver.context_tokens - reply
    rows = [Row(prompt=[1] * prompt, reply=[2 + n % 2] * reply, reward=n % 2) for n in range(4)]
    settings = {"config": campaign.train, "max_tokens": reply, "seed": 0, "start": None, "resumes": False}
    job = Job(stage=stage, model=str(save_pupil(folder / "tokenizer")), logs=folder, **settings)
    card = Card(model="random", probe_prompt=[1, 2], probe_reply=[3])
    orders = [Order(rows=rows, card=card, to=folder / name, metrics={}) for name in "12"]
    began = time.monotonic()
    if stage == "sft":
        train_sft(job, orders[0], lambda done: None)
    else:
        with contextlib.suppress(StopIteration):
            train_grpo(job, iter(orders))
    peak = torch.cuda.max_memory_allocated() / 2**30
    print(
        f"{stage} on {torch.cuda.get_device_name()}: two updates, {time.monotonic() - began:.0f} s, peak {peak:.1f} GiB"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
