"""What the server or the machine makes a trial wait is off its clocks, and a harness cannot claim the same."""

import contextlib
import os
import signal
import subprocess
import threading
import time

import psutil
import pytest

from evo2.core.episode import Grade
from evo2.core.errors import Outage
from evo2.sandboxes import clock
from support.campaign import AGENT, solution
from support.fake_openai import error
from support.sandboxes import Sandboxes, python
from support.trials import RIGHT, SDK

SPIN = "while :; do :; done"


@pytest.fixture
def box():
    """Its sandbox, and all else that the test starts, shares one processor."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    with Sandboxes(backend="bubblewrap") as boxes:
        boxes.callback(os.sched_setaffinity, 0, allowed)
        yield boxes.open()


@contextlib.contextmanager
def busy(count):
    others = [subprocess.Popen(["timeout", "120", "sh", "-c", SPIN], start_new_session=True) for _ in range(count)]
    try:
        yield
    finally:
        for each in others:
            each.terminate()
            each.wait()


WORK = {
    "one process": python("import time\nwhile time.process_time() < 0.5: pass"),
    "a thread": python(
        "import threading, time\ndef work():\n    while time.process_time() < 0.5: pass\n"
        "threading.Thread(target=work).start()"
    ),
    "many short processes": python("import os\nwhile sum(os.times()[:4]) < 0.5: os.system('ls /usr/bin > /dev/null')"),
}


@pytest.mark.parametrize("work", WORK)
def test_a_busy_machine_is_off_the_clock(box, work):
    with busy(5):
        ran = box.run(WORK[work], timeout_s=1.5)
    assert (ran.end, ran.exit_code) == ("exited", 0)


STEPS = """\
import os, signal, time
def step():
    began = time.process_time()
    while time.process_time() < began + 0.02: pass
    os.write(1, b'.')
"""
TRICKS = {
    "an endless loop": "while True: step()",
    "crowding itself": "for _ in range(3): os.fork()\nwhile True: step()",
    "a low priority": "os.nice(19)\nwhile True: step()",
    "printing between naps": "while True: time.sleep(0.02); os.write(1, b'.')",
    "children that are not counted": (
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)\nwhile True:\n"
        "    if not os.fork(): step(); os._exit(0)\n"
        "    try: os.wait()\n    except ChildProcessError: pass"
    ),
}


@pytest.mark.parametrize("trick", TRICKS)
def test_a_command_cannot_stop_its_own_clock(box, trick, monkeypatch):
    """Each dot is 20 ms of work or sleep, so an idle machine would allow 25."""
    monkeypatch.setattr(clock, "MAX_STRETCH", 200)
    with busy(1):
        ran = box.run(python(STEPS + TRICKS[trick]), timeout_s=0.5)
    assert (ran.end, ran.note) == ("timed_out", "ran past its limit of 0.5 s")
    assert ran.output.count(".") < 50


def test_a_machine_that_is_far_too_busy_is_an_outage(box, monkeypatch):
    monkeypatch.setattr(clock, "MAX_STRETCH", 1.5)
    with busy(6), pytest.raises(Outage, match="too busy"):
        box.run(SPIN, timeout_s=1)


@contextlib.contextmanager
def paused(processes):
    for each in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for each in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("what", ["the machine", "the sandbox", "evo2"])
def test_a_pause_is_off_the_clock(toy, what):
    toy.tasks(1)
    toy.harness(f"import time\nopen('/tmp/began', 'w')\nfor _ in range(10): time.sleep(0.05)\n{RIGHT}")
    process = psutil.Process((started := toy.start("eval", "sandbox.timeout_s=2.5")).pid)
    while not any(os.path.exists(f"/proc/{each.pid}/root/tmp/began") for each in process.children(recursive=True)):
        assert started.poll() is None
        time.sleep(0.01)
    sandbox = process.children(recursive=True)
    with paused({"the machine": [process, *sandbox], "the sandbox": sandbox, "evo2": [process]}[what]):
        time.sleep(3)
    assert '"outcome": "finished"' in started.communicate()[0]


def test_a_pause_while_a_reply_is_due_sets_off_no_timer_of_the_harness(trial, server):
    sandbox = []

    def script(request):
        processes = psutil.Process().children(recursive=True)
        sandbox.append(pause := contextlib.ExitStack())
        pause.enter_context(paused(processes))
        threading.Timer(4, pause.close).start()
        return solution(request)

    server.script = script
    source = "import time\nbegan = time.monotonic()\n" + AGENT.replace(
        "code = ", "assert time.monotonic() < began + 3.9\ncode = "
    )
    result, _ = trial(source, "sandbox.timeout_s=2.5")
    assert (result.outcome, result.score, result.tokens, len(sandbox)) == ("finished", 1, 15, 1)


@pytest.mark.parametrize("fault", ["slow", "rate limit"])
def test_a_slow_server_is_off_the_wall_clock(trial, server, fault):
    def script(request):
        if len(server.requests) == 1 and fault == "rate limit":
            return error(429, "busy", retry_after=3)
        time.sleep(3 * (fault == "slow"))
        return solution(request)

    server.script = script
    result, _ = trial(AGENT, "sandbox.wall_s=2.5")
    assert (result.outcome, result.score, result.calls) == ("finished", 1, 1)


def test_computing_behind_an_open_call_is_on_the_wall_clock(trial, server):
    def script(request):
        """It answers once the harness is gone, so only the wall clock can have ended that."""
        while any("agent.py" in " ".join(each.cmdline()) for each in psutil.Process().children(recursive=True)):
            time.sleep(0.2)
        return "late"

    server.script = script
    source = "import threading\nthreading.Thread(target=ask).start()\nwhile True: pass"
    result, _ = trial(SDK + source, "sandbox.wall_s=1")
    assert (result.outcome, result.note, result.calls) == ("timed_out", "ran past the wall-clock limit of 1 s", 1)


def test_a_tool_is_on_the_wall_clock(trial):
    def play(task, episode):
        with episode.workspace():
            episode.attempt(tools={"nap": lambda arguments: threading.Event().wait(0.3)})
        return Grade(0)

    result, _ = trial(SDK + "while True: tool('nap')", "sandbox.wall_s=1", play=play)
    assert (result.outcome, result.note) == ("timed_out", "ran past the wall-clock limit of 1 s")
