"""The product as a user gets it: installed outside the checkout, with its base dependencies and no extra."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DATA = ("configs", "docs", "harness_library", "sandbox", "tasks")
JUNK = ("evo2/__pycache__/api.pyc", "sandbox/guest/__pycache__/main.pyc", "harness_library/.mypy_cache/meta.json")
CACHES = shutil.ignore_patterns("__pycache__", ".*_cache")
PIP_INSTALL = ("install", "--quiet", "--no-compile")


def run(*words, cwd, status=0):
    """Nothing in its environment leads back to the checkout."""
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "MYPY_CACHE_DIR")}
    done = subprocess.run(list(map(str, words)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the checkout, littered as one is after some work."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("evo2", *DATA):
        shutil.copytree(ROOT / name, folder / name, ignore=CACHES)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for name in JUNK:
        (folder / name).parent.mkdir()
        (folder / name).touch()
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=source)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    venv.create(home := tmp_path_factory.mktemp("from_wheel"), symlinks=True, with_pip=True)
    run(home / "bin/pip", *PIP_INSTALL, wheel, cwd=home)
    return home


@pytest.fixture(scope="module")
def from_git(source, tmp_path_factory):
    repository = shutil.copytree(source, tmp_path_factory.mktemp("git") / "evo2")
    for words in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a", "commit", "--message=All"]):
        run("git", *words, cwd=repository)
    venv.create(home := tmp_path_factory.mktemp("from_git"), symlinks=True, with_pip=True)
    run(home / "bin/pip", *PIP_INSTALL, f"git+{repository.as_uri()}", cwd=home)
    shutil.rmtree(repository)
    return home


@pytest.fixture(params=["from_wheel", pytest.param("from_git", marks=pytest.mark.slow)])
def home(request):
    """A virtual environment that holds the product."""
    return request.getfixturevalue(request.param)


def test_the_wheel_holds_the_package_its_data_and_nothing_else(source, wheel):
    with zipfile.ZipFile(wheel) as archive:
        held = set(archive.namelist())
    about = {name for name in held if ".dist-info/" in name}
    wanted = {name for name in files_in(source) - set(JUNK) if "/" in name}
    assert held - about == {name if name.startswith("evo2/") else f"evo2/data/{name}" for name in wanted}
    assert {
        "evo2/py.typed",
        "evo2/report/viewer/templates/view.js",
        "evo2/search/prompting/prompts/reflector.j2",
    } <= held
    assert any(name.endswith("/LICENSE") for name in about)


def test_an_installed_copy_runs_a_search(home, toy):
    look = "import evo2, importlib.util as u; print(evo2.__file__, u.find_spec('torch'), u.find_spec('pytest'))"
    file, *absent = run(home / "bin/python", "-c", look, cwd=toy.folder).split()
    assert (Path(file).resolve().is_relative_to(home.resolve()), absent) == (True, ["None", "None"])

    evo2 = home / "bin/evo2"
    run(evo2, "init", "new", cwd=toy.folder)
    assert "the frozen model" in (toy.folder / "new/campaign.schema.json").read_text()
    sets = ["--set=search.builtin_strategies=true", "--set=tasks.split={search: 1, select: 1, test: 1}"]
    result = json.loads(run(evo2, "search", toy.config, "--out", "run", "--json", *sets, cwd=toy.folder))
    assert (result["best"], result["verdict"]["gain"]) == ("1a", 1)
    assert "Save only the fenced code." in (toy.out / "report.html").read_text()


SEARCH = ["search", "campaign.yaml", "--out", "other"]
LENGTHS = ["--set=evolver={model: ./weights, context_tokens: 4096, max_tokens: 512}"]
NEEDS = {
    "local": [*SEARCH, "--set=executor={model: ./weights}"],
    "train": ["train", "campaign.yaml", "run", "--out", "other", *LENGTHS],
    "vllm": ["search", "campaign.yaml", "--out", "served", "--set=executor={model: ./weights, engine: vllm}"],
    "swebench": [*SEARCH, "--set=tasks.suite=swebench"],
    "memory": [*SEARCH, "--set=tasks.suite=locomo"],
    "alfworld": [*SEARCH, "--set=tasks.suite=alfworld"],
    "ray": [*SEARCH, "--set=sandbox.ray=127.0.0.1:1"],
    "route": ["route", "run"],
    "otel": ["export", "run", "spans"],
}
"""For each extra, a command that cannot do without it."""
IN_ONE_PROCESS = """\
import json, sys
from typer.testing import CliRunner
from evo2.cli.main import app

