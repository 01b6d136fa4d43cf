"""The router: what it learns, what it admits, and the harness that it becomes."""

import importlib.util
import json
import random
import re

import numpy as np
import pytest
from typer.testing import CliRunner

import evo2
from evo2.audit.pairs import open_pairs
from evo2.cli.main import app
from evo2.core.paths import data_dir
from evo2.core.records import TaskCard
from evo2.router import harness, model
from support.campaign import AGENT, by_role, chatty, solution, task_number, toy_task


def cards(count, rng, group=lambda n: n):
    words = [f"word{n}" for n in range(30)]
    return [
        TaskCard(
            id=f"t{n}",
            instruction=" ".join(rng.choices(words, k=12)),
            group=str(group(n)),
            kind="",
            facts={"repo": "ab"[n % 2]},
        )
        for n in range(count)
    ]


def test_it_learns_what_the_text_tells_and_the_exported_program_chooses_alike():
    rng = random.Random(0)
    tasks = cards(120, rng)
    worth = np.array([[card.facts["repo"] == "a", card.facts["repo"] == "b", 0.6] for card in tasks], dtype=float)
    routed, single = model.held_out_choices(tasks, worth)
    assert worth[range(120), routed].mean() > 0.9 > 0.65 > worth[range(120), single].mean()

    spec = importlib.util.spec_from_file_location("route", data_dir("sandbox") / "route.py")
    spec.loader.exec_module(program := importlib.util.module_from_spec(spec))
    noisy = model.learn(tasks, worth + np.random.default_rng(0).normal(0, 0.5, worth.shape))
    routes = [{"mean": mean} for mean in noisy.means]
    table = {
        "pattern": model.WORD,
        "max_text": model.MAX_TEXT,
        "routes": routes,
        "words": harness._weights(noisy),
    }
    fresh = cards(200, rng)
    chosen = [program.choose(table, {"instruction": card.instruction, **card.facts, "files": []}) for card in fresh]
    assert chosen == list(noisy.choose(fresh))
    assert len(set(chosen)) == 3


def test_it_cannot_learn_a_task_from_its_twin():
    rng = random.Random(1)
    twins = [card.model_copy(update={"id": f"{card.id}/{n}"}) for card in cards(40, rng) for n in range(3)]
    luck = np.repeat([[flip, 1 - flip] for flip in rng.choices([0, 1], k=40)], 3, axis=0).astype(float)
    apart = [card.model_copy(update={"group": card.id}) for card in twins]
    grouped, leaky = (luck[range(120), model.held_out_choices(each, luck)[0]].mean() for each in (twins, apart))
    assert grouped < 0.7 < 0.8 < leaky


def test_on_noise_it_says_that_it_does_not_help(toy):
    toy.tasks(60)
    rng, table = random.Random(2), toy.folder / "table.csv"
    rows = [
        ["system", *(f"starter/add_{n}" for n in range(60))],
        *([f"=s{n}", *rng.choices("01", k=60)] for n in range(4)),
    ]
    rows[1][1] = ""
    table.write_text("\n".join(map(",".join, rows)))
    printed = CliRunner().invoke(app, ["route", "--outcomes", str(table), "--config", str(toy.config)]).stdout
    assert "4 pairs on 59 tasks" in printed
    assert "Routing is not shown to help" in printed
    for settings, cause in [
        ({"to": toy.out}, "a table has no harnesses"),
        ({"token_price": 1}, "holds no costs"),
        ({"usd_price": float("nan")}, "numbers from 0 up"),
        ({"campaign": toy.campaign("tasks.ids=[starter/add_3]")}, "needs 20 unrelated tasks"),
    ]:
        with pytest.raises(evo2.BadInput, match=cause):
            evo2.learn_router(**{"outcomes": table, "campaign": toy.campaign(), **settings})


def test_the_exported_router_beats_both_pairs_on_new_tasks(toy):
    def tasks(numbers):
        rows = [toy_task(n) | {"does": f"adds {n}, {'gently' if n % 2 else 'boldly'}"} for n in numbers]
        (toy.folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def answer(request):
        is_big, is_odd = request.body["model"] == "big", task_number(request) % 2
        return chatty(request) if is_big and is_odd else solution(request, right=not is_big and not is_odd)

    tasks(range(20))
    toy.server.script, runs = answer, [toy.folder / "small", toy.folder / "big"]
    toy.eval(out=runs[0])
    toy.harness(AGENT.replace("code = reply", "code = reply.partition('```python')[2].partition('```')[0]"))
    toy.eval("executor.model=big", "executor.price={input: 1000, output: 1000}", out=runs[1])
    result = evo2.learn_router(runs, to=toy.folder / "routed")
    assert (result.router.score, result.best_single.score, result.oracle.score, result.helps) == (1, 0.5, 1, True)
    assert result.models == ["standin", "big"]
    thrifty = evo2.learn_router(runs, usd_price=100)
    assert (thrifty.routes, thrifty.router.usd, thrifty.helps) == ({"small/seed": 20}, 0, False)

    tasks([50, 51])
    more = f"more_executors=[{{model: big, base_url: '{toy.server.url}'}}]"
    trials = toy.eval("harness=routed", more).trials
    assert [trial.score for trial in trials] == [1, 1]
    assert [(each.calls[0].model, list(each.lines)[-1]) for each in map(toy.trace, trials)] == [
        ("", "routes/0/agent.py"),
        ("big", "routes/1/agent.py"),
    ]
    alone = toy.eval("harness=routed", out=toy.folder / "alone").trials[1]
    assert "add it to more_executors" in toy.trace(alone, toy.folder / "alone").output
    for override, cause in (("[{model: standin}]", "each needs its own"), ("[{modle: x}]", "did you mean 'model'")):
        with pytest.raises(evo2.BadInput, match=cause):
            toy.campaign(f"more_executors={override}")


def test_tasks_that_chose_a_harness_teach_no_router_and_flatter_no_audit(toy):
    toy.server.script = by_role()
    toy.search()
    with open_pairs([toy.out]) as (pairs, _):
        assert [(pair.name, len(pair.chosen_on)) for pair in pairs] == [("run/seed", 0), ("run/1a", 2)]
    with pytest.raises(evo2.BadInput, match=re.escape("has 2 (2 tasks are left out, as a harness was chosen")):
        evo2.learn_router([toy.out])
    assert "run/1a was chosen on 1 of these tasks" in evo2.audit_runs([toy.out], split="search").warnings[0]
    held_out = evo2.audit_runs([toy.out], split="test")
    assert ([pair.score for pair in held_out.pairs], held_out.warnings) == ([0, 1], [])
    default = evo2.audit_runs([toy.out])
    assert default.pairs == held_out.pairs
    assert "2 tasks are left out, as a harness was chosen" in default.warnings[0]
