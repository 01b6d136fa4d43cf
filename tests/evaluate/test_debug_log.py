"""A run writes logs/debug.log, which a user can attach to a bug report."""

import pytest

import evo2
from support.campaign import solution, task_number
from support.fake_openai import error

KEY = "made-up-key-0123456789"


def test_it_holds_phases_trials_and_a_failures_traceback_but_no_key(toy, monkeypatch):
    def echo_the_key_on_the_second_task(request):
        return error(401, f"{request.headers['authorization']} is wrong") if task_number(request) else solution(request)

    monkeypatch.setenv("TOY_KEY", KEY)
    sets = "executor.api_key_env=TOY_KEY", "sandbox.workers=1"
    toy.tasks(2)
    toy.server.script = echo_the_key_on_the_second_task
    with pytest.raises(evo2.Outage):
        toy.eval(*sets)
    toy.server.script = solution
    toy.eval(*sets)

    log = (toy.out / "logs/debug.log").read_text()
    failed, resumed = log.split("eval starts")[1:]
    for words in ("phase: setup", "phase: eval", "'outcome': 'finished'", "met an outage", "Traceback", "is wrong"):
        assert words in failed
    assert (resumed.count(" trial: "), "done: every task was scored" in resumed) == (1, True)
    assert KEY in toy.server.requests[0].headers["authorization"]
    assert KEY not in log