results = {name: CliRunner().invoke(app, words) for name, words in json.loads(sys.argv[1]).items()}
print(json.dumps({name: [each.exit_code, each.output or repr(each.exception)] for name, each in results.items()}))
"""


def test_a_missing_extra_is_one_line_that_names_its_install_command(home, toy):
    assert NEEDS.keys() == PROJECT["project"]["optional-dependencies"].keys() - {"dev", "train-gpu"}  # it needs a GPU
    toy.tasks(8)
    toy.eval("tasks.ids=[starter/add_0]")
    toy.server.requests.clear()
    results = json.loads(run(home / "bin/python", "-c", IN_ONE_PROCESS, json.dumps(NEEDS), cwd=toy.folder))
    for extra, (status, printed) in results.items():
        errors = [line for line in printed.splitlines() if not line.startswith("Warning: ")]
        assert (status, len(errors)) == (2, 1), printed
        assert re.fullmatch(rf"Error: .*pip install 'evo2-harness\[{extra}\]'", errors[0])
    assert toy.server.requests == []


def test_that_command_works_though_no_index_has_the_distribution(home, tmp_path):
    """Pip takes the extra's requirements from the copy that is installed."""
    plan = run(home / "bin/pip", "install", "--dry-run", "--quiet", "--report=-", "evo2-harness[memory]", cwd=tmp_path)
    names = {each["metadata"]["name"] for each in json.loads(plan)["install"]}
    assert ("nltk" in names, "evo2-harness" in names) == (True, False)


PROGRAM = """\
import evo2


class Quiz:
    protocol = "quiz: 1 try"
    tasks = (evo2.Task("one", "Say one.", group="one"),)

    def play(self, task: evo2.Task, episode: evo2.Episode) -> evo2.Grade:
        with episode.workspace() as box:
            episode.attempt()
            return evo2.Grade(float(box.read("answer.txt") == b"one"))


def show(progress: evo2.Progress) -> None:
    print(progress.message)


suite: evo2.Suite = Quiz()
keys: list[str] = list(evo2.json_schema("campaign")["properties"])
campaign: evo2.Campaign = evo2.load_campaign("campaign.yaml", ["search.iterations=5"])
try:
    result: evo2.SearchResult = evo2.run_search(campaign, "runs/first", on_progress=show)
except evo2.Outage as outage:
    raise SystemExit(3 if outage.lasting else 4) from None
if result.verdict.shown:
    evo2.export_run("runs/first", "harness", "better-agent")
"""


@pytest.mark.slow
def test_a_users_program_is_type_checked_against_the_installed_copy(from_wheel, tmp_path):
    (tmp_path / "right.py").write_text(PROGRAM)
    (tmp_path / "wrong.py").write_text("import evo2\nevo2.run_search('campaign.yaml', 'run')\nevo2.run_serach\n")
    mypy = [sys.executable, "-m", "mypy", "--strict", f"--python-executable={from_wheel}/bin/python"]
    printed = run(*mypy, "right.py", "wrong.py", cwd=tmp_path, status=1)
    assert re.findall(r"^(\S+): error: .*\[(.+)\]$", printed, re.MULTILINE) == [
        ("wrong.py:2", "arg-type"),
        ("wrong.py:3", "attr-defined"),
    ]
