"""Studies in real sandboxes, with scripted models."""

import csv
import json
import random
import subprocess
import sys
from statistics import fmean
from types import SimpleNamespace

import pytest
import yaml

import evo2
from evo2.core.paths import data_dir
from evo2.core.records import Usage
from evo2.evaluate.stats import across_seeds
from evo2.study.design import Arm
from evo2.study.tables import Column, _rows
from support.campaign import EXTRACT, KEEP, chatty, costing, toy_task

METHODS = ["evo2", "sica", "dgm", "hgm", "gea", "random", "parallel", "sequential"]
SHARED = {"budget": {"tokens": 40_000}, "tasks.split": {"search": 1, "select": 1, "test": 2}, "search.iterations": 1}


def write_study(toy, **settings):
    path = toy.folder / "study.yaml"
    path.write_text(yaml.safe_dump({"suites": {"toy": "campaign.yaml"}, "set": SHARED, **settings}, sort_keys=False))
    return path


def reply(request):
    if request.role == "executor":
        return "no" if request.body["model"] == "mute" else chatty(request)
    return KEEP if request.role == "reflector" else "No idea." if request.body["model"] == "weak" else EXTRACT


def test_one_command_runs_every_method_and_control_and_resumes(toy):
    toy.server.script = costing(1000, reply)
    shared = {**SHARED, "harness": "library:raw", "search.builtin_strategies": True, "budget": {"tokens": 12_000}}
    words = ["study", write_study(toy, methods=METHODS, set=shared), "--out", toy.out, "--json"]
    command = [sys.executable, "-m", "evo2", *words]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    rows = {row["name"]: row for row in result["tables"][0]["rows"]}
    assert list(rows) == [*METHODS, "seed"]
    assert [rows[name]["cells"]["toy"]["score"]["mean"] for name in (*METHODS[:5], "seed")] == [1] * 5 + [0]
    assert rows["seed"]["cells"]["toy"]["versus_first"]["mean"] == -1
    # Each search is billed for the four calls of the seed, though only the first had to make them.
    assert [rows[name]["tokens"] for name in METHODS[:5]] == [6000, 5000, 6000, 6000, 6000]
    usage, asked = result["usage"], len(toy.server.requests)
    assert usage["executor_tokens"] - usage["borrowed_tokens"] == 1000 * len(toy.server.asked())
    assert {row["row"]: row["search_tokens"] for row in csv.DictReader((toy.out / "main.csv").open())}[
        "sica"
    ] == "5000.0"
    assert "| sica " in (toy.out / "README.md").read_text()
    assert "sica & 100.0 (" in (toy.out / "main.tex").read_text()
    assert all((toy.out / name).stat().st_size > 1000 for name in ("main.svg", "main.pdf", "progress.svg"))
    again = evo2.run_study(evo2.load_study(words[1]), toy.out)
    assert (again.model_dump()["tables"], len(toy.server.requests)) == (result["tables"], asked)


@pytest.mark.slow
def test_transfer_other_executors_ablations_and_evolvers(toy):
    toy.server.script = costing(1000, reply)
    (toy.folder / "more.jsonl").write_text("".join(json.dumps(toy_task(n)) + "\n" for n in range(10, 14)))
    (toy.folder / "more.yaml").write_text(
        yaml.safe_dump({**toy.settings, "tasks": {"suite": "starter", "path": "more.jsonl"}})
    )
    models = {name: {"model": name, "base_url": toy.server.url} for name in ("mute", "strong", "weak")}
    study = write_study(
        toy,
        suites={"toy": "campaign.yaml", "more_toys": "more.yaml"},
        set={**SHARED, "executor.price": {"input": 1, "output": 1}, "search.variants": 2, "search.recoveries": 0},
        ablations=["no-reflector"],
        executors={"mute": models["mute"]},
        evolvers={name: models[name] for name in ("strong", "weak")},
    )
    tables = {table.name: table for table in evo2.run_study(evo2.load_study(study), toy.out).tables}
    means = {
        name: {row.name: {column: cell.score.mean for column, cell in row.cells.items()} for row in table.rows}
        for name, table in tables.items()
    }
    assert means["transfer"]["evo2"] == {"toy → more_toys": 1, "more_toys → toy": 1}
    assert means["executors"]["evo2"] == {"toy with mute": 0, "more_toys with mute": 0}
    assert [(row.name, row.usd) for row in tables["ablations"].rows] == [
        ("evo2", pytest.approx(0.006)),
        ("no-reflector", pytest.approx(0.005)),
        ("seed", 0),
    ]
    assert [means["evolvers"][name] for name in ("strong", "weak")] == [{"overall": n, "anytime": n} for n in (1, 0)]
    assert r"toy $\to$ more\_toys" in (toy.out / "transfer.tex").read_text()
    assert "too few to show any gain" in (toy.out / "README.md").read_text()
    with pytest.raises(evo2.BadInput, match=r"made with another evolver\.model"):
        evo2.run_study(evo2.load_study(study, ["evolvers.weak.model=strong"]), toy.out)


