"""Strike one evaluation with many overlapping faults, and compare each trial with an undisturbed run's."""

import collections
import contextlib
import random
import re
import signal
import subprocess
import threading
import time

import psutil

from evo2.core.text import digest
from support.campaign import solution, task_number
from support.fake_openai import Raw, chat_reply, error
from support.fault_drill import PAUSED, outcomes, scored
from support.fault_injection import NONSENSE

CALLS, CLIENT_TIMEOUT_S, SERVER_TIMEOUT_S, OWN_TIME_S = 12, 1.5, 3, 2.5
SETS = [
    f"sandbox={{backend: bubblewrap, workers: 12, timeout_s: {OWN_TIME_S}, wall_s: {OWN_TIME_S + 1}}}",
    f"executor.timeout_s={SERVER_TIMEOUT_S}",
    "executor.retries=6",
    "tasks.test_timeout_s=1",
]
AGENT = f"""\
import http.client, json, os, re

task = json.load(open(os.environ["EVO2_TASK"]))["instruction"]
on_time_out = ["crash", "go on", "ask again", "never"][int(re.search(r"add_(\\d+)", task)[1]) % 4]

def ask(messages):
    timeout = None if on_time_out == "never" else {CLIENT_TIMEOUT_S}
    link = http.client.HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2], timeout=timeout)
    try:
        link.request("POST", "/v1/chat/completions", json.dumps({{"messages": messages}}))
        return json.load(link.getresponse())["choices"][0]["message"]["content"]
    except TimeoutError:
        link.close()
        if on_time_out == "crash":
            raise
        return "" if on_time_out == "go on" else ask(messages)

messages = [{{"role": "user", "content": task}}]
for _ in range({CALLS}):
    messages += [{{"role": "assistant", "content": ask(messages)}}, {{"role": "user", "content": "Go on."}}]
open("solution.py", "w").write(messages[-2]["content"])
"""
WORK = "import time\nwhile time.process_time() < 0.25: pass\n"
"""Each answer needs a quarter of its tests' time limit."""


def model(request):
    """It solves two tasks in three, and only if every earlier reply has reached the agent unchanged."""
    if not re.search(r"add_\d", request.prompt):
        return "OK"
    steps = [each["content"] for each in request.body["messages"] if each["role"] == "assistant"]
    expected = [digest(request.prompt, number)[:8] for number in range(CALLS - 1)]
    if len(steps) < len(expected):
        return expected[len(steps)]
    return WORK + solution(request, right=steps == expected and task_number(request) % 3 > 0)


def late(request, rng):
    time.sleep(rng.uniform(0.8, 0.8 * SERVER_TIMEOUT_S))
    return model(request)


def stall(request, rng):
    def blanks():
        while True:
            time.sleep(0.3)
            yield b"\n"

    return Raw(200, blanks(), {"Content-Type": "application/json"})


def drop(request, rng):
    raise ConnectionError


SERVER_FAULTS = {
    "a 429": lambda request, rng: error(429, "too many requests", retry_after=rng.choice([0.2, 2])),
    "a 503": lambda request, rng: error(503, "overloaded"),
    "a dropped connection": drop,
    "garbage": lambda request, rng: rng.choice(NONSENSE),
    "an empty reply": lambda request, rng: chat_reply("", None, usage=(0, 0)),
    "a slow reply": late,
    "a stall with keep-alives": stall,
}


def pause(process, sandboxes, rng):
    """Of the whole machine, of the sandboxes alone, or of Evo2 alone, for longer than any of a trial's limits."""
    chosen = rng.choice([[process, *sandboxes], sandboxes, [process]])
    for which, seconds in ((signal.SIGSTOP, OWN_TIME_S + 1.5), (signal.SIGCONT, 0)):
        for each in chosen:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.send_signal(which)
        time.sleep(seconds)


def load(process, sandboxes, rng):
    command = ["timeout", "3", "sh", "-c", "while :; do :; done"]
    for each in [subprocess.Popen(command, start_new_session=True) for _ in range(4 * len(process.cpu_affinity()))]:
        each.wait()


HOST_FAULTS = {"a pause": pause, "a busy machine": load, "SIGKILL": lambda process, sandboxes, rng: process.kill()}


class Storm:
    def __init__(self, toy, faults, server_faults=SERVER_FAULTS, host_faults=HOST_FAULTS, between_s=12):
        """Half of all requests are struck until there have been so many faults. So is the host, every `between_s`."""
        self._world, self._faults, self._between_s = toy, faults, between_s
        self._server_faults, self._host_faults = server_faults, host_faults
        self._rng, self._lock, self.struck = random.Random(0), threading.Lock(), collections.Counter()
        toy.tasks(max(4, round(1.15 * faults / CALLS)))
        toy.harness(AGENT)

    def run(self):
        """Gives the number of trials, and those that differ."""
        toy = self._world
        toy.server.script = model
        self._evaluate(toy.folder / "calm", {})
        calm = outcomes(scored(toy.folder / "calm"))
        for (_, task, _), trial in scored(toy.folder / "calm").items():
            assert (trial["outcome"], trial["score"]) == ("finished", int(task.rpartition("_")[2]) % 3 > 0), trial
        toy.server.script = self._answer
        self._evaluate(toy.out, self._host_faults)
        stormy = outcomes(scored(toy.out))
        return len(calm), {key[1]: (calm[key], stormy.get(key)) for key in calm if calm[key] != stormy.get(key)}

    def _answer(self, request):
        with self._lock:
            is_struck = self.struck.total() < self._faults and self._rng.random() < 0.5
            name = self._rng.choice(list(self._server_faults))
            self.struck[name] += is_struck
        return self._server_faults[name](request, self._rng) if is_struck else model(request)

    def _evaluate(self, out, host_faults):
        waiting, status = collections.deque(host_faults), None
        while status != 0:
            started = self._world.start("eval", *SETS, out=out)
            process, errors = psutil.Process(started.pid), None
            while errors is None:
                try:
                    errors = started.communicate(timeout=self._between_s)[1]
                except subprocess.TimeoutExpired:
                    if waiting and (sandboxes := process.children(recursive=True)):
                        host_faults[waiting[0]](process, sandboxes, self._rng)
                        with self._lock:
                            self.struck[waiting[0]] += 1
                        waiting.rotate(-1)
            status = started.returncode
            assert status in (0, PAUSED, -signal.SIGKILL) and "Traceback" not in errors, (status, errors)
