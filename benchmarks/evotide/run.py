"""Train SmolLM2-135M as an evolver on a CPU, and judge it on held-out harnesses. Each stage resumes.

Usage: run.py FOLDER [STAGE ...], of: teach sft:SEED grpo:SEED compare search results

The measure was fixed before any held-out harness was shown to a model. It is the mean reward of SFT + GRPO less that of
SFT, paired by harness, over all held-out harnesses and the three training seeds.
"""

import json
import os
import shlex
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

import numpy as np
from faults import KINDS, PRACTISED, TAUGHT, UNSEEN, write_files, write_harness

import evo2
from evo2.core.harness import load_harness
from evo2.core.text import digest
from evo2.evaluate.stats import across_seeds
from evo2.report.summary import summary, verdict_lines
from evo2.store.run import RunStore
from evo2.train.records import RolloutGroup

HERE = Path(__file__).resolve().parent
FOLDER = Path(sys.argv[1]).resolve()
SEEDS = (0, 1, 2)
TEACHER_RUNS_PER_KIND = 32
PARENTS_PER_KIND = 15
HELD_OUT_PER_KIND = 8
STRICT = [
    'reply = ask(task["instruction"])',
    'before, code, after = reply.split("```")',
    'assert code.startswith("python")',
    'open("solution.py", "w").write(code.removeprefix("python"))',
]
"""A harness that passes a task only if every harness without a fault does."""


def campaign(seed=0, **settings):
    """Return the campaign, which replays the executor's replies from the screening of tasks."""
    screened = FOLDER / f"screen-{seed}"
    settings = {"seed": seed, "replay_from": [screened] * (screened / "report.html").exists(), **settings}
    sets = [f"{key.replace('__', '.')}={json.dumps(value, default=str)}" for key, value in settings.items()]
    return evo2.load_campaign(HERE / "campaign.yaml", sets)


def show(progress):
    if progress.message:
        print(f"  {progress.message}", flush=True)


def screen(seed, **settings):
    """Return the tasks that the executor solves, since on the others no edit can matter."""
    if not (FOLDER / f"screen-{seed}" / "report.html").exists():
        write_files(FOLDER / "strict", STRICT)
        settings = campaign(seed, harness=FOLDER / "strict", sandbox__workers=48, **settings)
        evo2.run_eval(settings, FOLDER / f"screen-{seed}")
    return sorted(trial.task for trial in evo2.read_run(FOLDER / f"screen-{seed}").trials if trial.score == 1)


def tasks(use):
    """Return the tasks' settings. Training, the comparison and the searches share only the search task."""
    search, *solved = screen(0, tasks__split={"search": 48})
    spare = {"train": solved[:2], "compare": solved[2:4]}.get(use, [])
    split = {"search": [search], **({"select": solved[4:5], "test": solved[5:]} if use == "search" else {})}
    if not (file := FOLDER / f"split-{use}.json").exists():
        file.write_text(json.dumps(split))
    return {"tasks__split_file": file, "tasks__ids": [*spare, *(task for side in split.values() for task in side)]}


def harnesses(label, kinds, copies):
    """Write harnesses, and return the edit that fixes each, by its folder."""
    folders = {FOLDER / label / f"{label}-{kind}-{copy}": kind for copy in range(copies) for kind in kinds}
    return {folder: write_harness(folder, kind, held_out=label.startswith("held")) for folder, kind in folders.items()}


def teach():
    """Run a search of one iteration from each harness of a taught kind. The teacher only prints the known fix."""
    settings = tasks("teach")
    for folder, fix in harnesses("taught", TAUGHT, TEACHER_RUNS_PER_KIND).items():
        if not (FOLDER / "teacher" / folder.name / "report.html").exists():
            evolver = {"command": shlex.join(["printf", "%s", fix])}
            teacher = campaign(harness=folder, evolver=evolver, search__iterations=1, **settings)
            result = evo2.run_search(teacher, FOLDER / "teacher" / folder.name)
            print(folder.name, [node.score for node in result.nodes], flush=True)


def train(seed, name, **settings):
    settings = campaign(seed, **tasks("train"), **settings)
    print(summary(evo2.run_train(settings, FOLDER / f"{name}-{seed}", on_progress=show)))


def sft(seed):
    train(seed, "sft", harness=FOLDER / "strict", train__runs=[FOLDER / "teacher/*"], train__grpo__rounds=0)


