"""How well racing picks the best of 16 real systems, beside the usual rules on the same pools.

Usage: racing_pools.py OUTCOMES.csv [POOLS [SEED]].
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import math

import numpy as np

from evo2.evaluate.outcome_table import read_outcomes
from support.system_pools import losses


def mean_and_error(values):
    return f"{np.mean(values):.2f} ± {np.std(values) / math.sqrt(len(values)):.2f}"


def main(path, pools=300, seed=0):
    scores = read_outcomes(Path(path)).scores
    rows = [losses(scores, int(seed), number) for number in range(int(pools))]
    found = {rule: np.array([row[rule] for row in rows]) for rule in rows[0]}
    for (name, budget), values in found.items():
        print(f"{name}, {budget} trials: {mean_and_error(values)} points below the best")
    for ours, theirs in (
        (("racing, table", 400), ("equal tasks", 1600)),
        (("racing, table", 200), ("equal tasks", 1600)),
        (("racing, table", 400), ("halving, table", 400)),
        (("racing", 400), ("halving", 400)),
    ):
        print(f"{ours} less {theirs}: {mean_and_error(found[ours] - found[theirs])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
