"""Replay across times, dates, durations, ids and temporary paths, and the edits that it must not hide."""

import contextlib
import itertools
import json
import threading
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evo2.config.budget import BudgetConfig
from evo2.config.models import ModelConfig
from evo2.config.sandbox import SandboxConfig
from evo2.core.episode import Task
from evo2.core.files import File
from evo2.core.harness import Harness
from evo2.gateway.gateway import Gateway
from evo2.models import noise, open_model
from evo2.models.budget import Budget
from evo2.models.noise import Origin
from evo2.models.replay import CachedModel
from evo2.models.volatile_text import Quotes, find_values
from evo2.store.replies import StoredReplies
from evo2.store.run import RunStore
from support.campaign import AGENT, solution, tool_call_reply
from support.fake_openai import chat_reply, tool_reply

MONDAY = datetime(2026, 3, 2, 10, 20, 30, tzinfo=UTC).timestamp()
TUESDAY = datetime(2026, 3, 3, 17, 45, 10, tzinfo=UTC).timestamp()


@pytest.fixture
def trial(server, tmp_path, monkeypatch):
    """Sends prompts as one trial of a harness with this source, 100 s into it, and returns the replies."""
    numbers, stop = itertools.count(), threading.Event()
    server.script = lambda request: f"reply {'abcdefgh'[next(numbers)]}"
    config = ModelConfig(model="standin", base_url=server.url)
    with contextlib.ExitStack() as stack:
        model = stack.enter_context(contextlib.closing(open_model(config, "executor", Path())))
        runs = {}

        def send(*prompts, source="", now=MONDAY, instruction="", run="run", others=(), billed=False):
            if run not in runs:
                runs[run] = stack.enter_context(RunStore(tmp_path / run, writable=True))
            replies = StoredReplies(runs[run], [runs[name] for name in others], billed=billed)
            executor = CachedModel(config, model, replies, Budget(BudgetConfig(), runs[run].usage, stop), 0)
            harness = Harness.from_files({"harness.toml": File(b"command = 'x'"), "a.py": File(source.encode())})
            monkeypatch.setattr(noise, "time", type("Clock", (), {"time": lambda: now}))
            origin = Origin(harness, Task("task", instruction, "group"), began=now - 100)
            gateway = Gateway(executor, SandboxConfig(), "task", 0, origin=origin)
            for prompt in prompts:
                body = json.dumps({"messages": [{"role": "user", "content": prompt}]}).encode()
                gateway.handle("/v1/chat/completions", body, None)
            messages = [call.response["choices"][0]["message"] for call in gateway.calls]
            return [each["content"] or each["tool_calls"][0]["function"]["arguments"] for each in messages]

        send.runs = runs
        yield send


