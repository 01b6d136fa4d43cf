"""The model behind a name may change. Scores from before and after must not be compared."""

import itertools
import re

import pytest

import evo2
from support.campaign import AGENT, block, by_role, solution
from support.fake_openai import chat_reply

SPLIT = "tasks.split={search: 1, select: 1, test: 7}"
REWORD = "Reword it.\n" + block('task["instruction"]}', 'task["instruction"] + " Please."}')


def serving(model="m", fingerprint="", *, solves, proposer=REWORD):
    """`model` and `fingerprint` are texts, or functions of the request."""

    def executor(request):
        stamps = {"model": model, "system_fingerprint": fingerprint}
        reply = chat_reply(solution(request, solves(request)) if re.search(r"add_\d", request.prompt) else "OK")
        return reply | {key: stamp(request) if callable(stamp) else stamp for key, stamp in stamps.items()}

    return by_role(executor, proposer)


def rotating(*values):
    cycle = itertools.cycle(values)
    return lambda request: next(cycle)


def test_a_run_stops_when_its_model_changes_and_goes_on_when_that_is_back(toy):
    toy.server.script = serving("m-june", solves=lambda request: False)
    toy.search()
    toy.server.script = serving("m-december", solves=lambda request: True, proposer=REWORD.replace("Please", "Now"))
    more = "search.iterations=2", "search.pool.root_chance=1"
    with pytest.raises(evo2.Outage, match="from m-june, and the server now answers as m-december"):
        toy.search(*more)
    toy.server.script = serving("m-june", solves=lambda request: False)
    assert [node.score for node in toy.search(*more).nodes] == [0, 0, 0]


def test_a_run_does_not_borrow_another_models_replies(toy):
    toy.tasks(1)
    toy.server.script = serving("m-june", solves=lambda request: False)
    toy.eval()
    toy.harness(AGENT.replace("reply = ", 'chat([{"role": "user", "content": "Ready?"}])\nreply = '))
    toy.server.script = serving("m-december", solves=lambda request: True)
    result = toy.eval("replay_from=[run]", out=toy.folder / "second")
    assert (result.score, result.usage.replayed_calls) == (1, 0)


@pytest.mark.parametrize(
    "model",
    [rotating("east", "west", "north"), lambda request: "other" if "Please" in request.prompt else "m"],
    ids=["names that rotate", "one harness is routed elsewhere"],
)
def test_another_name_is_no_stop_while_the_first_is_still_served(toy, model):
    toy.server.script = serving(model, solves=lambda request: "Please" in request.prompt)
    assert [node.score for node in toy.search().nodes] == [0, 1]


@pytest.mark.parametrize("billed", [pytest.param("false", marks=pytest.mark.slow), "true"])
def test_a_new_fingerprint_alone_makes_both_sides_of_the_verdict_run_again(toy, billed):
    toy.tasks(9)
    toy.server.script = serving(fingerprint="old", solves=lambda request: False)
    toy.eval(SPLIT, out=toy.folder / "earlier")
    toy.server.script = serving(fingerprint="new", solves=lambda request: True)
    result = toy.search(SPLIT, "replay_from=[earlier]", f"bill_replayed={billed}")
    assert (result.verdict.gain, result.verdict.shown) == (0, False)


def test_fingerprints_that_rotate_cost_no_rerun_and_hide_no_gain(toy):
    toy.tasks(9)
    prints = rotating("a", "b", "c")
    toy.server.script = serving(fingerprint=prints, solves=lambda request: "Please" in request.prompt)
    toy.eval(SPLIT, out=toy.folder / "earlier")
    verdict = toy.search(SPLIT, "replay_from=[earlier]").verdict
    assert (verdict.gain, verdict.shown) == (1, True)
    asked = [request.prompt for request in toy.server.asked() if "add_" in request.prompt]
    assert len(asked) == len(set(asked)) == 18
