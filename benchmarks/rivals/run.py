"""Evo2, GEPA and OpenEvolve at equal budgets of executor tokens. Usage: run.py FOLDER SEED [key.path=value ...]

The evolver is scripted, so this measures the machinery: what each system does with the same blind edits.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from evolver import FILE, Evolver
from meter import Meter

import evo2
from evo2.evaluate.context import RunContext
from evo2.evaluate.evaluator import task_scores
from evo2.evaluate.inputs import RunInputs
from evo2.evaluate.stats import paired_gain
from evo2.search.tree import Tree
from evo2.store.run import RunStore
from evo2.suites.split import split_tasks
from support.fake_openai import FakeOpenAI

HERE = Path(__file__).resolve().parent
BUDGETS = (80_000, 40_000, 25_000)
PROPOSALS = 60
RIVALS = {"gepa": "gepa==0.1.4", "openevolve": "openevolve==0.4.1"}
ROOT, SEED = Path(sys.argv[1]).resolve(), int(sys.argv[2])
FOLDER = ROOT / f"seed-{SEED}"


def campaign(**settings):
    sets = [f"{key.replace('__', '.')}={json.dumps(value, default=str)}" for key, value in settings.items()]
    return evo2.load_campaign(HERE / "campaign.yaml", [*sys.argv[3:], f"seed={SEED}", *sets])


def ours(inputs, split):
    """A search for each budget, with no test tasks. Only the first is timed, as the others replay it."""
    (FOLDER / "split.json").write_text(json.dumps({**split.ids(), "test": []}))
    picks, notes = {}, []
    for budget in BUDGETS:
        server, out = FakeOpenAI(Evolver("evo2", inputs.harness, SEED)), FOLDER / f"evo2-{budget}"
        settings = campaign(
            evolver={"model": "standin", "base_url": server.url},
            tasks__split_file=FOLDER / "split.json",
            budget__tokens=budget,
            replay_from=[FOLDER / f"evo2-{each}" for each in picks],
            bill_replayed=True,
        )
        result = evo2.run_search(settings, out)
        server.close()
        with RunStore(out) as run:
            picks[budget] = Tree(run).harness(Tree(run)[result.best]).files[FILE].text
            proposals = sum(each.step != "reflect" for each in run.exchanges())
        notes.append(note(result.usage.executor_tokens, proposals, result.usage.seconds))
    return picks, notes[0]


def rival(name, inputs, split):
    """One run, read at each budget. It is ended once it has spent the largest."""
    python, out, ids = ROOT / name / "bin/python", FOLDER / name, split.ids()
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", ROOT / name], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", RIVALS[name]], check=True)
    shutil.rmtree(out, ignore_errors=True)
    with RunContext.open(inputs, out / "meter", "eval", None) as context:
        meter = Meter(context, ids["select" if name == "gepa" else "search"])
        evolver = Evolver(name, inputs.harness, SEED)

        def serve(request):
            if request.path.endswith("/score"):
                return {"outcomes": meter.score(request.body["source"], request.body["tasks"])}
            return evolver(request)

        server = FakeOpenAI(serve)
        (out / FILE).write_bytes(inputs.harness.files[FILE].data)
        job = {"url": server.url, "seed": SEED, "program": FILE, "proposals": PROPOSALS, **ids, "test": []}
        env = {**os.environ, "RIVAL_JOB": json.dumps(job), "PYTHONPATH": str(HERE)}
        began, command = time.monotonic(), [python, HERE / f"with_{name}.py"]
        with (out / "log").open("w") as log:
            process = subprocess.Popen(command, cwd=out, env=env, stdout=log, stderr=log, start_new_session=True)
        try:
            while process.poll() is None and meter.spent <= BUDGETS[0]:
                time.sleep(0.1)
            said = note(meter.spent, evolver.proposals, time.monotonic() - began)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        if process.wait() > 0:
            sys.exit(f"{name} failed; see {out / 'log'}")
        server.close()
        with meter.lock:
            return {budget: meter.pick(budget) for budget in BUDGETS}, said


def note(tokens, proposals, seconds):
    return f"{tokens:,} tokens, {proposals} proposals, {seconds:.0f} s"


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    inputs = RunInputs.load(campaign())
    split = split_tasks(inputs.suite.tasks, inputs.campaign.tasks, SEED)
    found = {"evo2": ours(inputs, split), **{name: rival(name, inputs, split) for name in RIVALS}}
    groups = {task.id: task.group for task in split.test}
    with RunContext.open(inputs, FOLDER / "test", "eval", None) as context:
        meter = Meter(context, [])

        def test(source):
            return task_scores(context.evaluator.score(meter.harness(source), split.test))

        print(f"seed harness: {100 * sum(test(inputs.harness.files[FILE].text).values()) / len(groups):.1f}")
        for name, (picks, said) in found.items():
            print(f"{name}: {said}")
            for budget in sorted(BUDGETS):
                scores = test(picks[budget])
                gap = paired_gain(test(found["evo2"][0][budget]), scores, groups, SEED)
                less = f", less Evo2's {100 * gap.gain:+.1f} ({100 * gap.low:+.1f} to {100 * gap.high:+.1f})"
                print(f"  {budget:,}: {100 * sum(scores.values()) / len(groups):.1f}{less * (name != 'evo2')}")


if __name__ == "__main__":
    main()