NOISE = [
    ("Ran 138 tests in 0.267s", "Ran 138 tests in 1.902s"),
    ("=== 3 passed in 0.12s ===", "=== 3 passed in 0.50s ==="),
    ("Chunk ID: 9f3a1c\nWall time: 0.0000 seconds", "Chunk ID: abcdef\nWall time: 0.1023 seconds"),
    ("real\t0m0.012s\nuser\t0m0.004s", "real\t0m1.300s\nuser\t0m0.000s"),
    ("ok  \texample.com/a\t0.003s", "ok  \texample.com/a\t0.010s"),
    ("✓ adds (3 ms)\nTime:        0.52 s", "✓ adds (12 ms)\nTime:        1.1 s"),
    ("Today's date is 2026-03-02.", "Today's date is 2026-03-03."),
    ("Today's date: Mon Mar 02 2026", "Today's date: Tue Mar 03 2026"),
    ("Mon Mar  2 10:20:29 UTC 2026", "Tue Mar  3 17:45:01 UTC 2026"),
    ("-rw-r--r-- 1 root root 12 Mar  2 10:19 a.py", "-rw-r--r-- 1 root root 12 Mar  3 17:45 a.py"),
    ("at 2026-03-02T10:20:29.123456+00:00", "at 2026-03-03T17:45:09.000001+00:00"),
    (f"stamp {MONDAY:.0f}", f"stamp {TUESDAY * 1000:.0f}"),
    (f"session {uuid.UUID(int=1 << 120, version=4)}", f"session {uuid.UUID(int=(1 << 128) - 1, version=4)}"),
    ("<Item object at 0x7f3a5c0012d0>", "<Item object at 0x7e11aa0012d0>"),
    ("wrote /tmp/tmpab_cdefg/out.txt", "wrote /tmp/tmp9x8y7z6w/out.txt"),
    ("/tmp/pytest-of-root/pytest-0/a", "/tmp/pytest-of-root/pytest-12/a"),
    ("Exit code: 0\nWall time: 0 seconds", "Exit code: 0\nWall time: 0.1 seconds"),
    ("tool_uses: 0\nduration_ms: 507", "tool_uses: 0\nduration_ms: 1469"),
    ("9 passed in 65.21s (0:01:05)", "9 passed in 71.40s (0:01:11)"),
    (f"[main 927bcd5] x\ncommit 927bcd5{'a' * 33}", f"[main 807b2d2] x\ncommit 807b2d2{'b' * 33}"),
    (f"Dropped refs/stash@{{0}} ({'a1' * 20})", f"Dropped refs/stash@{{0}} ({'b2' * 20})"),
    ("random seed:        79526616\n(PYTHONHASHSEED=1371284216)", "random seed:        526616\n(PYTHONHASHSEED=35451)"),
    ("old.py Oct 24 10:20\ntook 0.1s", "old.py Oct 24 10:20\ntook 0.2s"),
    ("[02/Mar/2026 10:20:29] GET /", "[03/Mar/2026 17:45:09] GET /"),
    ('<task id="ses_d365ae9fbffevD62PwEfcJsSPo">', '<task id="ses_d365a61e3ffez66azEef7hBVV8">'),
    ("started, pid 41", "started, pid 107"),
    ("running with session ID 80912", "running with session ID 1733"),
]


@pytest.mark.parametrize(("first", "second"), NOISE)
def test_noise_does_not_end_replay_even_for_an_edited_harness_on_another_day(trial, first, second):
    assert trial(first) == trial(second, source="print('edited')", now=TUESDAY) == ["reply a"]


TIMED = 'note = f"Elapsed: {spent:.2f}s"\nspent = now - '
EDITS = [
    ("You have 30s.", "You have 60s.", "", "#"),
    ("timed out after 1.5s", "timed out after 2.5s", "", "#"),
    ("Finish in 599.9s", "Finish in 899.9s", "", "#"),
    ("Retrying in 0.5s", "Retrying in 1.5s", "", "#"),
    ("Wall time: 10.002 seconds", "Wall time: 20.001 seconds", "", "#"),
    ("3 passed in 0.31s", "3 passed in 48.20s", "", "#"),
    ("Answer in 2.5s", "Answer in 3.5s", '"Answer in 2.5s"', '"Answer in 3.5s"'),
    ("Answer in 2.5s", "Answer in 3.5s", 'f"Answer in {x}s"\nx = LOW', 'f"Answer in {x}s"\nx = HIGH'),
    ("Answer in 2.5s", "Answer in 3.5s", 'f"Answer in {x / 10}s"\ngo(25)', 'f"Answer in {x / 10}s"\ngo(35)'),
    ("Elapsed: 0.21s", "Elapsed: 3.40s", f"{TIMED}turn_start", f"{TIMED}start"),
    ("Today is 2026-03-02", "Today is 2026-03-03", "", "#"),
    ("Today is 2024-01-01", "Today is 2025-01-01", "", "#"),
    ("Today is 2026-03-02", "Today is March 2, 2026", "", "#"),
    ("Stop by 10:25:30", "Stop by 10:30:30", "", "#"),
    ("Write /tmp/notes01.txt", "Write /tmp/notes02.txt", "'notes01'", "'notes02'"),
    ("FAILED /tmp/work/sha256_test.py", "FAILED /tmp/work/base64_test.py", "", "#"),
    ("Finish in 2.5s", "Finish in 3.5s", 'add("Finish in ")\nadd(f"{LOW}s")', 'add("Finish in ")\nadd(f"{HIGH}s")'),
    ("Finish in 2.0s", "Finish in 3.0s", 'f"Finish in {x:.1f}s"\ngo(2)', 'f"Finish in {x:.1f}s"\ngo(3)'),
    ("Benchmark took 0.002s", "Benchmark took 4.900s", "", "#"),
    (f"got {uuid.UUID(int=0)}", f"got {uuid.uuid3(uuid.NAMESPACE_DNS, 'a')}", "", "#"),
    ("session python3 started, pid=0", "session python2 started, pid=0", "", "#"),
    ("count 1234567", "count 7654321", "", ""),
    ("1 != 2020-01-01", "1 != 1999-07-01", "", ""),
    ("took 0.1s", "took 600.0s", "", ""),
    ("Base commit 1a2b3c4d", "Base commit 4d3c2b1a", "", "#"),
    ("/tmp/tmpaaaaaaaa /tmp/tmpaaaaaaaa", "/tmp/tmpaaaaaaaa /tmp/tmpbbbbbbbb", "", "#"),
    ("Ran 138 tests in 0.267s", "Ran 139 tests in 0.267s", "", ""),
]


