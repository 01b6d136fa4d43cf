"""What a search holds back for its verdict comes back to it once that is not needed."""

import json

import evo2
from support.campaign import AGENT, EXTRACT, block, by_role, chatty, costing, solution, task_number

SIDES = {"search": range(3), "select": range(3, 5), "test": range(5, 12)}
REWORD = block('task["instruction"]', 'task["instruction"] + "!"')
ANY_REPLY = 'code = reply.split("```python")[-1].split("```")[0]'


def settings(toy, tokens):
    toy.tasks(12)
    split = {side: [f"starter/add_{number}" for number in numbers] for side, numbers in SIDES.items()}
    (toy.folder / "split.json").write_text(json.dumps(split))
    return "tasks.split_file=split.json", "search.iterations=3", "search.pool.root_chance=1", f"budget.tokens={tokens}"


def test_the_search_goes_on_if_the_finalist_that_ended_it_loses_to_the_seed_harness(toy):
    def executor(request):
        return chatty(request) if task_number(request) in SIDES["search"] else solution(request)

    toy.server.script = costing(500, by_role(executor, [REWORD + EXTRACT, block("code = reply", ANY_REPLY)]))
    result = toy.search(*(sets := settings(toy, 14_500)))
    assert [(node.id, node.rejected) for node in result.nodes] == [("seed", False), ("1a", True), ("2a", False)]
    assert (result.best, result.verdict.tasks, result.verdict.looks) == ("2a", 7, 1)
    assert toy.search(*sets).usage.tokens == result.usage.tokens <= 14_500
    evo2.export_run(toy.out, "bundle", toy.folder / "bundle")
    assert evo2.verify_bundle(toy.folder / "bundle", regrade=False).ok


def test_nothing_is_held_back_for_trials_that_have_run(toy):
    toy.server.script = costing(500, by_role(proposer=REWORD + EXTRACT))
    assert toy.search(*(sets := settings(toy, 14_500))).stopped == "budget"
    (own := toy.folder / "own").mkdir()
    (own / "harness.toml").write_text((toy.folder / "agent/harness.toml").read_text())
    (own / "agent.py").write_text(AGENT.replace("code = reply", ANY_REPLY))
    evo2.add_variant(toy.out, own)
    assert {node.id: node.score for node in toy.search(*sets).nodes}["u1"] == 1
