"""Train SmolLM2-135M as an evolver on a CPU, and judge it on held-out harnesses. Each stage resumes.

Usage: run.py FOLDER [STAGE ...], of: teach sft:SEED long:SEED grpo:SEED compare:SEED search results

The measure was fixed before any held-out harness was shown to a model. It is the mean reward of SFT + GRPO less that of
SFT, paired by harness, over the `held-out` harnesses and the three training seeds.
"""

import json
import os
import shlex
import sys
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
STAGES = ("sft", "long", "grpo")
TEACHER_RUNS_PER_KIND = 32
PARENTS_PER_KIND = 15
HELD_OUT_PER_KIND = {"held-out": 8, "held-new": 3}
"""The first have new names, and the second new forms of line too."""
LONG_SFT_EPOCHS = 3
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
    options = {"held_out": label.startswith("held"), "new_forms": label == "held-new"}
    return {folder: write_harness(folder, kind, **options) for folder, kind in folders.items()}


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


def sft(seed, name="sft", **settings):
    train(seed, name, harness=FOLDER / "strict", train__runs=[FOLDER / "teacher/*"], train__grpo__rounds=0, **settings)


def long(seed):
    """A control: would more SFT have done as well as GRPO?"""
    sft(seed, "long", train__sft__epochs=LONG_SFT_EPOCHS)


def grpo(seed):
    ids = tasks("train")["tasks__ids"]
    assert set(ids) <= set(screen(seed, tasks__ids=ids)), "with this random seed the executor fails a reward task"
    first, *parents = harnesses("parents", TAUGHT | PRACTISED, PARENTS_PER_KIND)
    settings = {"evolver__adapter": FOLDER / f"sft-{seed}", "train__sft__epochs": 0, "search__pool__root_chance": 1}
    train(seed, "grpo", harness=first, train__parents=parents, **settings)


def evolver(adapter):
    return {**campaign().evolver.model_dump(exclude_defaults=True), "adapter": adapter and FOLDER / adapter}


def held_out():
    return [folder for label, copies in HELD_OUT_PER_KIND.items() for folder in harnesses(label, KINDS, copies)]


def compare(seed):
    """Have this training seed's evolvers edit every held-out harness."""
    evolvers, parents = {stage: evolver(f"{stage}-{seed}") for stage in STAGES}, held_out()
    settings = {"harness": parents[0], "compare__evolvers": evolvers, "compare__parents": parents}
    settings = campaign(train__reward__tasks=2, **settings, **tasks("compare"))
    print(summary(evo2.run_compare(settings, FOLDER / f"compare-{seed}", on_progress=show)))


def search():
    """Search from a new harness of each kind. Several searches run at once, so replies are decoded in batches."""
    settings = {"budget": {"tokens": 10_000}, "bill_replayed": True, **tasks("search")}
    folders = harnesses("held-for-search", KINDS, 1)

    def one(folder, adapter):
        out = FOLDER / "searches" / f"{folder.name}-{adapter or 'untrained'}"
        result = evo2.run_search(campaign(harness=folder, evolver=evolver(adapter), **settings), out)
        print(out.name, *verdict_lines(result.verdict), f"{result.usage.tokens:,} tokens", flush=True)
        return result

    for adapter in (None, *(f"{stage}-{seed}" for seed in SEEDS for stage in ("sft", "grpo"))):
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(one, folders, [adapter] * len(folders)))
        shown, tokens = sum(each.verdict.shown for each in found), fmean(each.usage.tokens for each in found)
        print(f"{adapter or 'untrained'}: {shown} of {len(found)} searches show a gain, for {tokens:,.0f} tokens each")


def rewards(seed, stage):
    """Return the replies of one evolver, by the name of the held-out harness."""
    names = {load_harness(str(each)).digest: each.name for each in held_out()}
    with RunStore(FOLDER / f"compare-{seed}") as run:
        name_of = {node.id: names[node.harness] for node in run.nodes()}
        return {name_of[each.base]: each.samples for each in run.records(RolloutGroup, f"group/{digest(stage)[:8]}")}


def results():
    """Print the comparison by class of fault, with intervals over both the harnesses and the training seeds."""
    samples = {stage: [rewards(seed, stage) for seed in SEEDS] for stage in STAGES}

    def means(stage, parents, measure):
        return np.array([[fmean(map(measure, by_name[each])) for each in parents] for by_name in samples[stage]])

    def gain(differences, groups):
        pairs = [pair for row in differences for pair in zip(groups, row, strict=True)]
        found = across_seeds(list(differences.mean(axis=1)), [pairs], (-1.5, 1.5))
        return f"{found.mean:+.2f} ({found.low:+.2f} to {found.high:+.2f})"

    def kind_of(name):
        return name.split("-", 2)[2].rpartition("-")[0]

    classes = {"all": KINDS, "taught": TAUGHT, "practised": PRACTISED, "unseen": UNSEEN}
    for label in HELD_OUT_PER_KIND:
        for title, kinds in (classes | {kind: [kind] for kind in KINDS}).items():
            parents = [name for name in samples["sft"][0] if name.startswith(label) and kind_of(name) in kinds]
            fixes = (f"{each} {means(each, parents, lambda s: (s.gain or 0) > 0).mean():.0%}" for each in STAGES)
            print(f"{label}, {title}: {len(parents)} harnesses. Edits that fix:", ", ".join(fixes))
            reward = {stage: means(stage, parents, lambda sample: sample.reward) for stage in STAGES}
            for stage in STAGES[:-1] if title in classes else ():
                change = reward["grpo"] - reward[stage]
                print(f"  Reward {reward[stage].mean():.2f} after {stage}, {reward['grpo'].mean():.2f} after grpo:")
                print(f"    {gain(change, parents)}; by seed {change.mean(axis=1).round(2)}")
                print(f"    {gain(change, list(map(kind_of, parents)))} if each kind counts as one draw")


if __name__ == "__main__":
    stages = {stage.__name__: stage for stage in (teach, sft, long, grpo, compare, search, results)}
    by_seed = [f"{name}:{seed}" for seed in SEEDS for name in (*STAGES, "compare")]
    for name in sys.argv[2:] or ["teach", *by_seed, "search", "results"]:
        stage, *seed = name.split(":")
        began = sum(os.times()[:4])
        stages[stage](*map(int, seed))
        print(f"{name}: {sum(os.times()[:4]) - began:.0f} CPU-seconds outside sandboxes", flush=True)