@pytest.mark.parametrize(("first", "second", "parent", "child"), EDITS)
def test_an_edit_s_own_change_reaches_the_model(trial, first, second, parent, child):
    assert trial(first, source=parent) + trial(second, source=child) == ["reply a", "reply b"]


def test_a_duration_that_the_harness_writes_is_noise_while_that_code_stays(trial):
    source = f"{TIMED}start\n"
    assert trial("Elapsed: 0.21s", source=source) == trial("Elapsed: 0.35s", source=f"{source}code = code.strip()")


def test_the_same_harness_replays_through_values_that_could_be_an_edit_s(trial):
    assert trial("at 1a2b3c4: built in 2s on 2026-07-01") == trial("at 9f8e7d6: built in 3s on 2026-07-02")


def test_values_that_tell_two_requests_or_two_tasks_apart_are_not_ignored(trial):
    trial("What happened on 2025-05-08?", "What happened on 2025-05-09?")
    assert trial("What happened on 2025-05-10?", "What happened on 2025-05-08?") == ["reply c", "reply a"]
    assert trial("Wait 5s", instruction="a") + trial("Wait 6s", instruction="b") == ["reply d", "reply e"]


def test_requests_of_one_trial_that_differ_only_in_noise_are_separate_samples(trial):
    assert trial("took 0.1s", "took 0.2s") == ["reply a", "reply b"]
    assert trial("took 0.2s", "took 0.3s", "took 0.2s") == ["reply b", "reply c", "reply d"]


@pytest.mark.parametrize(
    ("first", "second", "reply"),
    [
        ("passed in 0.267s", "passed in 0.912s", "They passed in 0.267s."),
        ("passed in 0.267s", "passed in 0.912s", "That took about 0.3 seconds."),
        ("passed in 0.267s", "passed in 0.912s", "That took 267 ms."),
        ("passed in 0.267s", "passed in 0.912s", "baseline = 0.267"),
        ("Today is 2026-03-02", "Today is 2026-03-03", "## Released March 2, 2026"),
        ("Today is 2026-03-02", "Today is 2026-03-03", "Tomorrow is 2026-03-03."),
        ("It is 10:20:29", "It is 17:45:09", "Done at 10:20."),
        ("commit 1a2b3c4d5e6f", "commit 6f5e4d3c2b1a", "git show 1a2b3c4"),
        (f"job {uuid.UUID(int=171 << 120, version=4)}", f"job {uuid.UUID(int=1, version=4)}", "Job ab000000 is done."),
        ("pid 12345", "pid 23456", "PORT=12345; kill 12345"),
        ("saved /tmp/base64.txt", "saved /tmp/sha256.txt", "import base64"),
        ("Today is 2026-03-02", "Today is 2026-03-03", "touch migrations/20260302_add.py"),
        ("Today is 2026-03-02", "Today is 2026-03-03", "It is Monday."),
        ("took 1.5s", "took 2.1s", '{"seconds": 1.5}'),
        ("took 12.40s", "took 13.10s", "They take 12.4 now."),
    ],
)
def test_a_reply_that_quotes_a_changed_value_is_paid_for_again(trial, server, first, second, reply):
    server.script = lambda request: reply if len(server.requests) == 1 else "new"
    assert trial(first) + trial(second, now=TUESDAY) == [reply, "new"]


