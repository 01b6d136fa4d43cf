"""One trial: who gets the blame, which clock runs, and what a suite may do."""

import contextlib
import dataclasses
import json
import math
import queue
import threading
import time

import docker
import pytest

from evo2.core.episode import Grade
from evo2.core.errors import BadInput, Outage
from evo2.core.files import File
from evo2.sandboxes.channel import LENGTHS
from support.campaign import AGENT, solution
from support.fake_openai import error
from support.trials import OWN_TASK, RIGHT, SDK

ENDINGS = {
    "finished": ("", [], "finished", ""),
    "crashed": ("sys.exit(7)", [], "crashed", "exit status 7"),
    "killed itself": ("os.killpg(0, 9)", [], "crashed", "exit status -9"),
    "timed out": ("time.sleep(999)", ["timeout_s=2"], "timed_out", "limit of 2 s"),
    "calls": ("while True: ask()", ["max_calls=3"], "over_limit", "3 model calls"),
    "tokens": ("while True: ask()", ["max_tokens=40"], "over_limit", "40 tokens"),
    "memory": ("held = b'x' * (200 << 20); time.sleep(30)", ["memory_mb=128"], "over_limit", "memory"),
    "disk": ("for n in range(20): open(f'{n}', 'wb').write(bytes(1 << 20))", ["disk_mb=8"], "over_limit", "disk"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_workspace_is_graded_however_the_harness_ends(trial, ending):
    source, limits, outcome, note = ENDINGS[ending]
    result, trace = trial(f"{SDK}{RIGHT}print('began', flush=True)\n{source}", *(f"sandbox.{each}" for each in limits))
    assert (result.outcome, result.score) == (outcome, 1)
    assert note in result.note
    assert trace.output.startswith("began")


def test_no_call_is_bought_beyond_the_limit(trial, server):
    result, _ = trial(SDK + "while True: ask()", "sandbox.max_calls=3")
    assert result.calls == len(server.requests) == 3


def test_the_words_of_an_outage_earn_a_zero(trial, on_backend):
    words = "Cannot connect to the Docker daemon. toomanyrequests: 429. No space left on device"
    result, _ = trial(f"print({words!r}); raise SystemExit(125)", *on_backend)
    assert (result.outcome, result.score) == ("crashed", 0)


def test_a_harness_that_brings_down_its_guest_earns_a_zero(trial, on_backend):
    starve = "import resource; resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0)); time.sleep(30)"
    result, _ = trial(SDK + RIGHT + starve, *on_backend)
    assert (result.outcome, result.score) == ("crashed", 0)


def test_a_hanging_solution_earns_a_zero(trial):
    result, _ = trial("open('solution.py', 'w').write('while True: pass')", "tasks.test_timeout_s=0.5")
    assert (result.outcome, result.score) == ("finished", 0)
    assert "ran past its limit" in result.feedback


def frame(header):
    head = header if isinstance(header, bytes) else json.dumps(header).encode()
    return LENGTHS.pack(len(head), 0) + head


class FakeGuest:
    """Says "done" to every operation but one."""

    own_disks, rlimits, affinity, image = (), (), (), ""

    def __init__(self, op, answer):
        self.op, self.answer, self.frames = op, answer, queue.SimpleQueue()
        self.frames.put(frame({"op": "done"}))
        self.read = self.frames.get
        self.passed_limit = self.outage = self.host_fault = self.stderr_tail = str

    def write(self, data):
        order = json.loads(data[LENGTHS.size :][: LENGTHS.unpack_from(data)[0]])
        self.frames.put(self.answer if order["op"] == self.op else frame({"op": "done"}))

    def close(self):
        self.frames.put(b"")


BAD_ANSWERS = {
    "dead": ("run", b""),
    "text": ("run", b"Error response from daemon"),
    "not JSON": ("run", frame(b"\xff{")),
    "too deep": ("run", frame(b"[" * 100_000)),
    "not an object": ("run", frame([])),
    "wrong type": ("run", frame({"exit_code": "outage"})),
    "claims an outage": ("run", frame({"error": "the Docker engine stopped answering \ud800"})),
    "bad request": ("run", frame({"op": "request", "id": [], "path": 1})),
    "path outside": ("changes", frame({"entries": [["../grader.py", "file", 0]]})),
    "absolute path": ("changes", frame({"entries": [["/bin/sh", "file", 0]]})),
}


@pytest.mark.parametrize("answer", BAD_ANSWERS)
def test_a_broken_guest_counts_against_the_harness(trial, answer):
    result, _ = trial(RIGHT, wrap=lambda *_: FakeGuest(*BAD_ANSWERS[answer]))
    assert (result.outcome, result.score) == ("crashed", 0)
    assert json.loads(result.model_dump_json())["note"]


def test_a_guest_that_dies_before_the_harness_runs_is_an_outage(trial):
    with pytest.raises(Outage, match="failed to start"):
        trial(RIGHT, wrap=lambda *_: FakeGuest("enter", b""))


def test_waiting_for_the_model_is_off_the_clock(trial, server):
    server.script = lambda request: time.sleep(3.5) or solution(request)
    result, _ = trial(AGENT, "sandbox.timeout_s=3")
    assert (result.outcome, result.score) == ("finished", 1)


IMPATIENT = SDK + (
    "import threading\nthreading.Thread(target=ask, daemon=True).start()\ntool('until_asked')\nsys.exit('gave up')"
)


def give_up_on(server, reply):
    asked = threading.Event()
    server.script = lambda request: asked.set() or time.sleep(1) or reply

    def play(task, episode):
        with episode.workspace():
            episode.attempt(tools={"until_asked": lambda arguments: {"asked": asked.wait(60)}})
        return Grade(0)

    return play


def test_giving_up_on_a_model_that_is_down_is_still_an_outage(trial, server):
    with pytest.raises(Outage):
        trial(IMPATIENT, play=give_up_on(server, error(401, "bad key")))


def test_a_reply_that_the_harness_did_not_wait_for_is_still_its_cost(trial, server):
    result, _ = trial(IMPATIENT, play=give_up_on(server, "late"))
    assert (result.outcome, result.calls, result.tokens) == ("crashed", 1, 15)


@pytest.mark.parametrize("how", ["bubblewrap", "kill", "remove"])
def test_a_sandbox_ended_from_outside_stops_the_calls_and_is_unscored(trial, server, request, how):
    guests, sets = [], []
    if how != "bubblewrap":
        sets = ["sandbox.backend=docker", f"sandbox.image={request.getfixturevalue('docker_image')}"]

    def end_at_the_second_call(asked):
        if len(server.requests) == 2 and how == "bubblewrap":
            guests[0]._process.kill()
            time.sleep(0.5)
        elif len(server.requests) == 2:
            with contextlib.closing(docker.from_env()) as engine:
                container = engine.containers.get(guests[0]._id)
                container.kill() if how == "kill" else container.remove(force=True)
        return "go on"

    server.script = end_at_the_second_call
    with pytest.raises(Outage, match="from outside"):
        trial(
            SDK + "while True: ask()", *sets, wrap=lambda real, *order: guests.append(real.start(*order)) or guests[-1]
        )
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "grade",
    [*map(Grade, [math.nan, math.inf, True, None, "1", -0.1, 1.5]), Grade(1, items={"a": math.nan}), None],
    ids=repr,
)
def test_a_score_must_be_a_number_from_0_to_1(trial, grade):
    with pytest.raises(BadInput, match="numbers from 0 to 1"):
        trial("", play=lambda task, episode: grade)


def test_a_suite_serves_tools_and_grades_each_item_on_the_host(trial):
    total = []

    def add(arguments):
        if arguments["n"] < 0:
            raise ValueError("n must not be negative")
        total.append(arguments["n"])
        return {"total": sum(total)}

    def play(task, episode):
        with episode.workspace():
            episode.attempt(tools={"add": add})
            answers = episode.changes()["answer.txt"].text.split()
        items = {right: float(given == right) for given, right in zip(answers, ["2", "6"], strict=True)}
        return Grade(sum(items.values()) / 2, items=items)

    source = SDK + (
        "open('answer.txt', 'w').write(f\"{tool('add', n=2)['total']} {tool('add', n=3)['total']}\")\n"
        "for name, arguments in [('add', {'n': -1}), ('add', {}), ('add', {'n': []}), ('other', {})]:\n"
        "    try: tool(name, **arguments)\n"
        "    except ModelError as refusal: print(refusal)"
    )
    result, trace = trial(source, play=play)
    assert (result.outcome, result.score, result.items) == ("finished", 0.5, {"2": 1, "6": 0})
    for line, words in zip(trace.output.splitlines(), ["negative", "KeyError", "TypeError", "['add']"], strict=True):
        assert words in line


def test_a_suite_gives_a_second_attempt_and_grades_in_the_same_sandbox(trial):
    def play(task, episode):
        with episode.workspace() as sandbox:
            first = episode.attempt()
            episode.attempt(instruction=f"second after {first.exit_code}")
            sandbox.put({"/tests/check": File(b"#!/bin/sh\ncat /tmp/seen; echo $OPENAI_BASE_URL", "executable")})
            return Grade(1, sandbox.run("/tests/check", timeout_s=60).output)

    source = SDK + (
        "said = load_task()['instruction']; print(ask()[:3])\n"
        "open('/tmp/seen', 'a').write(said + ';')\n"
        "sys.exit(3 if said == 'first' else 0)"
    )
    result, trace = trial(source, play=play)
    assert (result.outcome, result.calls, result.feedback) == ("finished", 2, "first;second after 3;\n")
    assert trace.output == "def\ndef\n"


def test_requests_of_an_ended_attempt_do_not_reach_the_next(trial):
    release, served = threading.Event(), []

    def slow(arguments):
        served.append(arguments)
        release.wait(60)
        return {}

    def play(task, episode):
        with episode.workspace():
            threading.Timer(2.5, release.set).start()
            episode.attempt(tools={"slow": slow})
            served.clear()
            episode.attempt(instruction="second", tools={"slow": slow})
        return Grade(0)

    source = SDK + (
        "import threading\n"
        "if load_task()['instruction'] == 'second': tool('slow', mine=True); sys.exit()\n"
        "for _ in range(50): threading.Thread(target=tool, args=['slow'], daemon=True).start()\n"
        "time.sleep(0.5); os._exit(0)"
    )
    result, _ = trial(source, play=play)
    assert (result.outcome, served) == ("finished", [{"mine": True}])


def test_a_suite_passes_state_in_and_out(trial):
    def play(task, episode):
        with episode.workspace() as sandbox:
            sandbox.put({"/tmp/memory": File(b"old")})
            episode.attempt()
            assert sandbox.read("/tmp/absent") is None
            return Grade(1, state={"memory": sandbox.read("/tmp/memory").decode()})

    _, trace = trial("open('/tmp/memory', 'a').write(' new')", play=play)
    assert trace.state == {"memory": "old new"}


def test_a_fresh_sandbox_holds_the_task_and_nothing_of_the_harness(trial):
    def play(task, episode):
        with episode.workspace():
            episode.attempt()
        with episode.fresh() as sandbox:
            return Grade(1, sandbox.run("find . /tmp /evo2/harness -type f 2> /dev/null", timeout_s=60).output)

    task = dataclasses.replace(OWN_TASK, workspace={"given": File(b"")}, workdir="/testbed")
    result, _ = trial("open('left', 'w'); open('/tmp/left', 'w')", play=play, task=task)
    assert (result.outcome, result.feedback) == ("finished", "./given\n")


BRANCHES = "import os, helper\nif helper.two() == 2:\n    os._exit(0)\nelse:\n    print('never')\n"
HELPER = {"helper.py": "def two():\n    return 2\ndef unused():\n    return 3\n"}


@pytest.mark.parametrize("command", ['"$EVO2_PYTHON" "$EVO2_HARNESS/agent.py"', "cd $EVO2_HARNESS; python3 agent.py"])
def test_the_lines_that_ran_are_recorded(trial, on_backend, command):
    _, trace = trial(BRANCHES, *on_backend, command=command, files=HELPER)
    assert (trace.lines, trace.lines_complete) == ({"agent.py": [1, 2, 3], "helper.py": [1, 2, 3]}, True)


@pytest.mark.parametrize(
    ("source", "sets"), [("", ["sandbox.coverage=false"]), ("import os; os.chmod(os.environ['EVO2_LINES'], 0)", [])]
)
def test_without_a_record_the_lines_are_unknown(trial, source, sets):
    result, trace = trial(RIGHT + source, *sets)
    assert (result.score, trace.lines, trace.lines_complete) == (1, {}, False)


def sdk_run(trial, command, timeout_s=50, ceiling_s=600):
    """The exit code and output of the SDK's run(), and the names of the processes alive after it."""
    source = SDK + (
        f"import evo2_sdk, json; evo2_sdk.MAX_TIMEOUT_S = {ceiling_s}\n"
        f"ran = run({command!r}, {timeout_s}); time.sleep(0.3)\n"
        "json.dump([ran.code, ran.output, run('cat /proc/[0-9]*/comm').output.split()], open('answer', 'w'))"
    )

    def play(task, episode):
        with episode.workspace() as sandbox:
            assert episode.attempt().exit_code == 0
            return Grade(1, state={"seen": json.loads(sandbox.read("answer"))})

    return trial(source, "sandbox.timeout_s=30", play=play)[1].state["seen"]


def test_run_has_a_ceiling_on_time_and_output(trial):
    code, output, alive = sdk_run(trial, "echo head; yes", timeout_s=-1, ceiling_s=1)
    assert code is None
    assert output.startswith("head\ny\n")
    assert output.endswith("[the command timed out]")
    assert "output left out" in output
    assert len(output) < 33_000
    assert "yes" not in alive


def test_run_keeps_the_tail(trial):
    code, output, _ = sdk_run(trial, "printf head; head -c 20000000 /dev/zero | tr '\\0' x; printf 'tail\\377'; exit 4")
    assert (code, output[:5], output[-6:]) == (4, "headx", "xtail\ufffd")


def test_run_ends_with_its_command_and_kills_what_is_left(trial):
    code, output, alive = sdk_run(trial, "sleep 999 & timeout 999 sleep 999 & cat; sleep 0.2; echo done")
    assert (code, output) == (0, "done\n")
    assert not {"sleep", "timeout"} & set(alive)


def test_run_does_not_wait_for_a_daemon_that_prints(trial):
    assert sdk_run(trial, "setsid yes & sleep 0.2")[0] == 0


def test_run_shows_no_addresses_or_durations(trial):
    command = "python3 -c 'print(object())'; echo Ran 3 tests in 0.004s; echo '1 passed in 65.12s (0:01:05)'"
    assert sdk_run(trial, command)[1] == "<object object at 0x...>\nRan 3 tests\n1 passed\n"
