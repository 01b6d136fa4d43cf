"""A search at 10,000 and at 100,000 stored trials: time per trial, memory, status and resume. Usage: long_run.py FOLDER

Each run is a real, small search with a scripted model, grown with made-up variants and scores, and then resumed.
"""

import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from evo2.core.files import File
from evo2.core.harness import Harness
from evo2.core.records import Decision, Iteration
from evo2.core.text import digest
from evo2.search.racing.scorer import RaceState
from evo2.search.tree import Tree
from evo2.store.run import RunStore
from support.campaign import ToyCampaign, block, by_role, solution, task_number
from support.fake_openai import FakeOpenAI

SIZES, TASKS, EACH, MORE, ROUNDS = (10_000, 100_000), 100, 25, 6, 3
SETS = [f"tasks.split={{search: {TASKS}, select: 2, test: 2}}", "sandbox.workers=2", "search.racing.risk=0"]


def executor(request):
    return solution(request, right=int(digest(request.prompt), 16) % 100 < task_number(request))


def proposer(request):
    mark = digest(request.prompt)[:8]
    return "Reword.\n" + block('task["instruction"]', f'task["instruction"] + " {mark}"')


def grow(toy, size):
    """Gives the number of iterations. A variant has the trials that racing allows it, and each trial a stored reply."""
    rng = random.Random(0)
    with RunStore(toy.out, writable=True) as run, run.db.transaction():
        tree, tasks = Tree(run), run.state.split.search
        seed, model = tree.nodes()
        trial, nodes, files = run.trials(model.harness)[0], [seed], tree.harness(seed).files
        reply = run.db.rows("SELECT response, cost FROM replies LIMIT 1")[0]
        for number in range(2, size // EACH):
            parent, source = rng.choice(nodes), files["agent.py"].data + f"# {number}\n".encode()
            scores = {task: float(rng.random() < 0.45) for task in rng.sample(tasks, EACH)}
            facts = {"score": 0.3 + 0.3 * statistics.fmean(scores.values()), "exact": False, "tasks": EACH}
            facts |= {"origin": "written", "ran": "yes", "tokens_per_task": 15, "reason": f"Edit {number}. " * 20}
            harness = Harness.from_files({**files, "agent.py": File(source)})
            nodes.append(node := tree.add(f"{number}a", parent, harness, **facts))
            run.save_iteration(Iteration(number=number, parent=parent.id, decision=Decision(action="keep"), done=True))
            run.save_record(f"race/{node.id}", RaceState(rounds=3, trials=EACH, done=True))
            (toy.out / "traces" / node.harness).mkdir()
            own = shutil.copy(run.trace_path(trial), toy.out / "traces" / node.harness / "shared")
            for task, score in scores.items():
                made = trial.model_copy(update={"harness": node.harness, "task": task, "score": score})
                run.db.rows("INSERT INTO trials VALUES (?, ?, 0, ?)", node.harness, task, made.model_dump_json())
                run.db.rows("INSERT INTO replies VALUES (?, ?, ?)", digest(node.id, task)[:32], *reply)
                os.link(own, run.trace_path(made))
    return number


def count(toy):
    with RunStore(toy.out) as run:
        return run.db.rows("SELECT count(*) FROM trials")[0][0]


def resume(toy, iterations):
    """Seconds to the first model call; seconds for each trial from there on; the process's peak memory in MB."""
    marks, script = [], toy.server.script

    def noting(request):
        if request.role == "proposer":
            marks.append((time.monotonic(), count(toy)))
        return script(request)

    toy.server.script, began = noting, time.monotonic()
    with toy.start("search", *SETS, f"search.iterations={iterations}") as process:
        peak = 0
        os.set_blocking(process.stdout.fileno(), False)
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()
            peak = max(peak, int(status[0]) if status else 0)
            process.stdout.buffer.read()
            time.sleep(0.1)
        assert process.returncode == 0, process.stderr.read()
    toy.server.script = script
    (first, before), (last, after) = marks[0], marks[-1]
    return first - began, (last - first) / (after - before), peak / 1024


def status(toy):
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "evo2", "status", toy.out], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def main(folder):
    worlds, server = {}, FakeOpenAI(by_role(executor, proposer))
    for size in SIZES:
        (folder / str(size)).mkdir(parents=True)
        toy = ToyCampaign(folder / str(size), server)
        toy.tasks(TASKS + 4)
        toy.search(*SETS)
        worlds[size] = toy, grow(toy, size)
    found = {size: [] for size in SIZES}
    for turn in range(1, ROUNDS + 1):
        for size, (toy, iterations) in worlds.items():
            found[size].append((*resume(toy, iterations + turn * MORE), status(toy)))
    for size, (toy, _) in worlds.items():
        resumed, per_trial, _, shown = map(statistics.median, zip(*found[size], strict=True))
        peak = max(each[2] for each in found[size])
        print(
            f"{count(toy):,} trials: {1000 * per_trial:.0f} ms a trial, {peak:.0f} MB at most, "
            f"status in {shown:.2f} s, resumed in {resumed:.2f} s"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
