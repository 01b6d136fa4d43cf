"""The default search, which builds on its leader: real sandboxes, scripted models."""

import pytest

import evo2
from support import skill_levels
from support.campaign import AGENT, KEEP, block, by_role, solution, task_number
from support.skill_levels import edit, script


def test_a_useless_edit_is_dropped_early_and_the_leader_can_be_exported_before_the_verdict(toy):
    split = skill_levels.set_up(toy, 12, search=range(0, 40, 2), select=range(13, 33, 2), test=[33])
    edits, exported = [edit(0), edit(40), edit(1)], toy.folder / "so-far"

    def propose(request):
        if len(edits) == 1:
            evo2.export_run(toy.out, "harness", exported)
        return edits.pop(0)

    toy.server.script = script(propose)
    result = toy.search(split, "search.iterations=3", "search.racing.risk=0.02")
    seed, useless, best, last = result.nodes
    assert (seed.tasks < 20, useless.tasks, best.parent, last.parent, result.best) == (True, 4, "seed", "2a", "2a")
    assert [bool(iteration.decision) for iteration in result.iterations] == [False, True, False]
    assert "skill 40" in (exported / "agent.py").read_text()
    select, on_select = result.verdict.select, len(toy.trials(best)) - best.tasks - 1
    assert (select["seed"], select["2a"], on_select) == (0, 1, 4)
    evo2.export_run(toy.out, "bundle", toy.folder / "bundle")
    assert evo2.verify_bundle(toy.folder / "bundle", regrade=False).ok


@pytest.mark.slow
def test_an_edit_that_helped_on_another_branch_is_crossed_with_the_leader(toy):
    split = skill_levels.set_up(toy, 0, search=range(18))
    toy.harness(AGENT)
    words = ["low", "high"]

    def propose(request):
        word = words.pop() if words else "low high"
        return block('task["instruction"]', f'task["instruction"] + " {word}"')

    def execute(request):
        """Each word solves two tasks in three."""
        enough = [{"low"}, {"high"}, {"low", "high"}][task_number(request) % 3]
        return solution(request, bool(enough.intersection(request.prompt.split())))

    toy.server.script = by_role(execute, propose, KEEP)
    sets = [split, "search.racing.first=6", "search.concurrency=2"]
    before = toy.search(*sets, "search.iterations=2")
    crossed = toy.search(*sets, "search.iterations=3")
    assert [node.parent for node in before.nodes] == [None, "seed", "seed"]
    assert ({crossed.nodes[3].parent, crossed.nodes[3].donor}, crossed.best) == ({"1a", "2a"}, "3a")


def test_nothing_is_held_back_while_no_variant_has_beaten_the_seed_harness(toy):
    split = skill_levels.set_up(toy, 0, search=[0, 1], select=[2], test=[3, 4, 5])
    toy.server.script = script([edit(0, f" {number}") for number in range(9)])
    result = toy.search(split, "search.iterations=9", "budget.tokens=12000")
    assert (result.stopped, result.best, result.verdict.select) == ("budget", "seed", {})
    assert result.usage.tokens == 12_000


@pytest.mark.slow
def test_a_race_of_finalists_ends_where_the_budget_does_and_leaves_enough_for_the_test(toy):
    split = skill_levels.set_up(toy, 4, search=range(7), select=range(7, 47), test=[47, 48])
    toy.server.script = script([edit(7)])
    sets = [split, "search.racing={first: 3, trials: 7}", "budget.tokens=18000"]
    result = toy.search(*sets)
    on_select = len(toy.trials(result.nodes[1])) - result.nodes[1].tasks - 2
    assert (result.best, result.verdict.tasks, 4 < on_select < 16) == ("1a", 2, True)
    evo2.export_run(toy.out, "bundle", toy.folder / "bundle")
    assert evo2.verify_bundle(toy.folder / "bundle", regrade=False).ok
    again = toy.search(*sets, "budget.tokens=50000")
    assert (again.verdict, again.usage.tokens) == (result.verdict, result.usage.tokens)
