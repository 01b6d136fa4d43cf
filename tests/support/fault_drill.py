"""A seeded search that is run again and again, while faults strike it, and is then held against an undisturbed one."""

import collections
import json
import random
import shutil
import signal
import threading
import time

import psutil

import evo2
from evo2.core.text import digest
from evo2.store.run import RunStore
from support.campaign import KEEP, block, by_role, chatty, solution

SETS = ["sandbox.workers=1", "search.recoveries=0", "search.racing={first: 2, round: 2}", "executor.timeout_s=3"]
ENDINGS = (0, PAUSED := 3, 130, -signal.SIGKILL, -signal.SIGTERM)
"""SIGTERM is ours. It ends a process plainly if that has not yet begun its run, or is past it."""


def executor(request):
    if "add_" not in request.prompt:
        return "OK"
    return chatty(request) if int(digest(request.prompt), 16) % 3 else solution(request, right=False)


def proposer(request):
    """Its reply depends on the prompt alone, so a run that built another prompt would grow another tree."""
    mark = digest(request.prompt)[:6]
    if "code = reply\n" in request.prompt:
        return block("code = reply", f'code = reply.split("```python")[-1].split("```")[0]  # {mark}')
    if int(mark, 16) % 5 == 0:
        return "No edit."
    return block('task["instruction"]', f'task["instruction"] + " {mark}"')


def reflector(request):
    return KEEP if int(digest(request.prompt), 16) % 2 else '{"action": "revise", "directive": "Go on."}'


SCRIPT = by_role(executor, proposer, reflector)


def shape(result):
    return [(node.id, node.parent, node.commit, node.score) for node in result.nodes], result.iterations, result.verdict


def bill(result):
    return result.usage.executor_calls, result.usage.evolver_calls, result.usage.tokens


def scored(folder):
    """Each scored trial's whole record."""
    try:
        with RunStore(folder) as run:
            rows = run.db.rows("SELECT * FROM trials")
    except evo2.BadInput:  # killed before it had a database
        return {}
    return {tuple(row[:3]): trial for row in rows if (trial := json.loads(row[3]))["score"] is not None}


def outcomes(trials):
    return {key: (trial["outcome"], trial["score"], trial["tokens"]) for key, trial in trials.items()}


class Drill:
    def __init__(self, toy, iterations, sets=(), seed=0, containers=list):
        self.toy, self.rng, self._containers = toy, random.Random(seed), containers
        self.sets = [*SETS, "tasks.split={search: 5, select: 1, test: 2}", f"search.iterations={iterations}", *sets]
        self.script, self._asked = SCRIPT, threading.Semaphore(0)
        toy.tasks(8)
        toy.server.script = lambda request: self._asked.release() or self.script(request)
        self.calm = toy.search(*self.sets, out=toy.folder / "calm")
        self._calm_trials, self._calm_requests = scored(toy.folder / "calm"), len(toy.server.requests)
        assert len({trial["score"] for trial in self._calm_trials.values()}) > 1

    def wait_for_calls(self, process, count):
        for _ in range(count):
            while not self._asked.acquire(timeout=0.05):
                if process.poll() is not None:
                    return

    def run(self, faults, sets=(), out=None):
        """As many searches as it takes for every fault to strike. Gives counts of what happened; raises on a breach."""
        waiting, tally, out = collections.deque(faults), collections.Counter(), out or self.toy.out
        while waiting:
            self._search(waiting, [*self.sets, *sets], out, tally)
            shutil.rmtree(out)
        return tally

    def _search(self, waiting, sets, out, tally):
        kept, status, family, struck = {}, None, set(), []
        self.toy.server.requests.clear()
        while status != 0:
            self._asked = threading.Semaphore(0)
            process = self.toy.start("search", *sets, out=out)
            fault = waiting[0] if waiting else None
            try:
                if fault:
                    fault.aim(self, process)
                    family |= _children(process)
                if fault and process.poll() is None:
                    with fault.strike(self, process):
                        struck.append(waiting.popleft())
                        fault.last(self, process)
                    if waiting and process.poll() is None:  # it has lived through that; the next needs a new start
                        self.wait_for_calls(process, 2)
                        process.terminate()
                errors = process.communicate(timeout=600)[1]
            finally:
                process.kill()
            status = process.returncode
            assert status in (ENDINGS if fault else (0,)) and "Traceback" not in errors, (status, errors)
            tally["pauses"] += status == PAUSED
            before, kept = kept, scored(out)
            assert all(kept.get(key) == trial for key, trial in before.items()), "a finished trial is lost or changed"
        self._check(out, kept, struck)
        assert not [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
        tally.update(searches=1, trials=len(kept), faults=len(struck))

    def _check(self, out, trials, struck):
        result, calm = evo2.read_run(out), self.calm
        odd = outcomes(trials).items() ^ outcomes(self._calm_trials).items()
        assert not odd, f"an outage was scored: {sorted(odd)}"
        assert shape(result) == shape(calm), "the tree differs"
        assert result.usage.replayed_calls == sum(trial["replayed_calls"] for trial in trials.values())
        if not any(fault.wastes_calls for fault in struck):
            assert bill(result) == bill(calm), "a call is billed twice, or not at all"
            again = len(self.toy.server.requests) - self._calm_requests
            assert again <= 2 * len(struck), "more calls were repeated than were in flight"
        assert not (left := self._containers()), f"a container is left: {left}"


def _children(process):
    try:
        return set(psutil.Process(process.pid).children(recursive=True))
    except psutil.NoSuchProcess:
        return set()


class Fault:
    wastes_calls = False
    seconds = (0.5, 6)
    """Some are over before the retries are, and some pause the run."""

    def aim(self, drill, process):
        """Wait for the moment."""
        drill.wait_for_calls(process, drill.rng.randint(1, 4))
        time.sleep(drill.rng.uniform(0, 0.4))

    def strike(self, drill, process):
        """A context in which the fault holds."""
        raise NotImplementedError

    def last(self, drill, process):
        end = time.monotonic() + drill.rng.uniform(*self.seconds)
        while time.monotonic() < end and process.poll() is None:
            time.sleep(0.05)
