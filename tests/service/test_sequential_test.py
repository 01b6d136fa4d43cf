"""The gate's paired run tells a real fall from bad luck."""

import numpy as np
import pytest

from evo2.service.sequential_test import RISK, is_real_fall
from support.campaign import block, chatty
from support.service_repo import FIXED, ServiceRepo
from support.simulated_gates import crash, shift, simulate

ONCE = "lineage.tries=1"


def reword(old, new):
    return block(f'task["instruction"]{old}}}', f'task["instruction"]{old} + "{new}"}}')


def test_in_simulation_harmless_edits_pass_and_harmful_ones_do_not():
    falls, blocked, _ = simulate(shift(0), 40, 300)
    assert (falls > 0.7, blocked < 0.07) == (True, True)
    assert simulate(shift(0), 40, 300, is_greedy=True)[1] < 0.15
    assert simulate(shift(-20), 40, 100)[1] > 0.95
    assert simulate(crash(0.25), 40, 100)[1] > 0.95


@pytest.mark.parametrize("tasks", [1, 3, 20])
def test_a_first_run_that_is_biased_confirms_no_more_than_the_risk(tasks):
    random, first = np.random.default_rng(tasks), dict.fromkeys(map(str, range(tasks)), 1.0)

    def run_again(chosen, number):
        return {task: float(random.integers(2) - random.integers(2)) for task in chosen}

    assert sum(is_real_fall(first, run_again, []) for _ in range(400)) <= 400 * RISK


def test_one_task_that_always_breaks_is_enough_unless_the_tolerance_allows_it():
    first = {"broken": 1.0, **dict.fromkeys(map(str, range(19)), 0.0)}
    fixes = {"other": -1.0}

    def same(chosen, number):
        return {task: (first | fixes)[task] for task in chosen}

    assert is_real_fall(first, same, [fixes, first])
    assert not is_real_fall(first, same, [fixes, first], tolerance=0.05)


def test_one_unlucky_sample_does_not_block_an_edit_and_the_reviewers_are_told(tmp_path, server):
    repo, unlucky = ServiceRepo(tmp_path, server, FIXED), iter(["No idea."])
    repo.complain()

    def executor(request):
        return next(unlucky, chatty(request)) if "Please" in request.prompt else chatty(request)

    repo.answer(executor=executor, proposer=reword("", " Please."))
    (attempt,) = repo.service(ONCE).evolve().attempts
    assert (attempt.state, attempt.regression["search"].after, attempt.regression["search"].fall) == (
        "landed",
        0,
        "chance",
    )
    assert "further runs did not confirm the fall" in server.asked("reviewer")[0].prompt


def test_costs_do_not_add_up_over_versions(tmp_path, server):
    repo = ServiceRepo(tmp_path, server, FIXED)
    repo.complain()
    call = 'chat([{"role": "user", "content": task["instruction"] + " %s"}])\n'
    edits = [block("task = load_task()", f"task = load_task()\n{call % 'A'}{call % 'B'}"[:-1])]
    edits += [block("task = load_task()", f"task = load_task()\n{call % 'C'}"[:-1])]
    repo.answer(proposer=edits)
    assert repo.service(ONCE).evolve().attempts[0].state == "landed"
    (attempt,) = repo.service(ONCE).evolve(fault=1).attempts
    assert "since version 1, a task takes 4.0 times the tokens" in attempt.objections[0]


def test_a_tolerance_is_not_spent_again_by_each_version(tmp_path, server):
    repo = ServiceRepo(tmp_path, server, FIXED)
    sets = [ONCE, "lineage.tolerance=0.5", "tasks.split={search: 2, select: 0, test: 1}"]
    repo.complain(*sets)
    failing = {}

    def executor(request):
        word = next((word for word in ("Two", "One") if word in request.prompt), None)
        task = request.prompt.partition("(")[0]
        return "No idea." if word == "Two" or (word and failing.setdefault("task", task) == task) else chatty(request)

    repo.answer(executor=executor, proposer=[reword("", " One"), reword(' + " One"', " Two")])
    assert repo.service(*sets).evolve().attempts[0].state == "landed"
    (attempt,) = repo.service(*sets).evolve(fault=1).attempts
    assert "since version 1, the score falls from 100.0% to 0.0%" in attempt.objections[0]