def test_a_reply_may_quote_a_value_that_has_not_changed(trial, server):
    server.script = lambda request: "On 2026-03-02, sleep(0.1)."
    trial("2026-03-02: took 0.1s")
    trial("2026-03-02: took 0.2s", source="#")
    assert len(server.requests) == 1


def test_a_quoted_id_is_renamed_and_the_episode_goes_on(trial, server):
    def episode(folder, job):
        seen = f"made /tmp/{folder}, with ID: {job}"
        return trial(seen, f"{seen}\nkill {job}\nkilled")

    server.script = lambda request: tool_call_reply("bash", command="cd /tmp/tmpab12cd34\nkill b7x9k2mqa")
    episode("tmpab12cd34", "b7x9k2mqa")
    assert episode("tmpzz99yy88", "q1w2e3rzz")[0] == json.dumps({"command": "cd /tmp/tmpzz99yy88\nkill q1w2e3rzz"})
    assert "tmpab12cd34" in episode("tmpab12cd34", "b7x9k2mqa")[0]
    assert len(server.requests) == 2


def test_a_process_s_number_is_renamed_only_where_it_names_the_process(trial, server):
    server.script = lambda request: tool_reply("write_stdin", {"session_id": 80912, "chars": "x809120"})
    trial("running with session ID 80912")
    assert json.loads(trial("running with session ID 1733")[0]) == {"session_id": 1733, "chars": "x809120"}


def test_a_signed_reply_is_never_rewritten(trial, server):
    thinking = [{"type": "thinking", "thinking": "Look in /tmp/tmpab12cd34.", "signature": "c2ln"}]
    server.script = lambda request: chat_reply("Looking.", thinking_blocks=thinking)
    trial("made /tmp/tmpab12cd34")
    trial("made /tmp/tmpzz99yy88")
    assert len(server.requests) == 2


@pytest.mark.parametrize("billed", [False, True])
def test_another_run_s_reply_is_copied_with_its_link(trial, server, billed):
    server.script = lambda request: "cd /tmp/tmpab12cd34"
    trial("in /tmp/tmpab12cd34")
    assert trial("in /tmp/tmpzz99yy88", run="second", others=["run"], billed=billed) == ["cd /tmp/tmpzz99yy88"]
    assert trial("in /tmp/tmpqq11rr22", run="second") == ["cd /tmp/tmpqq11rr22"]
    assert (len(server.requests), trial.runs["second"].usage().executor_calls) == (1, billed)


def test_a_withdrawn_reply_is_not_reached_by_its_link(trial):
    trial("took 0.1s")
    run = trial.runs["run"]
    StoredReplies(run).withdraw([key for (key,) in run.db.rows("SELECT key FROM replies")])
    assert trial("took 0.2s") + trial("took 0.3s") == ["reply b"] * 2


PIECES = "1|0.5|s|m| |ms|e-05|:|-|/tmp/|tmp|pid |Mar |2026|abcdef|\n|٣|duration_ms: |s (|0:01:05".split("|")  # noqa: SIM905


@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_values_are_whole_ordered_and_quoted_by_their_own_text(text):
    end = 0
    for value in find_values(text, {"abcdef"}):
        assert value.start >= end
        end = value.start + len(value.text)
        assert text[value.start : end] == value.text
        assert Quotes(text).has(value.kind, value.text) or value.kind == "duration"


def test_an_edited_harness_replays_a_real_sandbox_s_noise(toy):
    noisy = """\
import datetime, subprocess, uuid
shell = "date; mktemp -d; ls -ld /tmp; bash -c 'time true'; cat /proc/sys/kernel/random/uuid"
seen = subprocess.run(shell, shell=True, stdout=-1, stderr=-2, text=True).stdout
reply = chat([{"role": "user", "content": f"{task['instruction']} {datetime.datetime.now()} {seen}"}])
code = reply"""
    toy.tasks(1)
    toy.server.script = solution
    toy.harness(AGENT.replace("code = reply", noisy))
    toy.eval()
    time.sleep(1)
    toy.harness(AGENT.replace("code = reply", f"{noisy}.strip()"))
    second = toy.eval("replay_from=[run]", out=toy.folder / "second")
    assert (second.score, second.usage.replayed_calls, second.usage.executor_calls) == (1, 2, 0)
