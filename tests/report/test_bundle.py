"""Bundles from real runs: checked whole, and caught when they are changed."""

import json
import re
import shutil
import sys

import pytest
from typer.testing import CliRunner

import evo2
from evo2.cli.main import app
from support import swebench_images
from support.bundles import forge
from support.campaign import in_turn

KEY = "sk-a-key-that-must-not-travel"


def test_a_search_s_bundle_holds_no_key_is_graded_again_and_shows_any_change(toy, monkeypatch):
    monkeypatch.setenv("SECRET_NAME", KEY)
    toy.tasks(8)
    (toy.folder / "agent/link").symlink_to("agent.py")
    sets = ["executor.api_key_env=SECRET_NAME", f"executor.params.user={KEY}"]
    verdict = toy.search("tasks.split={search: 1, select: 1, test: 6}", *sets).verdict
    made, tasks = toy.folder / "made", [f"tasks.path={toy.folder / 'tasks.jsonl'}"]
    digest = json.loads(
        CliRunner().invoke(app, ["export", str(toy.out), "bundle", "--to", str(made), "--json"]).stdout
    )["digest"]
    everything = b"".join(path.read_bytes() for path in made.rglob("*") if path.is_file()).decode()
    assert not [
        each for each in (KEY, "SECRET_NAME", str(toy.folder), toy.server.url, "(100) ==") if each in everything
    ]

    asked = len(toy.server.requests)
    shutil.rmtree(toy.out)
    result = evo2.verify_bundle(made, tasks, digest=digest)
    assert (result.ok, result.regraded, result.not_regraded) == (True, 14, 0)
    assert (result.verdict.shown, result.verdict.low, result.verdict.p) == (True, verdict.low, verdict.p)
    assert len(toy.server.requests) == asked

    def copy():
        shutil.rmtree(toy.folder / "copy", ignore_errors=True)
        return shutil.copytree(made, toy.folder / "copy")

    for name in ("about.json", "outcomes.jsonl", "answers.jsonl", "edits/1a.patch", "harnesses/1a/agent.py", "new"):
        with (copy() / name).open("a") as file:
            file.write(" ")
        with pytest.raises(evo2.BadInput, match=f"copy/{name} has been (changed|added)"):
            evo2.verify_bundle(toy.folder / "copy", regrade=False)
    (copy() / "edits/1a.patch").unlink()
    failed = CliRunner().invoke(app, ["verify", str(toy.folder / "copy")])
    assert (failed.exit_code, "1a.patch is missing" in failed.stderr) == (2, True)

    forge(bundle := copy(), "harnesses/1a/agent.py", lambda text: text + "# other")
    with pytest.raises(evo2.BadInput, match=r"manifest\.json has been changed"):
        evo2.verify_bundle(bundle, digest=digest)
    with pytest.raises(evo2.BadInput, match="harnesses/1a is not the harness"):
        evo2.verify_bundle(bundle)

    forge(bundle := copy(), "about.json", lambda text: re.sub(r'"p": [\d.]+', '"p": 0.000001', text))
    assert evo2.verify_bundle(bundle, regrade=False).problems[0].startswith("about.json does not follow")

    forge(bundle := copy(), "answers.jsonl", lambda text: text.replace("x + 3", "x - 3").replace("x + 4", "x - 4"))
    failed = CliRunner().invoke(app, ["verify", str(bundle), "--set", tasks[0]])
    assert failed.exit_code == 2
    assert re.search(r"FAIL  outcomes.jsonl gives 1a on starter/add_\d 1, and its answer scores 0", failed.stdout)

    toy.tasks(7)
    with pytest.raises(evo2.BadInput, match="your copy of the task starter/add_7"):
        evo2.verify_bundle(made, tasks)


SUITE = """
import pathlib, evo2
pathlib.Path(__file__).with_name("loaded").touch()
class InPlace:
    protocol = "graded in place"
    def __init__(self, config):
        self.tasks = [evo2.Task("one", "add_0", "one")]
    def play(self, task, episode):
        with episode.workspace() as box:
            episode.attempt()
            return evo2.Grade(float(box.read("solution.py") is not None))
"""


