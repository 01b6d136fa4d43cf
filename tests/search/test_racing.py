"""Searches that race, price tokens or saturate: real sandboxes, scripted models."""

import json
import re

import pytest

import evo2
from evo2.config.search import SaturationConfig
from evo2.core.records import Node, Usage
from evo2.report.summary import summary
from evo2.search.progress_metrics import anytime_score, frontier, saturation
from support import skill_levels
from support.campaign import EXTRACT, block, by_role, solution, task_number
from support.fake_openai import error
from support.skill_levels import edit, script

SMALL = ["search.racing={first: 3, trials: 6, round: 2}", "search.pool.root_chance=1"]
SKILLS = [0, 16, 1, 11]


@pytest.fixture
def raced(toy):
    split = skill_levels.set_up(toy, 8, search=range(0, 24, 2), select=[13, 15], test=[9])
    toy.server.script = script([edit(skill) for skill in SKILLS])
    return [split, *SMALL, f"search.iterations={len(SKILLS)}"]


def test_racing_finds_the_best_with_fewer_trials_and_says_what_is_estimated(toy, raced):
    result = toy.search(*raced)
    seed, hopeless, best, *_ = result.nodes
    assert (result.best, seed.exact, seed.tasks) == ("2a", True, 12)
    assert (hopeless.exact, hopeless.score < seed.score < best.score) == (False, True)
    assert hopeless.tasks < best.tasks
    assert 12 + 3 * 4 <= result.trials <= 12 + 6 * 4
    assert [node.tasks for node in result.nodes] == [
        sum(int(trial.task.split("_")[1]) % 2 == 0 for trial in toy.trials(node)) for node in result.nodes
    ]
    assert "tasks in common" in toy.server.asked("reflector")[0].prompt
    assert f"~{hopeless.score:.0%}" in summary(result)
    assert f"~{hopeless.score:.0%}" in (toy.out / "report.html").read_text()


@pytest.mark.slow
def test_full_evaluation_is_a_setting_and_finishes_those_that_raced(toy, raced):
    assert not toy.search(*raced, "search.iterations=2").nodes[1].exact
    result = toy.search(*raced, "search.racing.enabled=false", "search.iterations=2")
    assert [(node.score, node.exact) for node in result.nodes] == [(4 / 12, True), (0, True), (8 / 12, True)]


@pytest.mark.slow
def test_a_race_that_is_broken_off_ends_as_an_unbroken_one(toy, raced):
    whole = toy.search(*raced, out=toy.folder / "whole")
    answer, calls = script([edit(skill) for skill in SKILLS]), iter(range(1000))

    def flaky(request):
        return error(401, "no") if request.role == "executor" and next(calls) in (13, 19, 22, 27) else answer(request)

    toy.server.script, pauses = flaky, 0
    while True:
        try:
            resumed = toy.search(*raced)
            break
        except evo2.Outage:
            pauses += 1
    assert pauses >= 3
    assert [(n.id, n.score, n.tasks) for n in resumed.nodes] == [(n.id, n.score, n.tasks) for n in whole.nodes]
    assert resumed.usage.executor_calls == whole.usage.executor_calls


def test_a_table_decides_the_first_tasks_and_its_flaws_are_named(toy, raced):
    disputed, numbers = {4, 10, 20}, range(0, 22, 2)
    rows = [["system", *(f"starter/add_{n}" for n in numbers), "no/such"]]
    rows += [
        [f"s{system}", *(str(system % 2) if n in disputed else str(int(n < 8)) for n in numbers), ""]
        for system in range(8)
    ]
    (toy.folder / "table.csv").write_text("\n".join(map(",".join, rows)))
    result = toy.search(*raced, "search.racing.outcomes=table.csv", "search.iterations=1")
    first = [request for request in toy.server.asked() if "skill 0" in request.prompt][:3]
    assert set(map(skill_levels.task_number, first)) == disputed
    assert any("1 columns of table.csv name no task, such as no/such" in each for each in result.warnings)


