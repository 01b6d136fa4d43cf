"""Each baseline's rules against worked examples, and the methods in real sandboxes."""

import ast
import math
import random
import re
from collections import Counter
from pathlib import Path

import pytest

import evo2
from evo2.core.records import ModelCall, Trace, Trial
from evo2.search.methods import dgm, gea, hgm, sica
from support import manual, skill_levels
from support.campaign import AGENT, EXTRACT, KEEP, block, by_role, costing, solution
from support.fake_openai import error
from support.skill_levels import edit, script


def test_sica_takes_the_newest_agent_within_the_best_ones_interval():
    # The best has mean 0.75 and deviation √0.2 over 16 tasks, so the bar is 0.75 - 1.96 * √0.2 / 4 = 0.531.
    def agent(passed):
        return [1] * passed + [0] * (16 - passed)

    assert sica.newest_contender([agent(n) for n in (4, 12, 9, 8)]) == 2
    assert sica.newest_contender([agent(n) for n in (9, 12, 8, 4)]) == 1


def test_dgm_weighs_a_parent_by_its_score_and_its_children():
    assert dgm.parent_weights([0.5, 0.6, 0.2, 0.6], [0, 0, 0, 3]) == pytest.approx(
        [0.5, 0.7311, 0.0474, 0.1828], abs=1e-4
    )


def test_dgm_tries_its_targets_in_order_each_a_quarter_of_the_time():
    def trial(task, score, **trace):
        return Trial(harness="", task=task, outcome="finished", score=score), Trace(**trace)

    overflow = ModelCall(key="", request={}, response={"error": {"code": "context_length_exceeded"}})
    trials = [
        trial("empty", 0),
        trial("long", 0, answer={"a": ""}, calls=[overflow]),
        trial("right", 1, answer={"a": ""}),
    ]
    rng = random.Random(0)
    drawn = [dgm.draw_target(trials, rng) for _ in range(4000)]
    counts = Counter(problem for problem, _ in drawn)
    shares = [counts[each] / 4000 for each in (dgm.EMPTY, dgm.RANDOMNESS, dgm.OVERFLOW, dgm.FAILED)]
    assert shares == pytest.approx([1 / 4, 3 / 16, 9 / 64, 27 / 64], abs=0.02)
    assert ["right"] not in [tasks for _, tasks in drawn]


def test_hgm_sums_a_clade_and_samples_from_it():
    own = {"seed": (3, 7), "a": (1, 3), "b": (2, 2), "c": (4, 0)}
    parents = {"seed": None, "a": "seed", "b": "seed", "c": "a"}
    for _ in range(2):  # the sums must not leak into the nodes' own counts
        assert hgm.clade_counts(own, parents) == {"seed": (10, 12), "a": (5, 3), "b": (2, 2), "c": (4, 0)}
    rng = random.Random(0)

    def share(sharpness):
        return sum(hgm.thompson({"won": (1, 0), "lost": (0, 1)}, sharpness, rng) == "won" for _ in range(4000)) / 4000

    assert share(1) == pytest.approx(5 / 6, abs=0.02)  # the chance that Beta(2, 1) is above Beta(1, 2)
    assert share(10) > 0.99
    assert [hgm.is_time_to_expand(count, 10, 0.6) for count in (46, 47)] == [False, True]


def test_gea_prefers_accuracy_that_is_novel():
    vectors = [[1, 1, 1, 0], [1, 1, 1, 0], [0, 0, 1, 1]]
    apart = 1 - 1 / math.sqrt(6)
    assert gea.performance_novelty(vectors, 1) == pytest.approx([0, 0, 0.5 * math.sqrt(apart)], abs=1e-4)
    assert gea.performance_novelty(vectors, 4) == pytest.approx(
        [*[0.75 * math.sqrt(apart / 2)] * 2, 0.5 * math.sqrt(apart)]
    )


def searched(toy, method, proposals, *sets, tasks=range(6)):
    split = skill_levels.set_up(toy, 3, search=tasks, test=[6])
    toy.server.script = script(proposals)
    return toy.search(split, f"search.method={method}", f"search.iterations={len(proposals)}", *sets)


def test_sica_runs_every_task_and_goes_back_from_a_clearly_worse_agent(toy):
    result = searched(toy, "sica", [edit(5), edit(0), edit(4)], "search.racing.first=1")
    assert [(node.parent, node.tasks) for node in result.nodes[1:]] == [("seed", 6), ("1a", 6), ("1a", 6)]
    assert not toy.server.asked("reflector")


def test_dgm_diagnoses_and_stops_a_child_at_its_gate(toy):
    result = searched(toy, "dgm", [edit(0), edit(5)], "search.options={first_stage: 0.34}")
    assert [(node.tasks, node.exact) for node in result.nodes[1:]] == [(2, False), (6, True)]
    assert [each.diagnosis for each in result.iterations] == ["Raise the skill in agent.py."] * 2
    assert all("Raise the skill in agent.py." in each.prompt for each in toy.server.asked("proposer"))


def test_gea_gives_each_of_a_group_one_child_and_shows_the_others_failure(toy, monkeypatch):
    monkeypatch.setattr(dgm, "CHANCE", 0)
    result = searched(toy, "gea", [edit(skill) for skill in (5, 1, 2, 4)], "search.options={neighbours: 1}")
    # Passing 5, 3 and 1 of 6 tasks, their merits are 5/6 √0.225, 3/6 √0.225 and 1/6 √0.423.
    assert [node.parent for node in result.nodes[1:]] == ["seed", "seed", "1a", "seed"]
    assert "Failed by another harness, seed" in toy.server.asked("reflector")[2].prompt


