"""The bill: what is counted, and how far it can pass a cap."""

import contextlib
import socket
import threading
import time

import pytest

from evo2.config.budget import BudgetConfig
from evo2.config.models import ModelConfig
from evo2.core.errors import BadInput, BudgetReached, Stopped
from evo2.core.records import Cost, Usage
from evo2.models.budget import Budget
from evo2.models.prices import Prices
from support.campaign import EXTRACT, KEEP, by_role, chatty, costing
from support.fake_openai import chat_reply

DOLLAR_A_CALL = "executor.price={input: 100000, output: 0}"
REQUEST = {"messages": [{"role": "user", "content": "x" * 300}]}


@pytest.mark.parametrize(
    "reply", [chat_reply("%%% garbage"), {**chat_reply(""), "choices": []}], ids=["text", "no message"]
)
def test_garbage_is_billed_and_eight_workers_pass_the_cap_by_under_one_call(toy, reply):
    toy.tasks(8)
    toy.server.script = lambda request: time.sleep(0.1) or reply
    for cap, spend in [(2.5, 3), (2.5, 3), (4.5, 5)]:
        result = toy.eval(DOLLAR_A_CALL, "executor.retries=6", "sandbox.workers=8", f"budget.usd={cap}")
        assert (result.stopped, result.score) == ("budget", None)
        assert result.usage.usd == len(toy.server.requests) == spend


def test_executor_and_evolver_share_one_total(toy):
    toy.server.script = costing(10_000, by_role(chatty, EXTRACT, KEEP))
    result = toy.search("executor.price={input: 100, output: 100}", "search.iterations=50", "budget.usd=8.5")
    assert toy.server.asked("executor") and toy.server.asked("proposer")
    assert result.stopped == "budget"
    assert round(result.usage.usd, 6) == len(toy.server.requests) <= 9


def test_a_dollar_cap_needs_a_price_or_a_token_cap(toy):
    with pytest.raises(BadInput, match=r"executor\.price or budget\.tokens"):
        toy.eval("budget.usd=5")
    with pytest.raises(BadInput, match=r"evolver\.price"):
        toy.search("budget.usd=5", DOLLAR_A_CALL, "evolver.command=cat")
    assert toy.server.requests == []
    result = toy.eval("budget.usd=5", "budget.tokens=20")
    assert (result.stopped, result.usage.tokens, len(toy.server.requests)) == ("budget", 30, 2)


def test_hours_stop_a_run_and_count_over_its_starts(toy):
    toy.server.script = lambda request: time.sleep(1) or "slow"
    first = toy.eval(f"budget.hours={1 / 3600}", "sandbox.workers=1")
    asked = len(toy.server.requests)
    assert (first.stopped, asked <= 1) == ("budget", True)
    assert "budget.hours" in first.stopped_because
    assert toy.eval(f"budget.hours={1 / 3600}").usage.seconds >= first.usage.seconds >= 1
    assert len(toy.server.requests) == asked


def test_calls_run_at_once_while_the_cap_is_far_and_wait_when_it_is_near():
    stop = threading.Event()
    budget = Budget(BudgetConfig(usd=3.5), lambda: Usage(usd=1), stop)
    with budget.admit("executor"):
        budget.observe("executor", Cost(usd=1))
    with contextlib.ExitStack() as running:
        for _ in range(3):
            running.enter_context(budget.admit("executor"))
        threading.Timer(0.1, stop.set).start()
        with pytest.raises(Stopped):
            running.enter_context(budget.admit("evolver"))


@pytest.mark.parametrize(
    ("caps", "held_back"),
    [({"usd": 3}, Usage(usd=2)), ({"tokens": 30}, Usage(executor_tokens=10)), ({"hours": 1}, Usage(seconds=1800))],
)
def test_what_is_held_back_cannot_be_spent(caps, held_back):
    spent = Usage(usd=1, executor_tokens=10, evolver_tokens=10, seconds=1800)
    budget = Budget(BudgetConfig(**caps), lambda: spent, threading.Event())
    with budget.admit("executor"):
        budget.held_back = held_back
    with pytest.raises(BudgetReached, match=next(iter(caps))), budget.admit("executor"):
        pass


@pytest.fixture
def prices(monkeypatch):
    """Prices for an address that nothing may call."""

    def refuse(*arguments, **keywords):
        pytest.fail("a price lookup must not use the network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    return lambda model="gpt-4o-mini", base_url="https://api.openai.com/v1", **more: Prices(
        ModelConfig(model=model, base_url=base_url, **more)
    )


def test_a_listed_model_is_priced_offline_with_its_discount_for_cached_input(prices):
    response = chat_reply("Hi", usage=(100_000, 100_000))
    assert prices().known
    assert prices().cost(REQUEST, response).usd == pytest.approx(0.015 + 0.06)
    response["usage"]["prompt_tokens_details"] = {"cached_tokens": 100_000}
    assert prices().cost(REQUEST, response).usd == pytest.approx(0.0075 + 0.06)
    assert prices(price={"input": 1, "output": 2}).cost(REQUEST, response).usd == pytest.approx(0.3)


def test_cache_reads_and_writes_have_prices_of_their_own(prices):
    response = chat_reply("Hi", usage=(100_000, 0))
    response["usage"]["prompt_tokens_details"] = {"cached_tokens": 50_000, "cache_write_tokens": 40_000}
    price = {"input": 1, "output": 5, "cached_input": 0.1, "cache_write": 1.25}
    listed = prices("claude-haiku-4-5", "https://api.anthropic.com/v1")
    assert [each.cost(REQUEST, response).usd for each in (prices(price=price), listed)] == pytest.approx([0.065] * 2)


def test_a_price_goes_with_the_address_and_a_model_in_process_is_free(prices):
    assert not prices(base_url="http://localhost:8000/v1").known
    assert not prices(model="no-such-model").known
    assert (prices(base_url=None).known, prices(base_url=None).usd(10**6, 10**6)) == (True, 0)


@pytest.mark.parametrize(
    "usage",
    [None, "many", {"prompt_tokens": 0, "completion_tokens": 0}, {"prompt_tokens": -1, "completion_tokens": "5"}],
)
def test_missing_usage_is_estimated_from_the_text(prices, usage):
    cost = prices().cost(REQUEST, {**chat_reply("y" * 600), "usage": usage})
    assert 100 <= cost.input_tokens < 200 <= cost.output_tokens < 300


def test_reasoning_that_shows_only_in_the_total_is_billed(prices):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    assert prices().cost(REQUEST, {**chat_reply("Hi"), "usage": usage}).output_tokens == 105