@pytest.mark.parametrize(("price", "winner"), [(0, "1a"), (0.2, "2a")])
def test_a_price_on_tokens_prefers_the_cheaper_harness(toy, price, winner):
    split = skill_levels.set_up(toy, 0, search=[0, 1, 5], select=[2], test=[3])
    proposals = [edit(6, " at length"), edit(4)]
    toy.server.script = script(proposals, lambda request: 5000 if "at length" in request.prompt else 500)
    result = toy.search(split, "search.iterations=2", f"search.token_price={price}")
    assert (result.best, result.frontier) == (winner, ["2a", "1a"])
    assert (result.verdict.seed_tokens, result.verdict.winner_tokens) == (500, 500 if price else 5000)
    assert ("cost 20 points" in toy.server.asked("proposer")[0].prompt) == bool(price)


def test_saturation_is_told_and_can_end_the_search(toy):
    split = skill_levels.set_up(toy, 0, search=[0, 9], test=[1])
    toy.server.script = script([edit(skill) for skill in (2, 3, 4, 5, 6, 7)])
    sets, told = [split, "search.saturation.variants=2", "search.pool.root_chance=1"], []
    result = evo2.run_search(toy.campaign(*sets, "search.iterations=4"), toy.out, on_progress=told.append)
    assert (result.stopped, len(result.nodes)) == ("iterations", 5)
    assert sum("search.saturation.stop=true" in each.message for each in told) == 1
    assert "Saturated: 3 variants and" in summary(result)
    stopped = toy.search(*sets, "search.iterations=6", "search.saturation.stop=true")
    assert (stopped.stopped, len(stopped.nodes), stopped.verdict.gain) == ("saturated", 5, 1)


def test_a_cap_on_variants_holds_with_iterations_side_by_side(toy):
    split = skill_levels.set_up(toy, 0, search=[0, 9], test=[1])
    toy.server.script = script([edit(skill) for skill in range(1, 9)])
    result = toy.search(split, "search.iterations=8", "search.concurrency=3", "search.variants=2")
    assert (result.stopped, [node.score for node in result.nodes], result.anytime) == ("budget", [0, 0.5, 0.5], 0.5)


def variants(*scores, tokens=()):
    return [
        Node(
            id=f"{n}a",
            harness="",
            commit="",
            score=score,
            tokens_per_task=cost,
            spent=Usage(executor_tokens=10 * (n + 1)),
        )
        for n, (score, cost) in enumerate(zip(scores, tokens or [0] * len(scores), strict=True))
    ]


def test_the_anytime_score_is_the_mean_of_the_best_so_far():
    nodes = variants(0.3, 0.2, 0.5, 0.4)
    assert anytime_score(nodes) == pytest.approx((0.3 + 0.5 + 0.5) / 3)
    assert anytime_score(nodes, 5) == pytest.approx((0.3 + 4 * 0.5) / 5)
    assert anytime_score(nodes[:1]) == 0.3


def test_saturation_counts_from_the_last_real_gain():
    config = SaturationConfig(variants=3, gain=0.01)
    assert not saturation(variants(0.2, 0.5, 0.3, 0.4), config)
    assert not saturation(variants(0.2, 0.5, 0.3, 0.4, 0.52), config)
    expected = "3 variants and 60% of the tokens have gained under 1 points since 1a"
    assert saturation(variants(0.2, 0.5, 0.3, 0.4, 0.505), config) == expected


def test_the_frontier_holds_those_that_nothing_cheaper_matches():
    nodes = variants(0.3, 0.5, 0.5, 0.4, 0.7, None, tokens=[100, 300, 200, 250, 900, None])
    assert [node.id for node in frontier(nodes)] == ["0a", "2a", "4a"]


def reworded(word):
    """An edit of the prompt, which cannot be scored by replay."""
    return block('task["instruction"]', f'task["instruction"] + " {word}"')


