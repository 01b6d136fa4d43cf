"""An agent's life in service, by the commands, with a real executor. Usage: run.py FOLDER [COMMAND]

COMMAND answers for the evolver and the reviewer. By default it gives the model-written replies in replies.json.
"""

import json
import re
import subprocess
import sys
from os import environ
from pathlib import Path

import yaml

from evo2.core.files import write_files
from evo2.core.harness import load_harness

HERE = Path(__file__).resolve().parent
TASKS = {
    "initials": ("initials(name)` that returns the first letter of each word, joined", "initials('Ada King') == 'AK'"),
    "clamp": ("clamp(x, low, high)` that limits x to that range", "[clamp(n, 0, 5) for n in (-1, 3, 9)] == [0, 3, 5]"),
    "median": ("median(numbers)` that returns the median of a list", "median([5, 1, 3]) == 3"),
}


def recorded_reply():
    reply = json.loads((HERE / "replies.json").read_text())[environ["EVO2_ROLE"]]
    stamp = re.search(r'"stamp": "(\w+)"', sys.stdin.read())
    print(reply.replace("STAMP", stamp[1]) if stamp else reply)


def repository(folder):
    for words in (["init", "-qb", "main"], ["add", "-A"], ["commit", "-qm", "Begin"]):
        subprocess.run(["git", "-c", "user.name=Evo2", "-c", "user.email=", *words], cwd=folder, check=True)


def main(folder, command):
    agent, project = folder / "agent", folder / "project"
    write_files(load_harness("library:raw").files, agent / "harness")
    (agent / "CONSTITUTION.md").write_text("Change only the files that a task names. Never hide a failure.\n")
    seat = {"model": "Claude", "command": command, "timeout_s": 3600}
    campaign = {
        "harness": "./harness",
        "executor": {"model": "HuggingFaceTB/SmolLM2-360M-Instruct", "max_tokens": 128},
        "evolver": seat,
        "tasks": {"suite": "starter", "split": {"search": 8, "select": 8, "test": 16}},
        "lineage": {"reviewers": [dict(seat)], "constitution": "CONSTITUTION.md"},
        "sandbox": {"workers": 16},
    }
    (agent / "campaign.yaml").write_text(yaml.safe_dump(campaign))
    project.mkdir()
    for name, (_, test) in TASKS.items():
        (project / f"test_{name}.py").write_text(f"from {name} import {name}\n\nassert {test}\n")
    repository(agent)
    repository(project)

    def evo2(*words):
        print("\n$ evo2", *words, flush=True)
        subprocess.run([sys.executable, "-m", "evo2", *words], cwd=agent, check=True)

    def work(name):
        places = ["--repo", "../project", "--file", f"{name}.py", "--check", f"python3 test_{name}.py"]
        evo2("run", "campaign.yaml", f"Write a Python function `{TASKS[name][0]}.", *places)

    evo2("lineage", "init", "campaign.yaml")
    work("initials")
    work("clamp")
    evo2("evolve", "campaign.yaml")
    work("median")
    evo2("rollback", "campaign.yaml")
    work("median")
    evo2("lineage", "status", "campaign.yaml")


if __name__ == "__main__":
    if sys.argv[1] == "--reply":
        recorded_reply()
    else:
        main(Path(sys.argv[1]).resolve(), sys.argv[2] if sys.argv[2:] else f"{sys.executable} {HERE}/run.py --reply")
