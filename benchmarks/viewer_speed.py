"""How soon the viewer is usable on 1,000 variants and 100,000 trials. Usage: viewer_speed.py FOLDER [ROUNDS]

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

VARIANTS, TASKS, EACH = 1000, 250, 100
SET_FILTER = """async ([name, value]) => {
  const began = performance.now(), field = document.querySelector(`#filters [name=${name}]`);
  field.value = value;
  field.dispatchEvent(new Event("input", { bubbles: true }));
  await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
  return (performance.now() - began) / 1000;
}"""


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
                score = rng.randint(0, 1)
                feedback = "" if score else f"AssertionError in case {rng.randrange(20)} of {task}\n" + "  frame\n" * 30
                made = trial.model_copy(
                    update={"harness": node.harness, "task": task, "score": score, "feedback": feedback}
                )
                run.db.rows("INSERT INTO trials VALUES (?, ?, 0, ?)", node.harness, task, made.model_dump_json())
                os.link(own, run.trace_path(made))
    with RunStore(toy.out, writable=True) as run:
        run.state.split = SplitIds(search=tasks)
        began = time.monotonic()
        write_report(run)
        print(f"report.html of {seed.id}'s {len(nodes)} variants: written in {time.monotonic() - began:.1f} s")


def visit(page, address, began):
    """Seconds to each step: the first two since `began`, and each later one on its own."""
    times = {}

    def step(name, action, selector):
        start = time.monotonic()
        action()
        page.wait_for_function("selector => document.querySelector(selector)", arg=selector)
        times[name] = time.monotonic() - start

    def set_filter(name, value):
        times[f"filter by {name}"] = page.evaluate(SET_FILTER, [name, value])
        assert not page.inner_text("#found").startswith("0 of")

    page.goto(address, wait_until="domcontentloaded")
    page.evaluate("() => new Promise(requestAnimationFrame)")
    times["page up"] = time.monotonic() - began
    page.wait_for_function("() => document.querySelector('#list td')")
    times["grid and trials up"] = time.monotonic() - began
    for name, value in (("outcome", "failed"), ("text", "case 7"), ("task", "suite/task-7")):
        set_filter(name, value)
    step("a variant", lambda: page.evaluate("location.hash = 'variant-1a'"), "#part .diff")
    step("two traces", lambda: page.evaluate("document.querySelector('.changes a').click()"), "#part-trial")
    return times


def served(page, run):
    """From the command, so with a new server that has read nothing yet."""
    began = time.monotonic()
    with subprocess.Popen([sys.executable, "-m", "evo2", "view", run], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http\S+", server.stdout.readline())[0]
            return {"address printed": time.monotonic() - began} | visit(page, address, began)
        finally:
            server.terminate()


def main(folder, rounds=5):
    if not folder.exists():
        grow(folder)
    report = folder / "run/report.html"
    ways = {
        "evo2 view": lambda page: served(page, folder / "run"),
        f"report.html, {report.stat().st_size >> 20} MB": lambda page: visit(page, report.as_uri(), time.monotonic()),
    }
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, way in ways.items():
            results = []
            for _ in range(rounds):
                with browser.new_page() as page:
                    page.set_default_timeout(120_000)
                    results.append(way(page))
            medians = (f"{step} {statistics.median(each[step] for each in results):.2f} s" for step in results[0])
            print(f"{name}: {'; '.join(medians)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *map(int, sys.argv[2:]))