def test_paths_start_at_the_study_file(toy):
    (folder := toy.folder / "studies").mkdir()
    settings = {**SHARED, "search": {"library": ["earlier"]}}
    evolvers = {"mine": {"model": "NAME", "adapter": "trained"}}
    (folder / "s.yaml").write_text(
        yaml.safe_dump({"suites": {"a": "../campaign.yaml"}, "set": settings, "evolvers": evolvers})
    )
    study = evo2.load_study(folder / "s.yaml")
    campaign = study.campaign("a", 0, study.arms[-1].sets)
    assert (campaign.search.library, campaign.evolver.adapter) == ([folder / "earlier"], folder / "trained")


def test_a_study_s_values_reach_the_campaign_as_they_are(toy):
    params = {"min_p": 1e-05, "stop": ["\N{GRINNING FACE}", "a\nb"], "stop_command": "no"}
    evolvers = {"mine": {"model": "NAME", "params": params}, "script": {"command": "echo a: b"}}
    arms = {"own": {"evolver.command": "echo a: b"}}
    study = evo2.load_study(write_study(toy, set={**SHARED, "executor.params": params}, evolvers=evolvers, arms=arms))
    _, own, mine, script = (study.campaign("toy", 0, arm.sets) for arm in study.arms)
    assert mine.executor.params == mine.evolver.params == params
    assert own.evolver.command == script.evolver.command == "echo a: b"


BAD = {
    "no budget": ({"set": {}}, "has no budget"),
    "a tiny budget": ({"set": {"budget.tokens": 600}, "methods": ["sequential", "evo2"]}, "the least that would do"),
    "an unequal arm": ({"arms": {"rich": {"budget.tokens": 10**9}}}, "changes what all must share"),
    "another final pick": ({"arms": {"lucky": {"search.report": "better-of-top-two"}}}, "changes what all must share"),
    "a misspelt method": ({"methods": ["evo2", "hmg"]}, "did you mean 'hgm'"),
    "a misspelt key": ({"seed": [1]}, "did you mean 'seeds'"),
    "nothing to untrain": ({"ablations": ["untrained"]}, "has none"),
    "a path for a name": ({"suites": {"../x": "campaign.yaml"}}, "a name must be"),
    "twin rows": ({"arms": {"seed": {}}}, "two rows would be called 'seed'"),
    "a leak in transfer": ({"suites": {"a": "campaign.yaml", "b": "other.yaml"}}, "a test task of"),
    "options for no row": ({"options": {"evo": {}}}, "did you mean 'evo2'"),
    "a method's own options": ({"methods": ["evo2", "dgm"], "options": {"dgm": {"gat": 0}}}, "of dgm: unknown key"),
    "too little for a control": ({"set": {"budget.tokens": 600}, "methods": ["parallel"]}, "two tries a task"),
}


@pytest.mark.parametrize(("settings", "cause"), BAD.values(), ids=BAD)
def test_an_unfair_or_broken_study_is_refused_before_any_spending(toy, settings, cause):
    (toy.folder / "split.json").write_text(
        json.dumps({"search": [f"starter/add_{n}" for n in range(3)], "test": ["starter/add_3"]})
    )
    other = {**toy.settings, "tasks": {**toy.settings["tasks"], "split_file": "split.json"}}
    (toy.folder / "other.yaml").write_text(yaml.safe_dump(other))
    with pytest.raises(evo2.BadInput, match=cause):
        evo2.run_study(evo2.load_study(write_study(toy, **settings)), toy.out)
    assert not toy.server.requests


@pytest.mark.parametrize("luck", [0, 0.15])
def test_an_interval_covers_the_truth_whether_tasks_or_seeds_vary_most(luck):
    rng, covered = random.Random(0), 0
    for _ in range(100):
        chances = [0.5 + rng.gauss(0, luck) for _ in range(3)]
        needs = [rng.random() for _ in range(20)]  # the seeds share their tasks
        seeds = [[(str(task), float(need < chance)) for task, need in enumerate(needs)] for chance in chances]
        means = [fmean(value for _, value in seed) for seed in seeds]
        found = across_seeds(means, [[pair for seed in seeds for pair in seed]], (0, 1))
        covered += found.low <= 0.5 <= found.high
    assert covered >= 90


def test_a_table_of_equal_methods_rarely_shows_any_difference(monkeypatch):
    monkeypatch.setattr("evo2.evaluate.stats.RESAMPLES", 1500)
    rng, arms = random.Random(0), [Arm(str(number), "method", ()) for number in range(12)]

    def test(*_):
        tasks = list(map(str, range(60)))
        return SimpleNamespace(
            scores={task: float(rng.random() < 0.5) for task in tasks}, groups={t: t for t in tasks}, tokens_per_task=0
        )

    search = SimpleNamespace(seed=None, winner=None, is_priced=False, result=SimpleNamespace(usage=Usage()))
    searches = {("toy", arm.name, 0): search for arm in arms}
    runner = SimpleNamespace(study=SimpleNamespace(seeds=[0]), searches=searches, test=test)
    misled = 0
    for _ in range(12):
        _, *rows = _rows(runner, arms, [Column("toy", "toy", "toy")])
        misled += any(not row.cells["toy"].versus_first.low < 0 < row.cells["toy"].versus_first.high for row in rows)
    assert misled <= 1


@pytest.mark.parametrize(("name", "searches"), [("small", 8), ("paper", 90)])
def test_the_studies_that_ship_load(name, searches):
    study = evo2.load_study(data_dir("configs") / "studies" / f"{name}.yaml")
    assert len(study.arms) * len(study.seeds) * len(study.file.suites) == searches
