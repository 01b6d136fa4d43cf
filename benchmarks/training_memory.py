"""The trainer's peak memory for `paper-evotide`, traced on fake tensors, beside what Evo2 reckons.

It needs no GPU and no weights. The exit status is 1 if the strategy that Evo2 chooses for one 80 GB card takes 70 GiB
or more, or if Evo2 reckons less than a trace shows.
"""

import argparse
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from ruamel.yaml import YAML  # noqa: E402

from evo2.config.training import TrainConfig  # noqa: E402
from evo2.models.gpus import Gpu  # noqa: E402
from evo2.train.jobs import Strategy  # noqa: E402
from evo2.train.memory import ModelSize, plan_training  # noqa: E402
from support.paper_model import paper_config, trace_gib  # noqa: E402

TARGET_GIB = 70
CARD = Gpu(0, "H100 80GB", total_gib=79.6, free_gib=79.2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=64)
    parser.add_argument("--exact", action="store_true", help="trace each step of linear attention, which is slow")
    options = parser.parse_args()
    preset = YAML(typ="safe").load(ROOT / "configs/paper-evotide.yaml")
    train, tokens = TrainConfig(**preset["train"]), preset["evolver"]["context_tokens"]
    config = paper_config(options.layers)
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        size, plan = ModelSize.read(folder, train), plan_training(folder, train, tokens, [CARD])
    print(f"{size.parameters:,} parameters, and {size.adapter:,} in the adapter\nChosen: {plan.describe()}")
    is_met = plan.strategy in (Strategy(), Strategy(offload=True))
    for offload in (True, False):
        traced = trace_gib(config, train, tokens, offload=offload, replay_kernel=not options.exact)
        reckoned = size.gib(Strategy(offload=offload), tokens)
        print(f"offload={offload}: traced {traced:.1f} GiB, reckoned {reckoned:.1f}", flush=True)
        is_met &= traced <= reckoned and (offload != plan.strategy.offload or traced < TARGET_GIB)
    return not is_met


if __name__ == "__main__":
    sys.exit(main())