def test_hgm_runs_single_tasks_until_the_next_expansion_is_due_and_resumes(toy):
    sets, proposals = ["search.options={opening: 2}"], [edit(skill) for skill in (5, 1, 2, 4)]
    whole = searched(toy, "hgm", list(proposals), *sets)
    assert whole.trials - 6 == math.ceil(4 ** (1 / 0.6))
    answer, calls = script(proposals), iter(range(1000))
    toy.server.script = lambda r: error(401, "no") if r.role == "executor" and next(calls) == 10 else answer(r)
    sets += ["tasks.split_file=split.json", "search.method=hgm", "search.iterations=4"]
    with pytest.raises(evo2.Outage):
        toy.search(*sets, out=toy.folder / "again")
    again = toy.search(*sets, out=toy.folder / "again")
    assert [(n.parent, n.tasks, n.score) for n in again.nodes] == [(n.parent, n.tasks, n.score) for n in whole.nodes]


def test_parallel_sampling_draws_warm_samples_from_a_clean_workspace_and_a_blind_judge_picks(toy, on_backend):
    toy.harness(AGENT + 'import os\nassert not os.path.exists("mark")\nopen("mark", "w")\n')
    warm = iter([False, True])

    def executor(request):
        if "Which is most likely right?" in request.prompt:
            assert "(100)" not in request.prompt
            return "Answer 2."
        return solution(request, "temperature" in request.body and next(warm))

    toy.server.script = by_role(executor)
    sets = ["tasks.split={search: 1, select: 1, test: 1}", "search.options={tries: 3}", *on_backend]
    sets.append("sandbox.max_calls=1")  # for each try
    result = toy.search("search.method=parallel", *sets)
    assert (result.best, result.verdict.gain, result.verdict.select) == ("1a", 1, {})
    assert [each.body.get("temperature") for each in toy.server.requests] == [None, None, 0.8, 0.8, None]
    assert "Error" not in toy.trace(toy.trials(result.nodes[1])[0]).output


def test_sequential_refinement_shows_the_last_answer_and_spends_the_budget_on_tries(toy):
    toy.server.script = costing(1000, lambda request: solution(request, "return x + -1" in request.prompt))
    result = toy.search("search.method=sequential", "tasks.split={search: 1, test: 2}", "budget.tokens=10000")
    assert (result.nodes[1].reason, result.verdict.gain) == ("2 sequential tries of the seed", 1)
    assert result.usage.evolver_calls == 0


def test_random_choice_asks_no_evolver(toy):
    toy.server.script = by_role()
    sets = ["harness=library:raw", "search.builtin_strategies=true", "search.iterations=3", "search.edits=write"]
    result = toy.search("search.method=random", *sets)
    assert [node.origin for node in result.nodes[1:]] == ["adopted"] * 3
    assert {request.role for request in toy.server.requests} == {"executor"}


def test_without_a_reflector_or_crossover(toy):
    toy.search("search.reflector=false", out=toy.folder / "alone")
    assert not toy.server.asked("reflector")
    other = block("code = reply", "code = reply + ''")
    toy.server.script = by_role(proposer=[EXTRACT, other], reflector=[KEEP, '{"action": "crossover", "donor": "1a"}'])
    result = toy.search("search.crossover=false", "search.iterations=2", "search.pool.root_chance=1")
    assert result.iterations[1].refusal.fault == "invalid_crossover"
    assert not any("Measured: +100" in each.prompt or "crossover" in each.prompt for each in toy.server.requests)


def test_the_method_in_the_docs_runs_from_a_file(toy):
    (toy.folder / "greedy.py").write_text(manual.blocks("docs/extending.md", "python", "A method of your own")[0])
    result = searched(toy, "greedy.py:Greedy", [edit(5), edit(1), edit(4)])
    assert ([node.parent for node in result.nodes[1:]], result.method) == (["seed", "1a", "1a"], "Greedy")


def test_built_in_methods_use_only_the_public_members_of_method():
    private = {name for name in [*dir(evo2.Method), "_context", "_evolver"] if re.match("_[^_]", name)}
    for path in Path(dgm.__file__).parent.glob("*.py"):
        if path.name not in ("base.py", "__init__.py"):
            used = {node.attr for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute)}
            assert not used & private, path.name


def test_an_iteration_makes_at_most_two_variants(toy):
    (toy.folder / "chain.py").write_text(
        "import evo2\n\nclass Chain(evo2.Method):\n    def parent(self, number):\n        return self.variants()[0]\n"
        "    def iterate(self, number, parent):\n        for text in 'abc':\n"
        "            parent = self.submit(number, parent, {'note.txt': text}, 'Add a note.')\n"
    )
    with pytest.raises(evo2.BadInput, match="edits 1b in iteration 1"):
        toy.search("search.method=chain.py:Chain")


BAD = {
    "search.method=dmg": "did you mean 'dgm'",
    "search.method=absent.py:Mine": "fails to load: FileNotFoundError",
    "search.method=mine.py:Mine": "must give an evo2.Method",
    "search={method: dgm, options: {gat: 0.1}}": "did you mean 'gate'",
    "search.options={gate: 0.1}": "search.options of evo2: unknown key 'gate'",
    "search.evolver=modle": "did you mean 'model'",
    "search.objective=scroe": "did you mean 'score'",
    "search.method=random": "no library patch fits",
}


@pytest.mark.parametrize(("setting", "cause"), BAD.items(), ids=list(BAD))
def test_a_bad_method_is_refused_before_a_run_is_made(toy, setting, cause):
    (toy.folder / "mine.py").write_text("class Mine: pass")
    with pytest.raises(evo2.BadInput, match=re.escape(cause)):
        toy.search(setting)
    assert not toy.out.exists()


def test_a_run_keeps_its_method(toy):
    toy.search()
    with pytest.raises(evo2.BadInput, match=r"another search\.method"):
        toy.search("search.method=dgm")
