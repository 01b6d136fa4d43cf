"""A seed harness that cannot work at all is a broken setup. The run stops, says why, and keeps no zero."""

import pytest

import evo2
from evo2.evaluate.seed_check import MAX_FAILURES
from support.campaign import AGENT, solution
from support.fake_openai import error


@pytest.mark.parametrize(
    ("harness", "words"),
    [
        ({"source": "import left_pad"}, "No module named 'left_pad'"),
        ({"command": "agentctl go"}, "agentctl: .*not found"),
    ],
)
def test_a_search_stops_before_the_evolver_is_paid(toy, harness, words):
    toy.harness(**harness)
    with pytest.raises(evo2.BadInput, match=f"before its first model call.*{words}"):
        toy.search()
    assert toy.server.asked("proposer") == []


def test_it_stops_early_and_keeps_the_output_but_no_score(toy):
    toy.tasks(40)
    toy.harness("raise SystemExit('set AGENT_HOME')")
    with pytest.raises(evo2.BadInput, match="set AGENT_HOME"):
        toy.eval()
    trials = evo2.read_run(toy.out).trials
    assert MAX_FAILURES <= len(trials) <= MAX_FAILURES + 2
    assert {(trial.score, toy.trace(trial).output) for trial in trials} == {(None, "set AGENT_HOME\n")}


def test_crashes_on_only_some_tasks_are_zeros(toy):
    toy.tasks(12)
    toy.harness("from evo2_sdk import *\nassert 'add_11' in load_task()['instruction']\n" + AGENT)
    toy.server.script = solution
    assert sorted(trial.score for trial in toy.eval().trials) == [0] * 11 + [1]


def test_a_refusal_that_the_harness_swallows_stops_it_until_the_server_is_fixed(toy):
    toy.harness(
        AGENT.replace("reply = ", "try: reply = ").replace("}])\n", "}], stop=['END'])\nexcept Exception: reply = ''\n")
    )
    toy.server.script = lambda request: error(400, "`stop` is unsupported") if "stop" in request.body else "OK"
    with pytest.raises(evo2.BadInput, match="`stop` is unsupported"):
        toy.eval()
    toy.server.script = solution
    assert toy.eval().score == 1
