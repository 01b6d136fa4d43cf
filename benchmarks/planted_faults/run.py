"""How many of ten faults, planted in mini-swe-agent, does an evolver that was not told of them fix?

    run.py OUT --turns N --mailbox FOLDER    search, with the evolver behind ../mailbox_evolver.py
    run.py OUT --check                       check the benchmark itself

Each fault spoils one search task and one test task, in the middle of an episode of 32 to 39 turns. The executor is a
script, so the result measures the evolver and what it is shown. Executor tokens are characters divided by four.
Both commands resume with the same OUT. Keep the evolver away from this folder and from OUT, which give the faults away.
"""

import argparse
import collections
import contextlib
import json
import shlex
import sys
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parents[2] / "tests"))

from episodes import EPISODES, SIDES, executor
from faults import FAULTS, write_harness

import evo2
from evo2.store.run import RunStore
from support.fake_openai import FakeOpenAI

HERE = Path(__file__).resolve().parent


def make_campaign(folder, url, workers, faults, episodes, **settings):
    """Write the harness, the tasks and the campaign file to `folder`."""
    write_harness(folder / "agent", faults)
    (folder / "tasks.jsonl").write_text("".join(json.dumps(each.task) + "\n" for each in episodes))
    campaign = {
        "harness": "./agent",
        "executor": {"model": "standin", "base_url": url},
        "tasks": {"suite": "jsonl", "path": "tasks.jsonl", **settings.pop("tasks", {})},
        "sandbox": {"backend": "bubblewrap", "workers": workers, **settings.pop("sandbox", {})},
        **settings,
    }
    (folder / "campaign.yaml").write_text(json.dumps(campaign, indent=2))
    return evo2.load_campaign(folder / "campaign.yaml")


def check(out, url, workers):
    """Each fault must be the only one that matters to its two tasks.

    So they must pass when it alone is reverted, and fail when the other nine are. That takes 40 trials, where running
    every task after every revert would take 200.
    """
    cases = [("unplanted", [], EPISODES, 1), ("seed", FAULTS, EPISODES, 0)]
    for fault in FAULTS:
        own = [each for each in EPISODES if each.fault == fault]
        cases += [(f"without-{fault}", FAULTS.keys() - {fault}, own, 1), (f"only-{fault}", [fault], own, 0)]
    wrong = 0
    for name, faults, episodes, score in cases:
        campaign = make_campaign(out / name / "inputs", url, workers, faults, episodes, sandbox={"coverage": False})
        trials = evo2.run_eval(campaign, out / name / "run").trials
        good = {t.task for t in trials if (t.outcome, t.score) == ("finished", score) and 30 <= t.calls <= 40}
        bad = [f"{each.task['id']} ({each.fault})" for each in episodes if each.task["id"] not in good]
        print(f"{name}: {len(good)} of {len(episodes)} {'pass' if score else 'fail'} as they should", *bad, flush=True)
        wrong += len(bad)
    return wrong


def search(out, url, workers, turns, mailbox, iterations):
    inputs = out / "inputs"
    inputs.mkdir(parents=True, exist_ok=True)
    mailbox.mkdir(parents=True, exist_ok=True)
    (mailbox / "END").unlink(missing_ok=True)
    split = {side: [each.task["id"] for each in EPISODES if each.side == side] for side in SIDES}
    (inputs / "split.json").write_text(json.dumps({**split, "select": []}))
    command = shlex.join(["python3", str(HERE.parent / "mailbox_evolver.py"), str(mailbox)])
    settings = {
        "tasks": {"split_file": "split.json"},
        "evolver": {"command": command, "context_tokens": 64000, "timeout_s": 20000, "turns": turns},
        "search": {
            "method": "evo2",
            "iterations": iterations,
            "concurrency": 1,
            "pool": {"rule": "score", "root_chance": 0},
            "builtin_strategies": False,
            "saturation": {"stop": True, "variants": 100},  # so only once a variant passes every search task
        },
    }
    campaign = make_campaign(inputs, url, workers, FAULTS, EPISODES, **settings)
    result = evo2.run_search(campaign, out / "run", on_progress=lambda news: news.message and say(news.message))
    with RunStore(out / "run") as run:
        passed = {node.id: {t.task for t in run.trials(node.harness) if t.score == 1} for node in result.nodes}

    def fixed(side, tasks):
        return sorted(each.fault for each in EPISODES if each.side == side and each.task["id"] in tasks)

    bill = ("evolver_calls", "evolver_tokens", "executor_tokens", "replayed_tokens")
    summary = {
        "turns": turns,
        "variants": len(result.nodes) - 1,
        "winner": result.best,
        "fixed_on_test_by_winner": fixed("test", passed[result.best]),
        "fixed_on_search_by_any_variant": fixed("search", set().union(*passed.values())),
        **{name: getattr(result.usage, name) for name in bill},
    }
    (out / "result.json").write_text(json.dumps(summary, indent=2) + "\n")
    print(json.dumps(summary, indent=2))
    (mailbox / "END").touch()


def say(message):
    print(message, file=sys.stderr, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--mailbox", type=Path, help="the folder for the evolver's prompts and replies, outside OUT")
    mode.add_argument("--check", action="store_true")
    parser.add_argument("--turns", type=int, default=20, help="turns of investigation; 0 is the single prompt")
    parser.add_argument("--iterations", type=int, default=10)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    with contextlib.closing(FakeOpenAI(executor)) as server:
        server.requests = collections.deque(maxlen=1)
        if args.check:
            sys.exit(1 if check(args.out.resolve(), server.url, args.workers) else 0)
        search(args.out.resolve(), server.url, args.workers, args.turns, args.mailbox.resolve(), args.iterations)


if __name__ == "__main__":
    main()
