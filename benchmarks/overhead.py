"""Our own overhead, with a stand-in model that answers at once. Exits with 1 if a target is missed."""

import http.client
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from evo2.store.run import RunStore
from support.campaign import ToyCampaign, solution
from support.fake_openai import FakeOpenAI

TRIALS = 60
CALLS = 500
CALLER = f"""
import statistics, time
from evo2_sdk import chat
times = []
for number in range({CALLS}):
    began = time.perf_counter()
    chat([{{"role": "user", "content": f"add_{{number}} " + "word " * 400}}])
    times.append(time.perf_counter() - began)
print(statistics.median(times))
"""


def serve(pipe: Connection) -> None:
    pipe.send(FakeOpenAI(solution).url)
    pipe.recv()


def timed(work: Callable[[], object], times: int) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return median(once() for _ in range(times))


def trial_s(toy: ToyCampaign) -> float:
    """Two sandboxes, a Python harness with line coverage, one model call, and the hidden tests."""
    toy.tasks(TRIALS)
    result = toy.eval("sandbox.workers=1", out=toy.folder / "trials")
    assert result.score == 1
    return float(median(trial.seconds for trial in result.trials))


def gateway_s(toy: ToyCampaign) -> float:
    """A paid, stored call as a harness times it, less the same call made straight to the stand-in."""
    toy.tasks(1)
    toy.harness(CALLER)
    result = toy.eval(f"sandbox.max_calls={CALLS}", out=toy.folder / "calls")
    assert result.usage.executor_calls == CALLS
    with RunStore(result.run) as run:
        through = float(run.trace(result.trials[0]).output)
    connection = http.client.HTTPConnection(toy.server.url.split("/")[2])
    body = json.dumps({"messages": [{"role": "user", "content": "add_1 " + "word " * 400}]}).encode()

    def direct() -> None:
        connection.request("POST", "/v1/chat/completions", body)
        json.load(connection.getresponse())

    return through - timed(direct, CALLS)


def help_s(toy: ToyCampaign) -> float:
    command = [Path(sys.executable).with_name("evo2"), "--help"]
    return timed(lambda: subprocess.run(command, check=True, capture_output=True), 15)


def main() -> int:
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    targets = [
        ("bubblewrap trial with grading", trial_s, 200),
        ("gateway, a call", gateway_s, 3),
        ("--help", help_s, 300),
    ]
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        toy = ToyCampaign(Path(folder), SimpleNamespace(url=ours.recv()))
        for name, measure, target_ms in targets:
            took_ms = 1000 * measure(toy)
            missed += took_ms > target_ms
            print(f"{name}: median {took_ms:.1f} ms (target {target_ms} ms)")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
