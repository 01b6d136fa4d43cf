"""A harness whose own HTTP client times out scores what it would on a quick server, and gains nothing by it."""

import time

import pytest

import evo2
from evo2.core.records import Cost, ModelCall
from evo2.evaluate.trial.client_timeouts import RESTARTS_WITHOUT_PROGRESS, is_servers_fault
from support.campaign import solution
from support.fake_openai import error

CLIENT = """\
import contextlib, http.client, json, os, threading

def ask(text, timeout=1, **more):
    address = os.environ["OPENAI_BASE_URL"].split("/")[2]
    with contextlib.closing(http.client.HTTPConnection(address, timeout=timeout)) as link:
        body = {"messages": [{"role": "user", "content": "add_0 " + text}], **more}
        link.request("POST", "/v1/chat/completions", json.dumps(body))
        reply = link.getresponse()
        return reply.readline() if more else json.load(reply)["choices"][0]["message"]["content"]

def answer(code):
    open("solution.py", "w").write(code)

"""
ON_TIME_OUT = {
    "crashes": "ask('a'); answer(ask('b'))",
    "goes on without it": "ask('a')\ntry: answer(ask('b'))\nexcept OSError: answer('pass')",
    "asks again": "ask('a')\nwhile True:\n    with contextlib.suppress(OSError): answer(ask('b')); break",
    "is killed by its own alarm": "import signal; ask('a', 60); signal.alarm(1); answer(ask('b', 60))",
}
NONCE = "import random; answer(ask(' '.join(random.choices('ghijklmnop', k=16))))"  # replay sees through a hex id


@pytest.fixture
def run(toy):
    def run(source, script):
        toy.tasks(1)
        toy.harness(CLIENT + source)
        toy.server.script = script
        return toy.eval("executor.retries=3")

    return run


def slow(request):
    time.sleep(1.5)
    return solution(request)


@pytest.mark.parametrize("how", ON_TIME_OUT)
def test_the_trial_starts_again_and_pays_for_no_call_twice(run, server, how):
    result = run(ON_TIME_OUT[how], lambda request: (slow if request.prompt.endswith("b") else solution)(request))
    (trial,) = result.trials
    assert (trial.outcome, trial.score, trial.calls, trial.tokens, len(server.requests)) == ("finished", 1, 2, 30, 2)
    assert any("HTTP client timed out" in warning for warning in result.warnings)


def test_it_starts_again_as_often_as_it_gets_further(run, server):
    result = run("for text in 'abc': ask(text)\nanswer(ask('d'))", slow)
    assert (result.score, len(server.requests)) == (1, 4)


def test_leaving_a_stream_early_is_no_time_out(run, server):
    result = run("ask('a', 60, stream=True); answer(ask('b', 60))", solution)
    assert (result.score, result.warnings, result.trials[0].replayed_calls) == (1, [], 0)


def test_a_harness_that_hangs_up_for_new_samples_is_scored_and_charged_for_them(run, server):
    (trial,) = run(NONCE, slow).trials
    assert (trial.outcome, trial.score) == ("crashed", 0)
    assert trial.tokens == 15 * len(server.requests) == 15 * (RESTARTS_WITHOUT_PROGRESS + 2)


def test_where_nothing_can_be_replayed_a_lasting_rate_limit_is_an_outage(run, toy, monkeypatch):
    monkeypatch.setattr("evo2.evaluate.evaluator.TRIES", 1)
    monkeypatch.setattr("evo2.evaluate.trial.client_timeouts.RESTARTS_WITHOUT_PROGRESS", 1)
    seen = set()

    def limiting(request):
        is_new = request.prompt not in seen
        seen.add(request.prompt)
        return error(429, "slow down", retry_after=1.5) if is_new else solution(request)

    with pytest.raises(evo2.Outage, match="keeps timing out"):
        run(NONCE, limiting)
    assert run(NONCE, solution).score == 1


def test_a_rate_limit_on_another_call_does_not_make_an_impatient_harness_stop_the_run(run, monkeypatch):
    monkeypatch.setattr("evo2.evaluate.evaluator.TRIES", 1)
    monkeypatch.setattr("evo2.evaluate.trial.client_timeouts.RESTARTS_WITHOUT_PROGRESS", 0)
    refusals = [error(429, "slow down", retry_after=1)]
    result = run("ask('a', 60); answer(ask('b'))", lambda request: refusals.pop() if refusals else slow(request))
    assert (result.trials[0].outcome, result.score) == ("crashed", 0)


@pytest.mark.parametrize(
    ("seconds", "output_tokens", "held_s", "open_calls", "blamed"),
    [(5, 100, 4, 1, True), (5, 100, 4, 20, False), (200, 100, 0, 1, True), (200, 8000, 0, 1, False)],
    ids=["a rate limit", "a flood of its own", "a queue", "a long reply"],
)
def test_the_server_is_blamed_only_for_what_a_harness_cannot_cause(seconds, output_tokens, held_s, open_calls, blamed):
    call = ModelCall(
        key="k", request={}, response={"choices": []}, cost=Cost(output_tokens=output_tokens), seconds=seconds
    )
    assert is_servers_fault([call], held_s, open_calls) == blamed
