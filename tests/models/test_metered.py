"""The one path of a paid call: what is billed, and what is stored with the bill."""

import threading

import pytest

from evo2.config.budget import BudgetConfig
from evo2.config.models import ModelConfig
from evo2.core.errors import BudgetReached, Outage, Stopped
from evo2.core.records import Cost, Usage
from evo2.models.base import ModelProvider, ModelRequest
from evo2.models.budget import Budget
from evo2.models.metered import Meter
from evo2.store.run import RunStore
from support.fake_openai import chat_reply

CONFIG = ModelConfig(model="standin", price={"input": 100_000, "output": 0})
REQUEST = ModelRequest({"messages": []})


class Retrying(ModelProvider):
    """Discards some replies before it returns one. Each costs a dollar."""

    def __init__(self, discards=0):
        self.discards, self.calls = discards, 0

    def complete(self, request):
        for _ in range(self.discards):
            self.calls += 1
            request.on_discarded(chat_reply("useless"))
        self.calls += 1
        return chat_reply("Hi")


@pytest.fixture
def run(tmp_path):
    with RunStore(tmp_path, writable=True) as run:
        yield run


def meter(run, payer="evolver", stop=None, **caps):
    return Meter(CONFIG, payer, run, Budget(BudgetConfig(**caps), run.usage, stop or threading.Event()))


def fail(*_, **__):
    raise Outage("failed")


def test_every_try_goes_on_its_payers_line_of_the_bill(run):
    saved = []
    result = meter(run).complete(Retrying(2), REQUEST, lambda *paid: saved.append(paid))
    meter(run, "judge").complete(Retrying(), REQUEST)
    assert saved == [result] == [(chat_reply("Hi"), Cost(input_tokens=10, output_tokens=5, usd=1))]
    assert run.usage() == Usage(evolver_calls=3, evolver_tokens=45, judge_tokens=15, usd=4)


def test_retries_end_at_the_cap_and_no_call_follows(run):
    model = Retrying(10)
    for _ in range(2):
        with pytest.raises(BudgetReached):
            meter(run, usd=2.5).complete(model, REQUEST)
    assert model.calls == run.usage().usd == 3


def test_a_reply_that_fails_its_check_is_billed_but_not_saved(run):
    with pytest.raises(Outage):
        meter(run).complete(Retrying(), REQUEST, lambda *_: pytest.fail("it was saved"), fail)
    assert run.usage().usd == 1


def test_a_result_is_never_stored_without_its_bill(run, monkeypatch):
    monkeypatch.setattr(run, "add_usage", fail)
    with pytest.raises(Outage):
        meter(run).complete(Retrying(), REQUEST, lambda _, cost: run.save_record("cost", cost))
    assert run.record(Cost, "cost") is None


def test_a_known_reply_is_billed_with_no_call(run):
    meter(run).complete(model := Retrying(), REQUEST, known=chat_reply("Hi"))
    assert (model.calls, run.usage().usd) == (0, 1)


def test_after_a_free_refusal_calls_still_wait_until_their_cost_is_known(run):
    capped = meter(run, stop=(stop := threading.Event()), usd=100)
    capped.bill(Cost(), lambda: None)
    with capped.admit():
        threading.Timer(0.1, stop.set).start()
        with pytest.raises(Stopped):
            capped.complete(Retrying(), REQUEST)
