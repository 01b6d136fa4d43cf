"""How busy 64 trials at once keep a model that takes 1 s a call. Usage: busy_server.py [CALLS_IN_A_TRIAL]...

Busy is the mean number of calls at the server, as a share of 64. The agent runs a shell command after each reply.
"""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.campaign import ToyCampaign, solution
from support.fake_openai import FakeOpenAI

WORKERS, SECONDS = 64, 120
AGENT = """\
import subprocess
from evo2_sdk import chat, load_task

messages = [{{"role": "user", "content": load_task()["instruction"]}}]
for _ in range({calls}):
    open("solution.py", "w").write(reply := chat(messages))
    seen = subprocess.run("seq 200", shell=True, capture_output=True, text=True).stdout
    messages += [{{"role": "assistant", "content": reply}}, {{"role": "user", "content": seen}}]
"""


def busy(spans, start, end):
    return sum(max(0, min(last, end) - max(first, start)) for first, last in spans) / (end - start) / WORKERS


def measure(calls):
    spans, starts = [], []

    def slow(request):
        began = time.monotonic()
        time.sleep(1)
        spans.append((began, time.monotonic()))
        starts.extend([began] * (len(request.body["messages"]) == 1))
        server.requests.clear()
        return solution(request)

    with tempfile.TemporaryDirectory() as scratch:
        toy = ToyCampaign(Path(scratch), server := FakeOpenAI(slow))
        toy.harness(AGENT.format(calls=calls))
        toy.tasks(trials := WORKERS * max(3, SECONDS // max(calls, 10)))
        process = toy.start("eval", f"sandbox.workers={WORKERS}")
        assert '"score": 1.0' in process.communicate()[0]
        server.close()
    assert len(spans) == trials * calls
    starts.sort()
    steady, whole = busy(spans, starts[WORKERS - 1], starts[-1]), busy(spans, starts[0], spans[-1][1])
    print(f"{calls} calls a trial, {trials} trials: {steady:.1%} busy while trials wait; {whole:.1%} in all")


if __name__ == "__main__":
    for each in sys.argv[1:] or ["30", "10"]:
        measure(int(each))
