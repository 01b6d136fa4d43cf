"""A trial's limits fit real agents, are named when the seed harness hits them, and can be raised."""

import csv

import pytest

import evo2
from evo2.config.sandbox import SandboxConfig
from support.campaign import AGENT, block, by_role, solution

ONLY_FIRST = "from evo2_sdk import *\nif 'add_0' in load_task()['instruction']:\n    {}\n"
TALK = "for n in range(4): chat([{'role': 'user', 'content': f'add_0 {n}'}])"
LIMITS = {
    "max_calls": (TALK, 3, 6),
    "max_tokens": (TALK, 40, 400),
    "timeout_s": ("import time; time.sleep(2.5)", 2, 60),
    "memory_mb": ("import time; held = b'x' * (150 << 20); time.sleep(1)", 128, 512),
}


def test_the_defaults_leave_real_agents_room(data):
    with (data / "trajectories/costs.csv").open() as file:
        runs = list(csv.DictReader(file))
    limits = SandboxConfig()
    assert 3 * max(int(run["calls"]) for run in runs) < limits.max_calls
    assert 3 * max(int(run["input_tokens"]) + int(run["output_tokens"]) for run in runs) < limits.max_tokens


@pytest.mark.parametrize("key", LIMITS)
def test_raising_a_limit_reruns_only_the_trials_that_hit_it(toy, key):
    source, low, high = LIMITS[key]
    toy.tasks(2)
    toy.harness(ONLY_FIRST.format(source) + AGENT)
    toy.server.script = solution
    before = toy.eval(f"sandbox.{key}={low}")
    assert (before.score, [f"limit sandbox.{key}" in warning for warning in before.warnings]) == (0.5, [True])
    other = toy.eval(f"sandbox.{key}={low}", "sandbox.disk_mb=2000")
    assert (other.trials, other.warnings) == (before.trials, before.warnings)
    after = toy.eval(f"sandbox.{key}={high}", "sandbox.disk_mb=2000")
    assert (after.score, after.trials[1], after.warnings) == (1, before.trials[1], [])
    assert len(toy.server.requests) == sum(trial.calls for trial in after.trials)
    with pytest.raises(evo2.BadInput, match="limits may only be raised"):
        toy.eval(f"sandbox.{key}={low}", "sandbox.disk_mb=2000")


def test_a_gain_that_only_ducked_a_limit_goes_when_it_is_raised(toy):
    toy.tasks(9)
    toy.harness(AGENT.replace("reply = ", "for _ in range(3): reply = "))
    toy.server.script = by_role(solution, "Ask once.\n" + block("range(3)", "range(1)"))
    split = "tasks.split={search: 2, select: 1, test: 6}"
    before = toy.search(split, "sandbox.max_calls=2")
    assert (before.verdict.gain, any("just by staying under it" in each for each in before.warnings)) == (1, True)
    after = toy.search(split, "sandbox.max_calls=3")
    assert ([node.score for node in after.nodes], after.verdict.gain, after.verdict.shown) == ([1, 1], 0, False)
    assert len(toy.server.asked("proposer")) == 1


def test_a_variant_that_hit_the_limit_is_scored_again(toy):
    toy.server.script = by_role(
        lambda request: solution(request, right="again" in request.prompt),
        "Ask again.\n" + block("code = reply", 'code = chat([{"role": "user", "content": reply + "again"}])'),
    )
    assert [node.score for node in toy.search("sandbox.max_calls=1").nodes] == [0, 0]
    result = toy.search("sandbox.max_calls=2")
    assert ([node.score for node in result.nodes], result.best) == ([0, 1], "1a")
