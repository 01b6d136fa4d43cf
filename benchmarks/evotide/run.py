"""Train SmolLM2-135M as an evolver on two cores, and judge it. Each stage resumes.

Usage: run.py FOLDER [STAGE ...], of: teach sft grpo compare search
"""

import itertools
import json
import random
import shlex
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults import KEPT_OUT, TAUGHT, write_harness

import evo2
from evo2.report.summary import summary, verdict_lines

HERE = Path(__file__).resolve().parent
TEACHER_RUNS = 72
FOLDER = Path(sys.argv[1]).resolve()


def campaign(**settings):
    """Every run replays the executor's replies from the stages before it."""
    earlier = [FOLDER / name for name in ("teacher/000", "sft", "grpo", "taught-kinds", "kept-out-kinds")]
    earlier += sorted(FOLDER.glob("teacher/00[1-9]"))
    settings = {"replay_from": [run for run in earlier if (run / "report.html").exists()], **settings}
    sets = [f"{key.replace('__', '.')}={json.dumps(value, default=str)}" for key, value in settings.items()]
    return evo2.load_campaign(HERE / "campaign.yaml", sets)


def show(progress):
    if progress.message:
        print(f"  {progress.message}", flush=True)


def teach():
    """One iteration from each seed: every fault alone, then a mix of none, one and two."""
    pairs = [(a, b) for a, b in itertools.combinations(TAUGHT, 2) if TAUGHT[a].line != TAUGHT[b].line]
    pairs.remove(("short-replies", "no-task"))
    rng, singles = random.Random(0), [(kind,) for kind in TAUGHT]
    plans = [(), *singles] + [rng.choice([*[()] * 6, *singles * 2, *pairs]) for _ in range(TEACHER_RUNS - 8)]

    def one(number):
        seed = FOLDER / "seeds" / f"{number:03}"
        mends = seed.with_suffix(".json")
        text = json.dumps(write_harness(seed, plans[number], unseen=False))
        mends.write_text(text)
        evolver = {"command": shlex.join([sys.executable, "-S", "teacher.py", str(mends)])}
        settings = campaign(harness=seed, evolver=evolver, search__iterations=1, tasks__split={"search": 16})
        result = evo2.run_search(settings, FOLDER / "teacher" / seed.name)
        print(seed.name, plans[number], [node.score for node in result.nodes], flush=True)

    for number in range(10):  # these pay for the executor calls that the rest replay
        one(number)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(one, range(10, TEACHER_RUNS)))


def train(name, **settings):
    settings = campaign(harness=FOLDER / "seeds/000", train__runs=[FOLDER / "teacher/*"], **settings)
    print(summary(evo2.run_train(settings, FOLDER / name, on_progress=show)))


def sft():
    train("sft", train__grpo__rounds=0)


def grpo():
    pool = {"root_chance": 0.7, "others_per_depth": 20}  # most faults are in the seeds
    train("grpo", evolver__adapter=FOLDER / "sft", train__sft__epochs=0, search__pool=pool)


def evolvers():
    base = campaign().evolver.model_dump(exclude_defaults=True)
    adapters = {"untrained": None, "sft": FOLDER / "sft", "sft-grpo": FOLDER / "grpo"}
    return {name: {**base, "adapter": adapter} for name, adapter in adapters.items()}


def unseen(kinds, copies, label):
    folders = [FOLDER / "unseen" / f"{label}-{kind}-{copy}" for kind in kinds for copy in range(copies)]
    for folder, kind in zip(folders, (kind for kind in kinds for _ in range(copies)), strict=True):
        write_harness(folder, [kind], unseen=True)
    return folders


def compare():
    for name, kinds, copies in (("taught-kinds", TAUGHT, 2), ("kept-out-kinds", KEPT_OUT, 2)):
        parents = unseen(kinds, copies, "parent")
        settings = campaign(harness=parents[0], compare={"evolvers": evolvers(), "parents": parents, "samples": 3})
        print(name, summary(evo2.run_compare(settings, FOLDER / name, on_progress=show)), sep="\n")


def search():
    """All at once, so that the evolvers' replies are decoded in batches."""

    def one(seed, name):
        terms = {"budget": {"tokens": 80_000}, "bill_replayed": True, "search__iterations": 8, "sandbox__workers": 4}
        settings = campaign(harness=seed, evolver=evolvers()[name], **terms)
        result = evo2.run_search(settings, FOLDER / "searches" / f"{seed.name}-{name}")
        print(seed.name, name, *verdict_lines(result.verdict), f"{result.usage.tokens:,} tokens", flush=True)

    pairs = itertools.product(unseen(["prose", "clipped-code", "saves-prompt"], 1, "seed"), ("untrained", "sft-grpo"))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda pair: one(*pair), pairs))


if __name__ == "__main__":
    stages = {stage.__name__: stage for stage in (teach, sft, grpo, compare, search)}
    for name in sys.argv[2:] or stages:
        began = time.monotonic()
        stages[name]()
        print(f"{name}: {(time.monotonic() - began) / 60:.1f} min", flush=True)