def test_the_reflector_hears_of_fixed_failures_that_the_parent_had_only_inherited(toy):
    toy.tasks(12)
    ids = [f"starter/add_{n}" for n in range(12)]
    (toy.folder / "split.json").write_text(json.dumps({"search": ids[:10], "select": [ids[10]], "test": [ids[11]]}))
    (toy.folder / "chain.py").write_text(
        "from evo2.search.methods.evo2 import Evo2\n\n"
        "class Chain(Evo2):\n    def parent(self, number):\n        return self.variants()[-1]\n"
    )
    first = f"One.\nAims: {', '.join(ids[:3])}\n{reworded('one')}"
    proposals = [first, f"Aims: {', '.join(ids[5:8])}\n{EXTRACT}{reworded('two')}"]
    toy.server.script = by_role(proposer=proposals)
    racing = "search.racing={first: 3, trials: 3, risk: 1}"
    toy.search("tasks.split_file=split.json", racing, "search.method=chain.py:Chain", "search.iterations=2")
    assert "Against the nearest ancestor that has, it fixed 2 of those" in toy.server.asked("reflector")[1].prompt


def test_a_leader_that_has_failed_nothing_runs_on_until_it_has_a_failure_to_aim_at(toy):
    toy.tasks(12)
    ids = [f"starter/add_{n}" for n in range(12)]
    (toy.folder / "split.json").write_text(json.dumps({"search": ids[:10], "select": [ids[10]], "test": [ids[11]]}))
    failed = []

    def executor(request):
        """The first edit passes its first five tasks, and no more."""
        if " one" not in request.prompt:
            return "("
        failed.append(len(failed) >= 5)
        return solution(request, right=not failed[-1])

    toy.server.script = by_role(executor, [reworded("one"), reworded("two")])
    settings = ["search.racing={first: 3, trials: 3, risk: 1}", "search.concurrency=1", "search.iterations=2"]
    first, second = toy.search("tasks.split_file=split.json", *settings).iterations
    assert (first.cause, second.parent) == ("SyntaxError", "1a")
    assert "## Failed: starter/add_" in toy.server.asked("proposer")[1].prompt


def test_proposals_spread_over_causes_and_their_aims_run_first(toy):
    toy.tasks(12)
    sides = {"search": range(10), "select": [10], "test": [11]}
    (toy.folder / "split.json").write_text(json.dumps({k: [f"starter/add_{n}" for n in v] for k, v in sides.items()}))

    def executor(request):
        number = task_number(request)
        return "(" if number < 5 else solution(request, right=number > 7)

    proposals = ["One.\nAims: starter/add_3, starter/add_4\n" + reworded("one"), reworded("two"), reworded("three")]
    toy.server.script = by_role(executor, proposals)
    racing = "search.racing={first: 3, trials: 3, risk: 1}"
    result = toy.search("tasks.split_file=split.json", racing, "search.pool.root_chance=1", "search.iterations=3")
    syntax, wrong, again = (each.cause for each in result.iterations)
    assert (syntax, again, wrong != syntax) == ("SyntaxError", "SyntaxError", True)
    named, unnamed = result.nodes[1:3]
    ran = {int(trial.task[-1]) for trial in toy.trials(named) if len(trial.task) == len("starter/add_3")}
    assert (named.aims, ran >= {3, 4}, len(ran)) == (["starter/add_3", "starter/add_4"], True, 3)
    assert unnamed.aims == [f"starter/add_{n}" for n in (5, 6, 7)]
    assert named.low <= named.score < named.high
    told = toy.server.asked("reflector")[0].prompt
    assert re.search(r"Nothing is known of 1a on [56] other tasks that failed before the edit, or on [12] that", told)
    assert "Of the 2 tasks that it aimed at and ran, it fixed 0." in told
    assert "Failed by an ancestor and not run since: starter/add_" in told
    assert '"crossover"' not in told