def grpo(seed):
    ids = tasks("train")["tasks__ids"]
    assert set(ids) <= set(screen(seed, tasks__ids=ids)), "with this random seed the executor fails a reward task"
    first, *parents = harnesses("parents", TAUGHT | PRACTISED, PARENTS_PER_KIND)
    settings = {"evolver__adapter": FOLDER / f"sft-{seed}", "train__sft__epochs": 0, "search__pool__root_chance": 1}
    train(seed, "grpo", harness=first, train__parents=parents, **settings)


def evolver(adapter):
    return {**campaign().evolver.model_dump(exclude_defaults=True), "adapter": adapter and FOLDER / adapter}


def compare():
    names = [f"{stage}-{seed}" for seed in SEEDS for stage in ("sft", "grpo")]
    parents = list(harnesses("held-out", KINDS, HELD_OUT_PER_KIND))
    evolvers = {name: evolver(name) for name in names}
    settings = {"harness": parents[0], "compare__evolvers": evolvers, "compare__parents": parents}
    settings = campaign(train__reward__tasks=2, **settings, **tasks("compare"))
    print(summary(evo2.run_compare(settings, FOLDER / "compare", on_progress=show)))


def search():
    """Search from a new harness of each kind. Several searches run at once, so replies are decoded in batches."""
    settings = {"budget": {"tokens": 10_000}, "bill_replayed": True, **tasks("search")}
    folders = harnesses("held-for-search", KINDS, 1)

    def one(folder, adapter):
        out = FOLDER / "searches" / f"{folder.name}-{adapter or 'untrained'}"
        result = evo2.run_search(campaign(harness=folder, evolver=evolver(adapter), **settings), out)
        print(out.name, *verdict_lines(result.verdict), f"{result.usage.tokens:,} tokens", flush=True)
        return result

    for adapter in (None, "grpo-0"):
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(one, folders, [adapter] * len(folders)))
        shown, tokens = sum(each.verdict.shown for each in found), fmean(each.usage.tokens for each in found)
        print(f"{adapter or 'untrained'}: {shown} of {len(found)} searches show a gain, for {tokens:,.0f} tokens each")


def results():
    """Print the comparison by class of fault, with an interval over both the harnesses and the training seeds."""
    groups = defaultdict(dict)
    with RunStore(FOLDER / "compare") as run:
        folders = harnesses("held-out", KINDS, HELD_OUT_PER_KIND)
        kinds = {load_harness(str(each)).digest: each.name[len("held-out-") : -2] for each in folders}
        kind_of = {node.id: kinds[node.harness] for node in run.nodes()}
        for name in run.state.evolvers:
            groups[name] = {each.base: each.samples for each in run.records(RolloutGroup, f"group/{digest(name)[:8]}")}

    measures = {
        "reward": lambda sample: sample.reward,
        "share of edits that fix": lambda sample: (sample.gain or 0) > 0,
    }
    classes = {"all": KINDS, "taught": TAUGHT, "practised": PRACTISED, "unseen": UNSEEN}
    for label, chosen in (classes | {kind: [kind] for kind in KINDS}).items():
        parents = [parent for parent, kind in kind_of.items() if kind in chosen]
        print(f"{label}: {len(parents)} harnesses")
        for name, measure in measures.items():
            before, after = (
                np.array([[fmean(map(measure, groups[f"{stage}-{n}"][each])) for each in parents] for n in SEEDS])
                for stage in ("sft", "grpo")
            )
            by_seed = (after - before).mean(axis=1)
            pairs = [pair for row in after - before for pair in zip(parents, row, strict=True)]
            gain = across_seeds(list(by_seed), [pairs], (-1.5, 1.5) if name == "reward" else (-1, 1))
            print(f"  {name}: {before.mean():.2f} after SFT, {after.mean():.2f} after GRPO, a gain of", end=" ")
            print(f"{gain.mean:+.2f} ({gain.low:+.2f} to {gain.high:+.2f}); by seed {by_seed.round(2)}")


if __name__ == "__main__":
    stages = {stage.__name__: stage for stage in (teach, sft, grpo, compare, search, results)}
    by_seed = [f"{name}:{seed}" for seed in SEEDS for name in ("sft", "grpo")]
    for name in sys.argv[2:] or ["teach", *by_seed, "compare", "search", "results"]:
        stage, *seed = name.split(":")
        began = sum(os.times()[:4])
        stages[stage](*map(int, seed))
        print(f"{name}: {sum(os.times()[:4]) - began:.0f} CPU-seconds outside sandboxes", flush=True)
