"""Replay serves a stored reply to the same call, and to no other."""

import contextlib
import gzip
import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from evo2.config.budget import BudgetConfig
from evo2.config.models import ModelConfig
from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Outage
from evo2.gateway.gateway import CacheMiss, Gateway
from evo2.models import open_model
from evo2.models.budget import Budget
from evo2.models.replay import CachedModel, model_identity
from evo2.store.replies import StoredReplies
from evo2.store.run import RunStore
from support.campaign import AGENT, by_role, solution, toy_task
from support.fake_openai import FakeOpenAI, error

KEY = "made-up-key-0123456789"


@pytest.fixture
def executor(server, tmp_path):
    """Makes executors that share one store. The server never says the same thing twice."""
    numbers, stop = itertools.count(), threading.Event()
    server.script = lambda request: str(next(numbers))
    with contextlib.ExitStack() as stack:
        run = stack.enter_context(RunStore(tmp_path / "run", writable=True))

        def make(seed=0, **settings):
            config = ModelConfig(**{"model": "standin", "base_url": server.url, **settings})
            model = stack.enter_context(contextlib.closing(open_model(config, "executor", Path())))
            return CachedModel(config, model, StoredReplies(run), Budget(BudgetConfig(), run.usage, stop), seed)

        yield make


def trial(executor, task="0", repeat=0, times=1, dry=False, prompt="Hello", **fields):
    gateway = Gateway(executor, SandboxConfig(), task, repeat, dry=dry)
    body = json.dumps({"messages": [{"role": "user", "content": prompt}], **fields}).encode()
    replies = [json.loads(gateway.handle("/v1/chat/completions", body, None)[1]) for _ in range(times)]
    return [reply["choices"][0]["message"]["content"] for reply in replies]


@pytest.mark.parametrize(
    ("settings", "call"),
    [
        ({}, {"task": "1"}),
        ({}, {"repeat": 1}),
        ({}, {"prompt": "Hello "}),
        ({}, {"temperature": 0.5}),
        ({}, {"tools": [{"type": "function", "function": {"name": "ls"}}]}),
        ({"seed": 1}, {}),
        ({"model": "other"}, {}),
        ({"max_tokens": 50}, {}),
        ({"params": {"temperature": 0.5}}, {}),
    ],
    ids=str,
)
def test_any_difference_is_a_miss(executor, settings, call):
    for _ in range(2):
        assert trial(executor()) + trial(executor(**settings), **call) == ["0", "1"]


def test_identical_requests_in_one_trial_are_separate_samples(executor):
    assert trial(executor(), times=2) == ["0", "1"]
    assert trial(executor(), times=3) == ["0", "1", "2"]


def test_an_address_a_price_or_a_request_id_makes_no_difference(executor):
    trial(executor())
    with contextlib.closing(FakeOpenAI()) as moved:
        other = executor(base_url=moved.url, price={"input": 1, "output": 1}, retries=0)
        assert trial(other, user="request-17", model="alias") == ["0"]


def test_a_dry_run_replays_but_never_pays(executor, server):
    trial(executor())
    assert trial(executor(), dry=True) == ["0"]
    with pytest.raises(CacheMiss):
        trial(executor(), dry=True, times=2)
    assert len(server.requests) == 1


def test_simultaneous_misses_share_one_call(executor, server):
    shared, script, together = executor(), server.script, threading.Barrier(8)
    server.script = lambda request: time.sleep(0.3) or script(request)

    def miss(_):
        together.wait()
        return trial(shared)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(miss, range(8))) == [["0"]] * 8
    assert len(server.requests) == 1


def test_a_failure_reaches_all_who_share_the_call_and_is_not_stored(executor, server):
    shared, script = executor(retries=0), server.script
    server.script = lambda request: time.sleep(0.3) or error(503, "busy")
    with ThreadPoolExecutor(4) as pool:
        tries = [pool.submit(trial, shared) for _ in range(4)]
    assert [type(each.exception()) for each in tries] == [Outage] * 4
    server.script = script
    assert trial(shared) == ["0"]


def test_replay_from_costs_nothing_and_leaves_the_new_run_whole(toy):
    toy.tasks(2)
    toy.server.script = solution
    price = "executor.price={input: 1, output: 1}"
    first = toy.eval(price)
    toy.harness(AGENT + "print('edited')\n")
    second = toy.eval(price, "replay_from=[run]", out=toy.folder / "second")
    assert (second.score, second.usage.executor_calls, second.usage.replayed_calls, second.usage.usd) == (1, 0, 2, 0)
    assert sum(trial.usd for trial in second.trials) == pytest.approx(first.usage.usd) == 30e-6
    toy.eval("replay_from=[second]", out=toy.folder / "third")
    assert len(toy.server.requests) == 2


def test_a_task_that_keeps_its_name_but_changes_is_asked_and_graded_afresh(toy):
    toy.tasks(1)
    toy.server.script = lambda request: solution(request, right="take away" not in request.prompt)
    assert toy.eval().score == 1
    (toy.folder / "tasks.jsonl").write_text(json.dumps({**toy_task(0), "does": "does take away nothing"}))
    with pytest.raises(BadInput, match="other tasks"):
        toy.eval()
    changed = toy.eval("replay_from=[run]", out=toy.folder / "second")
    assert (changed.score, changed.usage.replayed_calls) == (0, 0)


def test_the_key_is_in_no_file_of_the_run(toy, on_backend, monkeypatch):
    monkeypatch.setenv("MADE_UP_KEY", KEY)
    toy.tasks(1)
    toy.harness("import os\nprint(dict(os.environ), flush=True)\n" + AGENT)
    toy.server.script = by_role([lambda request: error(400, f"No use: {request.headers['authorization']}"), "OK"])
    with pytest.raises(BadInput, match=r"No use: Bearer \[key\]"):
        toy.eval("executor.api_key_env=MADE_UP_KEY", *on_backend)
    files = [path for path in toy.out.rglob("*") if path.is_file()]
    stored = b"".join(gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes() for p in files)
    assert b"OPENAI_API_KEY" in stored
    assert b"No use: Bearer [key]" in stored
    assert KEY.encode() not in stored


def test_replies_made_with_and_without_thinking_are_kept_apart():
    def identity(protocol, **params):
        return model_identity(
            ModelConfig(model="m", base_url="http://server.invalid", protocol=protocol, params=params)
        )

    assert identity("messages") == identity("chat")
    assert identity("messages", reasoning_effort="high") != identity("chat", reasoning_effort="high")