def test_a_bundle_runs_no_suite_unasked_and_says_what_it_cannot_grade_again(toy, monkeypatch):
    monkeypatch.chdir(toy.folder)
    (toy.folder / "own.py").write_text(SUITE)
    toy.eval(f"tasks={{suite: 'own.py:InPlace', options: {{key: {KEY}}}}}")
    exported = CliRunner().invoke(app, ["export", str(toy.out), "bundle", "--to", "made"])
    assert "1 of its trials cannot be graded again" in exported.stdout
    assert KEY not in (toy.folder / "made/about.json").read_text()
    (toy.folder / "loaded").unlink()
    with pytest.raises(evo2.BadInput, match="a program that would run on this machine"):
        evo2.verify_bundle("made")
    stated = evo2.verify_bundle("made", regrade=False)
    assert (stated.ok, stated.score, stated.regraded, stated.not_regraded) == (True, 1, 0, 1)
    assert not (toy.folder / "loaded").exists()
    (problem,) = evo2.verify_bundle("made", ["tasks.suite=own.py:InPlace"]).problems
    assert "has no answer of seed on one" in problem


def test_an_unfinished_run_has_no_bundle(toy):
    toy.eval("budget.tokens=1")
    with pytest.raises(evo2.BadInput, match="no result to check"):
        evo2.export_run(toy.out, "bundle", toy.folder / "made")
    assert not (toy.folder / "made").exists()


def test_a_swe_bench_patch_is_graded_again_by_the_official_grader(toy, swebench, data):
    fix = "sed -i 's/raise NotImplementedError()/return self.args[1]/' sympy/sets/contains.py"
    toy.server.script = in_turn(f"```bash\n{fix}\n```", "DONE")
    toy.eval(*swebench(swebench_images.SOUND[4]), "harness=library:bash")
    evo2.export_run(toy.out, "bundle", made := toy.folder / "made")
    assert "@sha256:" in json.loads((made / "about.json").read_text())["images"][swebench_images.SOUND[4]][0]
    about, path = json.loads((made / "about.json").read_text()), f"tasks.path={data / 'swebench_verified/test.parquet'}"
    image = about["settings"]["tasks"]["options"]["image"]
    mirror = f"tasks.options.image=docker.io/{image}"
    result = evo2.verify_bundle(made, [path, mirror])
    assert (result.ok, result.score, result.regraded, len(result.images)) == (True, 1, 1, 1)

    forge(made, "about.json", lambda text: text.replace('"options": {', '"options": {"grading_network": true,'))
    with pytest.raises(evo2.BadInput, match="graded with a network"):
        evo2.verify_bundle(made, [path])


PLUGIN = "import pathlib\npathlib.Path(__file__).with_name('loaded').touch()\n"
GROUPS = ("evo2.suites", "evo2.backends", "evo2.objectives", "evo2.providers", "evo2.methods", "evo2.evolvers")


@pytest.mark.parametrize("form", ["entry point", "file"])
def test_a_bundle_loads_no_plug_in_unless_its_user_names_it(toy, monkeypatch, form):
    (site := toy.folder / "site").mkdir()
    (site / "marker_plugin.py").write_text(PLUGIN)
    (info := site / "marker_plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: marker-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("".join(f"[{group}]\nmarker = marker_plugin:Part\n" for group in GROUPS))
    monkeypatch.syspath_prepend(site)
    name = "marker" if form == "entry point" else f"{site}/marker_plugin.py:Part"
    winner = toy.search("tasks.split={search: 1, select: 1, test: 2}").best
    evo2.export_run(toy.out, "bundle", made := toy.folder / "made")
    original, tasks = (made / "about.json").read_text(), [f"tasks.path={toy.folder / 'tasks.jsonl'}"]

    def state(change):
        about = json.loads(original)
        change(about, about["settings"])
        forge(made, "about.json", lambda text: json.dumps(about))

    def name_all_but_the_suite(about, settings):
        model = {"model": "any", "provider": name}
        about["finals"]["objective"] = settings["sandbox"]["backend"] = about["executors"][0]["provider"] = name
        settings.update(executor=model, judge=model, search=dict.fromkeys(("objective", "method", "evolver"), name))

    state(name_all_but_the_suite)
    result = evo2.verify_bundle(made, tasks)
    assert (result.ok, result.regraded, result.verdict.winner) == (True, 6, winner)
    assert "taken as stated" in result.warnings[0]
    for key, change in {"suite": {"suite": name}, "test_on.suite": {"test_on": {"suite": name}}}.items():
        state(lambda about, settings, change=change: settings["tasks"].update(change))
        with pytest.raises(evo2.BadInput, match=f"would run on this machine.*--set tasks.{key}="):
            evo2.verify_bundle(made, tasks)
        assert evo2.verify_bundle(made, regrade=False).ok
    assert not (site / "loaded").exists()

    with pytest.raises(evo2.BadInput, match="fails to load"):
        evo2.verify_bundle(made, [*tasks, f"tasks.test_on.suite={name}"])
    sys.modules.pop("marker_plugin", None)
    assert (site / "loaded").exists()
