"""Several servers share a model's calls, and each gets as many at once as it can take."""

import collections
import contextlib
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import evo2
from evo2.config.models import ModelConfig
from evo2.core.errors import Outage, RequestRejected, Stopped
from evo2.models import open_model
from evo2.models.base import ModelRequest, read_reply
from evo2.models.providers.openai.errors import RetryableError
from evo2.models.providers.openai.replicas import LoadBalancer, Route
from support.adapters import stub
from support.campaign import by_role
from support.fake_openai import FakeOpenAI, error
from support.fake_vllm import FakeVllm


@pytest.fixture
def pair():
    with contextlib.closing(FakeOpenAI()) as first, contextlib.closing(FakeOpenAI()) as second:
        yield first, second


@pytest.fixture
def dead_url():
    """An address of ours at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/v1"


def connect(first, *more, **settings):
    config = ModelConfig(model="standin", base_url=first, replicas=list(more), **settings)
    return contextlib.closing(open_model(config, "executor", Path()))


def say(model, *texts):
    return read_reply(
        model.complete(ModelRequest({"messages": [{"role": "user", "content": text} for text in texts]}))
    ).text


def test_calls_at_once_are_shared_even_if_they_are_one_conversation(pair):
    together = threading.Barrier(20, timeout=60)
    for server in pair:
        server.script = lambda request: str(together.wait())
    with connect(*(server.url for server in pair)) as model, ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda _: say(model, "same"), range(20)))
    assert min(len(server.requests) for server in pair) >= 8


def test_a_conversation_stays_where_its_prefix_is_cached(pair):
    with connect(*(server.url for server in pair)) as model:
        for turn in range(3):
            for task in range(40):
                say(model, "system", f"task {task}", *["more"] * turn)
    for server in pair:
        assert set(collections.Counter(each.body["messages"][1]["content"] for each in server.requests).values()) == {3}


def test_a_replica_that_is_down_costs_no_retry(server, dead_url):
    server.script = lambda request: "ok"
    with connect(dead_url, server.url, retries=0) as model:
        assert {say(model, f"task {task}") for task in range(20)} == {"ok"}
        with pytest.raises(Outage, match=dead_url):
            model.check()


def test_when_no_replica_has_ever_answered_the_run_pauses_at_once(dead_url):
    with connect(dead_url, f"{dead_url}/other") as model, pytest.raises(Outage, match="cannot reach") as raised:
        say(model, "hello")
    assert raised.value.lasting


@pytest.mark.parametrize("status", [404, 500, 503])
def test_a_broken_replica_is_paused_and_no_request_gets_the_blame(pair, status):
    pair[0].script = lambda request: error(status, "broken")
    with connect(*(server.url for server in pair), retries=0) as model:
        assert [say(model, f"task {task}") for task in range(30)] == ["ok"] * 30
    assert 1 <= len(pair[0].requests) < 5


def test_a_request_that_breaks_every_replica_is_the_senders_fault(pair):
    for server in pair:
        server.script = lambda request: error(500, "broken") if request.prompt == "poison" else "ok"
    with connect(*(server.url for server in pair), retries=0) as model, pytest.raises(RequestRejected):
        say(model, "poison")


def test_a_server_that_takes_four_at_once_soon_gets_about_four(server):
    places, refused = threading.Semaphore(4), []

    def script(request):
        if not places.acquire(blocking=False):
            refused.append(request)
            return error(429, "busy", retry_after=0.05)
        time.sleep(0.02)
        places.release()
        return "ok"

    server.script = script
    with connect(server.url, retries=20) as model, ThreadPoolExecutor(32) as pool:
        assert list(pool.map(lambda task: say(model, str(task)), range(200))) == ["ok"] * 200
    assert len(refused) < 130


def test_a_429_costs_no_retry_while_other_calls_are_answered(server):
    def script(request):
        if request.prompt == "unlucky" and len(server.requests) == 1:
            assert say(model, "lucky") == "ok"
            return error(429, "busy", retry_after=0)
        return "ok"

    server.script = script
    with connect(server.url, retries=0) as model:
        assert say(model, "unlucky") == "ok"


def take(replicas, stack, count):
    for _ in range(count):
        stack.enter_context(replicas.slot(Route(threading.Event())))


def has_room(replicas):
    (stop := threading.Event()).set()
    with contextlib.suppress(Stopped), replicas.slot(Route(stop)):
        return True
    return False


@pytest.mark.parametrize("sign", ["429", "slow"])
def test_a_sign_of_overload_sets_a_limit_and_answers_lift_it(sign):
    replicas = LoadBalancer(["a"], timeout_s=1 if sign == "slow" else 1000)
    with contextlib.ExitStack() as others:
        with contextlib.suppress(RetryableError), replicas.slot(Route(threading.Event())):
            if sign == "slow":
                time.sleep(0.6)
            take(replicas, others, 3)
            if sign == "429":
                raise RetryableError("busy", overloaded=True)
        assert not has_room(replicas)
    assert all(has_room(replicas) for _ in range(10))
    with contextlib.ExitStack() as others:
        take(replicas, others, 3)
        assert has_room(replicas)


def test_a_search_starts_though_one_replica_of_its_evolver_is_down(toy, dead_url):
    toy.server.script = by_role()
    evolver = {"model": "standin", "base_url": dead_url, "replicas": [toy.server.url]}
    result = toy.search(f"evolver={json.dumps(evolver)}")
    assert (result.best, any(dead_url in warning for warning in result.warnings)) == ("1a", True)


def test_an_adapter_is_loaded_on_the_replicas_that_are_up(server, dead_url, tmp_path):
    server.script = fake_vllm = FakeVllm(by_role())
    with connect(dead_url, server.url) as model:
        assert [model.adapters().load(stub(tmp_path / "one"))] == list(fake_vllm.loaded)
    with connect(dead_url) as model, pytest.raises(Outage, match="cannot reach"):
        model.adapters().load(stub(tmp_path / "two"))


def test_replicas_are_checked_like_the_first_address(toy):
    with pytest.raises(evo2.BadInput, match=r"executor\.replicas.*must be an address"):
        toy.campaign("executor.replicas=[localhost:8000]")
    with pytest.raises(evo2.BadInput, match="give that too"):
        toy.campaign("executor.base_url=null", f"executor.replicas=[{toy.server.url}]")
