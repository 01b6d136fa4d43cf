"""How soon the viewer is usable on 1,000 variants and 100,000 trials. Usage: viewer_speed.py FOLDER

The run is a real, tiny search with a scripted model, grown with made-up variants and scores.
"""

import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from playwright.sync_api import sync_playwright

from evo2.core.records import Decision, Iteration, Usage
from evo2.report.viewer.page import write_report
from evo2.store.run import RunStore
from evo2.store.state import SplitIds
from support.campaign import ToyCampaign, by_role
from support.fake_openai import FakeOpenAI

VARIANTS, TASKS, EACH, ROUNDS = 1000, 250, 100, 5


def grow(folder):
    folder.mkdir(parents=True)
    toy, rng = ToyCampaign(folder, FakeOpenAI(by_role())), random.Random(0)
    seed, model = nodes = toy.search().nodes
    tasks = [f"suite/task-{number}" for number in range(TASKS)]
    with RunStore(toy.out, writable=True) as run, run.db.transaction():
        trial = run.trials(model.harness)[0]
        trace = run.trace_path(trial)
        run.db.rows("DELETE FROM trials")
        for number in range(2, VARIANTS):
            place = {"id": f"{number}a", "parent": rng.choice(nodes[-200:]).id, "harness": f"{number:020x}"}
            place |= {"donor": rng.choice(nodes).id} if number % 10 == 0 else {"adopted": [f"strategy-{number % 19}"]}
            facts = {
                "score": rng.uniform(0.2, 0.7),
                "exact": False,
                "tasks": EACH,
                "tokens_per_task": rng.random() * 9e4,
            }
            nodes.append(model.model_copy(update={**place, **facts, "spent": Usage(usd=number)}))
            run.save_node(nodes[-1])
            decision = Decision(action="revise", directive="Try something else. " * 20)
            run.save_iteration(Iteration(number=number, parent=place["parent"], decision=decision, done=True))
        for node in nodes:
            (toy.out / "traces" / node.harness).mkdir(exist_ok=True)
            own = shutil.copy(trace, toy.out / "traces" / node.harness / "shared")
            for task in rng.sample(tasks, EACH):
                made = trial.model_copy(update={"harness": node.harness, "task": task, "score": rng.randint(0, 1)})
                run.db.rows("INSERT INTO trials VALUES (?, ?, 0, ?)", node.harness, task, made.model_dump_json())
                os.link(own, run.trace_path(made))
    with RunStore(toy.out, writable=True) as run:
        run.state.split = SplitIds(search=tasks)
        began = time.monotonic()
        write_report(run)
        print(f"report.html of {seed.id}'s {len(nodes)} variants: written in {time.monotonic() - began:.1f} s")


def visit(browser, address):
    """Seconds from asking for the page to a variant's diff; and from there to the traces of a task that it fixed."""
    page = browser.new_page()
    began = time.monotonic()
    page.goto(address)
    page.locator('#tree a[data-node="1a"]').click()
    page.locator("#part .diff").wait_for()
    usable = time.monotonic()
    page.locator("#part .links a").first.click()
    page.locator("#part-trial").wait_for()
    ended = time.monotonic()
    page.close()
    return usable - began, ended - usable


def served(browser, run):
    """From a new server, which has read nothing yet. Its own start comes first."""
    began = time.monotonic()
    with subprocess.Popen([sys.executable, "-m", "evo2", "view", run], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http\S+", server.stdout.readline())[0]
            return time.monotonic() - began, *visit(browser, address)
        finally:
            server.terminate()


def main(folder):
    if not folder.exists():
        grow(folder)
    report = folder / "run/report.html"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        live = [served(browser, folder / "run") for _ in range(ROUNDS)]
        saved = [visit(browser, report.as_uri()) for _ in range(ROUNDS)]
    start, usable, traces = map(statistics.median, zip(*live, strict=True))
    print(f"evo2 view: starts in {start:.2f} s; to a diff {usable:.2f} s; on to two traces {traces:.2f} s")
    usable, traces = map(statistics.median, zip(*saved, strict=True))
    print(f"report.html, {report.stat().st_size >> 20} MB: to a diff {usable:.2f} s; on to two traces {traces:.2f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
