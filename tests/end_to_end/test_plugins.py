"""The replaceable parts, as the manual shows them: from a package, from a file, and as objects."""

import ast
import inspect
import json
import os
import subprocess
import sys
import typing

import pytest

import evo2
from support.campaign import by_role
from support.manual import Reader, blocks

PARTS = {
    "A method of your own": ("methods", "Greedy"),
    "An evolver": ("evolvers", "Reminder"),
    "An objective": ("objectives", "Thrifty"),
    "A model provider": ("providers", "Constant"),
    "A sandbox backend": ("backends", "PlainBubblewrap"),
}
SOURCE = "".join(blocks("docs/extending.md", "python", section)[0] for section in PARTS)
PROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "more-parts"
version = "1"
""" + "".join(f'[project.entry-points."evo2.{group}"]\nmine = "more_parts:{name}"\n' for group, name in PARTS.values())


def test_a_package_adds_a_provider_a_backend_a_method_and_an_objective(toy, tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/pyproject.toml").write_text(PROJECT)
    (tmp_path / "package/more_parts.py").write_text(SOURCE)
    install = ["install", "--quiet", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, tmp_path / "package"], check=True)
    nodes = list(ast.walk(ast.parse(SOURCE)))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]
    assert {name for name in modules if name.startswith("evo2")} == {"evo2"}

    sets = [f"{key}=mine" for key in ("search.method", "search.objective", "sandbox.backend", "evolver.provider")]
    sets += ["evolver.model=steady", "harness=library:raw", "search.builtin_strategies=true"]
    path = os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-m", "evo2", "search", toy.config, "--out", toy.out, "--json"]
    done = subprocess.run(
        [*command, *(f"--set={each}" for each in sets)], env=os.environ | {"PYTHONPATH": path}, capture_output=True
    )
    result = json.loads(done.stdout)
    assert (result["method"], result["verdict"]["gain"], result["usage"]["evolver_tokens"]) == ("mine", 1, 2)
    assert "plain-bubblewrap" in (toy.out / "report.html").read_text()


def test_a_notebook_searches_with_its_own_objects_reads_traces_and_resumes(toy, monkeypatch, capsys):
    toy.server.script = by_role("Hello.")
    code = Reader(toy, monkeypatch).ours(blocks("docs/python.md", "python", "Your own objects")[0])
    for _ in range(2):
        exec(code, names := {})
        assert (names["result"].verdict.shown, names["result"].best, len(toy.server.requests)) == (True, "1a", 12)
        printed = capsys.readouterr().out.splitlines()
        assert len(printed) == 7 and all(" 1.0 " in line and "Greet guest" in line for line in printed)


def test_an_evolver_from_a_file_edits_with_no_model(toy):
    (toy.folder / "parts.py").write_text(SOURCE)
    toy.harness(files={"NOTES.md": ""})
    result = toy.search("search.evolver=parts.py:Reminder")
    assert (result.nodes[1].reason, result.usage.evolver_calls) == ("Remind it of a failure.", 0)
    with evo2.open_run(toy.out) as run:
        assert run.files("1a")["NOTES.md"].text.startswith('Avoid: ["SyntaxError')
        with pytest.raises(evo2.BadInput, match="no variant '1c'"):
            run.trials("1c")


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"frozen.txt": "new"}, "forbidden"),
        ({"../outside": "new"}, "forbidden"),
        ({"notes.txt": "starter/add_3"}, "leak"),
        ({"agent.py": None}, "unstartable"),
        ({}, "no_op"),
    ],
)
def test_a_submitted_harness_is_checked_as_any_edit(toy, changes, fault):
    class Submits(evo2.Method):
        def parent(self, number):
            return self.variants()[0]

        def iterate(self, number, parent):
            self.submit(number, parent, changes, "Mine.")

    toy.harness(frozen=["frozen.txt"], files={"frozen.txt": "old"})
    result = evo2.run_search(evo2.load_campaign(toy.config, {"search.method": Submits}), toy.out)
    assert (len(result.nodes), result.iterations[0].refusal.fault) == (1, fault)


def test_the_objective_chooses_the_winner(toy):
    class Worst(evo2.Objective):
        def value(self, variant):
            return -(variant.score or 0)

    result = evo2.run_search(evo2.load_campaign(toy.config, {"search.objective": Worst()}), toy.out)
    assert ([node.score for node in result.nodes], result.best) == ([0, 1], "seed")
    assert toy.search().best == "1a"


@pytest.mark.parametrize(
    "setting",
    ["tasks.suite", "search.method", "search.evolver", "search.objective", "sandbox.backend", "executor.provider"],
)
@pytest.mark.parametrize(
    ("value", "cause"),
    [("nothing", "there is no 'nothing'"), ("gone.py:Part", "fails to load"), (object(), "must give an evo2")],
)
def test_a_bad_part_is_named_before_any_call(toy, setting, value, cause):
    with pytest.raises(evo2.BadInput, match=f"{setting}: .*{cause}"):
        evo2.run_search(evo2.load_campaign(toy.config, {setting: value}), toy.out)
    assert toy.server.requests == []


def own_classes(annotation):
    if isinstance(annotation, type) and annotation.__module__.startswith("evo2."):
        yield annotation
    for inner in annotation if isinstance(annotation, list) else typing.get_args(annotation):
        yield from own_classes(inner)


def test_public_signatures_use_only_public_types_and_have_docstrings():
    public = [getattr(evo2, name) for name in evo2.__all__]
    functions = [each for each in public if inspect.isfunction(each)]
    for kind in filter(inspect.isclass, public):
        members = inspect.getmembers(kind, inspect.isfunction)
        # Only the search itself calls `bind`.
        functions += [
            f for name, f in members if f.__module__.startswith("evo2.") and name[0] != "_" and name != "bind"
        ]
    named = [each for each in functions if each.__name__ != "<lambda>"]  # a field's default needs no docstring
    used = {kind for each in functions for hint in typing.get_type_hints(each).values() for kind in own_classes(hint)}
    assert sorted(kind.__name__ for kind in used - set(public)) == []
    assert sorted({each.__qualname__ for each in public + named if not inspect.getdoc(each)}) == []
