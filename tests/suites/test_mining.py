"""`evo2 tasks mine`, on real repositories in real sandboxes."""

import ast
import inspect
import json
import re
import runpy
import shlex
import textwrap
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import evo2
from evo2.cli.main import app
from evo2.core.files import File, text_files, write_files
from evo2.core.paths import data_dir
from evo2.suites.mining import instructions, setup
from evo2.suites.mining.context import is_source
from evo2.suites.mining.mutators import functions
from evo2.suites.mining.test_runs import pytest_command
from evo2.suites.repository.content import mutated
from support.campaign import block, by_role
from support.manual import OWN_AGENT, Reader, blocks, shell_lines
from support.repositories import RUN_ALL, Repo, shell_change, shell_function, shell_test

FIND_COPIES = setup.find_copies
MINED = "tasks={suite: jsonl, path: mined/tasks.jsonl}"
MATHS = '''\
def clamp(number, low):
    """Not below low, 0 or 1."""
    return max(number, low)


def inverse(number):
    return round(12 / (number + 1.2), ndigits=1)


def untested(number):
    return max(number, 1)
'''
MATHS_TESTS = """\
import maths

def test_clamp():
    assert maths.clamp(1, 5) == 5

def test_inverse():
    assert maths.inverse(0) == 10 and maths.inverse(1) == 5.5

def test_broken():
    assert False
"""


@pytest.fixture(autouse=True)
def skip_copy_search(tmp_path, monkeypatch):
    """Looking through all of /usr for copies takes seconds."""
    monkeypatch.setattr(setup, "find_copies", lambda context: [])
    monkeypatch.setattr("evo2.evaluate.unfit_tasks.cache_dir", lambda: tmp_path)


@pytest.fixture
def repo(toy):
    repo = Repo(toy.folder / "shapes")
    repo.commit("Start", shell_change("double", "$1 + 1", 1, 2))
    return repo


def mine(toy, repo, **options):
    result = evo2.mine_tasks(repo.path, toy.folder / "mined/tasks.jsonl", **{"test": RUN_ALL} | options)
    return result, [json.loads(line) for line in Path(result.path).read_text().splitlines()]


def test_history_gives_sound_tasks_and_says_why_it_drops_the_rest(toy, repo):
    repo.commit("Double all numbers (#7)\n\nMultiply instead.", shell_change("double", "$1 * 2", 4, 8))
    repo.commit("Tidy up", shell_change("double", "$1 * 2", 5, 10) | {"other.sh": ""})
    repo.commit("Only words", {"README.md": "Hello", "tests/words.sh": ""})
    repo.commit("Halve wrongly", shell_change("half", "$1 / 3", 8, 4))
    repo.commit("Halve", {"half.sh": shell_function("half", "$1 / 2")})
    repo.commit("Write a book", shell_change("book", "1", 1, 1) | {"long.sh": ": line\n" * 300})
    repo.commit("Use ($1 < 0 ? 0 : 2 * $1)", shell_change("double", "$1 < 0 ? 0 : 2 * $1", -1, 0))

    result, (negative, doubling) = mine(toy, repo)
    assert (result.tasks, result.groups, result.kinds) == (2, 1, {"history": 2})
    assert result.rejected == {
        "the tests pass without the fix": 1,
        "the tests fail with the fix too": 1,
        "the commit changes more lines than --max-lines": 1,
    }
    assert doubling["instruction"].startswith("Make this change to the repository: Double all numbers\n")
    assert doubling["instruction"].endswith("FAIL: double 4 should be 8") and "Multiply" not in doubling["instruction"]
    assert "$1" not in negative["instruction"]
    assert (doubling["repo"], doubling["test_files"]) == ("../shapes", ["tests/double_4.sh"])
    assert evo2.check_tasks(toy.campaign(MINED), repeats=1).ok


def test_a_merge_joins_a_fix_and_its_test_from_separate_commits(toy, repo):
    for name, commits in {"apart": [[0], [1]], "together": [[0, 1]]}.items():
        repo.git("checkout", "-qb", name)
        files = list(shell_change(name, "$1 + 3", 1, 4).items())
        for chosen in commits:
            repo.commit(f"Add {name}", dict(files[at] for at in chosen))
        repo.git("checkout", "-q", "main")
        repo.git("merge", "--no-ff", "-qm", "Merge", name)
    _, rows = mine(toy, repo)
    assert sorted(row["instruction"].split("\n")[0].split(": ")[1] for row in rows) == ["Add apart", "Add together"]


def test_flaky_and_hanging_commits_are_dropped(toy, repo, monkeypatch):
    # It passes only where the variable is set: in the miner's own runs, and not when it is graded.
    monkeypatch.setattr("evo2.suites.mining.context.MiningContext.exports", "export LUCKY=1\n")
    lucky = shell_test("lucky", 1, 1) + '[ "$LUCKY" ]'
    repo.commit("Flaky", shell_change("lucky", "1", 1, 1) | {"tests/lucky_1.sh": lucky})
    repo.commit("Hangs", {"end.sh": "", "tests/lucky_1.sh": None, "tests/end.sh": "[ -f end.sh ] || sleep 600"})
    with pytest.raises(evo2.BadInput, match=r"no task could be made.*1 since the tests hang.*1 since .* are flaky"):
        mine(toy, repo, timeout_s=4)


def test_an_interruption_loses_nothing_and_nothing_is_tried_twice(toy, repo):
    for name in ("one", "two", "three"):
        repo.commit(f"Add {name}", shell_change(name, "1", 1, 1))
    repo.commit("Tidy up", shell_change("one", "2 - 1", 2, 1))

    def interrupt(progress):
        if progress.done == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mine(toy, repo, on_progress=interrupt)
    seen = []
    result, rows = mine(toy, repo, on_progress=seen.append)
    assert (result.new, len({row["id"] for row in rows}), len(rows), sum(result.rejected.values())) == (2, 3, 3, 1)
    assert not any("dropped" in progress.message for progress in seen)


def test_the_command_adds_to_a_file_and_keeps_its_rows(toy, repo):
    repo.commit("Add one", shell_change("one", "1", 1, 1))
    (file := toy.folder / "all.jsonl").write_text(own := '{"id": "mine", "instruction": "x", "command": "true"}')
    done = CliRunner().invoke(app, ["tasks", "mine", str(repo.path), "--to", str(file), "--test", RUN_ALL])
    assert "has 1 tasks of this repository (1 from history) in 1 groups" in done.stdout
    assert file.read_text().startswith(f'{own}\n{{"id": "shapes-')


def test_a_model_writes_instructions_without_seeing_the_fix(toy, repo):
    repo.commit("Double all numbers", shell_change("double", "$1 * 2", 4, 8))
    toy.server.script = lambda request: "Doubling 4 should give 8."
    campaign = toy.campaign(f"evolver={{model: standin, base_url: '{toy.server.url}'}}")
    result, (row,) = mine(toy, repo, instructions="model", campaign=campaign)
    (request,) = toy.server.requests
    assert row["instruction"].startswith("Doubling 4 should give 8.") and result.tokens > 0
    assert "$(double 4)" in request.prompt and "* 2" not in request.prompt


def test_the_budget_stops_a_model_that_writes_instructions_and_its_tasks_are_kept(toy, repo):
    for name in ("one", "two"):
        repo.commit(f"Add {name}", shell_change(name, "1", 1, 1))
    toy.server.script = lambda request: "Add the function."
    campaign = toy.campaign(f"evolver={{model: standin, base_url: '{toy.server.url}'}}", "budget.tokens=1")
    with pytest.raises(evo2.BadInput, match=r"budget\.tokens was reached; the tasks so far are kept"):
        mine(toy, repo, instructions="model", campaign=campaign)
    assert len(toy.server.requests) == 1
    result, rows = mine(toy, repo, instructions="model", campaign=campaign)
    assert (result.new, len(rows), len(toy.server.requests)) == (1, 2, 2)


def test_a_command_that_writes_instructions_cannot_read_the_repository(toy, repo):
    repo.commit("Double all numbers", shell_change("double", "$1 * 2", 4, 8))
    campaign = toy.campaign("evolver.command=echo Found $(ls -A shapes) nothing.")
    _, (row,) = mine(toy, repo, instructions="model", campaign=campaign)
    assert row["instruction"].startswith("Found nothing.")


@pytest.mark.parametrize("on_backend", ["bubblewrap", pytest.param("docker", marks=pytest.mark.slow)], indirect=True)
def test_setup_runs_once_and_its_copy_of_the_source_is_left_out(toy, repo, on_backend):
    long = "".join(f": this is the long line number {number}\n" for number in range(9))
    repo.commit("Add a library", {"library.sh": long})
    repo.commit("Add one", shell_change("one", "1", 1, 1))
    script = "mkdir -p ~/.local/bin build; ln -s /bin/true ~/.local/bin/ready; cp library.sh build; date +%N > build/id"
    options = {
        "setup": script,
        "test": f"ready && test -s build/id && {RUN_ALL}",
        "campaign": toy.campaign(*on_backend),
    }
    _, (row,) = mine(toy, repo, **options)
    saved = (path := toy.folder / "mined" / row["environment"]).read_bytes()
    assert zipfile.ZipFile(path).namelist() == ["tmp/home/.local/bin/ready", "workspace/build/id"]
    assert mine(toy, repo, **options)[0].new == 0 and path.read_bytes() == saved
    assert evo2.check_tasks(toy.campaign(MINED, *on_backend), repeats=1, cheats=False).ok


@pytest.mark.slow
def test_a_copy_of_the_repository_in_the_image_is_hidden(toy, repo, docker_image, monkeypatch):
    monkeypatch.setattr(setup, "find_copies", FIND_COPIES)
    repo.commit("Add one", shell_change("one", "1", 1, 1) | {"lib/textwrap.py": inspect.getsource(textwrap)})
    _, (row,) = mine(toy, repo, image=docker_image, workdir="/app", source="history", max_lines=1000)
    assert [Path(path).name for path in row["hide"]][-1] == "textwrap.py"
    toy.harness(command="pwd; find /usr -name 'textwrap.*'")
    assert toy.trace(toy.eval(MINED, "sandbox.backend=docker").trials[0]).output == "/app\n"


def test_an_image_with_the_repository_in_the_workspace_is_refused(toy, repo, docker_image):
    repo.commit("Add one", shell_change("one", "1", 1, 1) | {"debian_version": ""})
    with pytest.raises(evo2.BadInput, match=r"has the repository's debian_version in /etc.*another --workdir"):
        mine(toy, repo, image=docker_image, workdir="/etc")


def test_copies_are_told_from_files_that_only_look_alike(tmp_path, monkeypatch):
    code = "".join(f"value_{number} = compute({number})\n" for number in range(9))
    header = code.replace("value", "# licence")
    own = {"pkg/__init__.py": header, "pkg/core.py": code, "single.py": code, "package.json": code, "tests/a.py": ""}
    files = {f"{root}/{path}": text for root in ("work", "app") for path, text in own.items()}
    files |= {"app/.git/HEAD": "", "app/node_modules/a.js": "", "site/pkg/__init__.py": ""}
    files |= {"site/pkg/core.py": code.replace("(3)", "(4)"), "old/single.py": code, "old/__pycache__/single.x.pyc": ""}
    files |= {"other/package.json": code, "other/pkg/__init__.py": header, "other/core.py": code.upper()}
    write_files(text_files(files), tmp_path)
    monkeypatch.chdir(tmp_path / "work")
    copies = runpy.run_path(data_dir("sandbox") / "mining/snapshot.py")["copies"]
    found = copies([str(tmp_path / path) for path in files], list(filter(is_source, own)), list(own))
    assert [path.removeprefix(f"{tmp_path}/") for path in found] == [
        *(f"app/{name}" for name in (".git", "package.json", "pkg", "single.py", "tests")),
        *("old/__pycache__/single.x.pyc", "old/single.py", "site/pkg"),
    ]


def with_pytest(toy):
    """A Python project that carries pytest in a zip file, so that its setup needs no network."""
    repo = Repo(toy.folder / "maths")
    with zipfile.ZipFile(repo.path / "tools.zip", "w") as archive:
        for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"):
            origin = Path(find_spec(name).origin)
            root = origin.parent.parent if origin.stem == "__init__" else origin.parent
            for path in origin.parent.rglob("*.py") if origin.stem == "__init__" else [origin]:
                if path.parent.name != "lexers" or path.stem in ("__init__", "_mapping", "python", "diff"):
                    archive.write(path, path.relative_to(root))
    script = "$EVO2_PYTHON -m zipfile -e tools.zip ~/lib; $EVO2_PYTHON -m compileall -q ~/lib"
    return repo, {"setup": script, "test": "PYTHONPATH=$HOME/lib $EVO2_PYTHON -m pytest -q tests"}


def test_pytest_gives_narrow_tasks_from_history_and_then_from_mutation(toy):
    repo, options = with_pytest(toy)
    old_tests = MATHS_TESTS.replace("maths.clamp(1, 5) == 5", "True")
    repo.commit("Start", {"maths.py": MATHS.replace("max", "min"), "tests/test_maths.py": old_tests})
    repo.commit("Clamp from below", {"maths.py": MATHS, "tests/test_maths.py": MATHS_TESTS})
    result, (fix, *faults) = mine(toy, repo, **options)

    assert (result.kinds, result.groups, result.rejected) == ({"history": 1, "mutation": 2}, 2, {})
    assert fix["command"].endswith("-q tests/test_maths.py --deselect=tests/test_maths.py::test_broken")
    assert "line 4: assert maths.clamp(1, 5) == 5\nAssertionError: assert 1 == 5\n" in fix["instruction"]
    clamp, inverse = sorted(faults, key=lambda row: row["mutation"]["line"])
    assert (clamp["mutation"]["text"], clamp["group"]) == ("    return number", fix["group"])
    assert "pytest -q tests/test_maths.py::test_inverse\nline 7: assert" in inverse["instruction"]
    assert "number" not in inverse["instruction"]


def test_mutation_works_with_any_runner_and_in_a_shallow_clone(toy):
    repo = Repo(toy.folder / "full")
    repo.commit("Start", {"maths.py": MATHS})
    repo.commit("Test", {"test.py": "import maths\nassert maths.inverse(1) == 5.5\n"})
    repo.git("clone", "-q", "--depth=1", f"file://{repo.path}", str(toy.folder / "shallow"))
    repo.path = toy.folder / "shallow"
    with pytest.raises(evo2.BadInput, match="shallow clone; run `git fetch --unshallow` there, or use --from mutation"):
        mine(toy, repo)
    result, (row,) = mine(toy, repo, source="mutation", test="python3 test.py")
    assert result.rejected == {"the tests do not catch the fault": 2}
    assert "Error" in row["instruction"] and "number" not in row["instruction"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"test": "echo it is broken; false"}, "the tests fail already at .* it is broken"),
        ({"test": "sleep 600", "timeout_s": 0.2}, "the tests hang at .* raise --timeout"),
        ({"test": "no-such-runner"}, "cannot start in the sandbox.*--setup"),
        ({"test": "mkdir once"}, "passed once and then failed"),
        ({"setup": "echo no such package; false; true"}, "the setup command fails.*no such package"),
        ({"test": ""}, "has no Python files; give the command"),
        ({"source": "mutation"}, "mutation needs Python source"),
        ({"revision": "HEAD~1"}, "has no usable commit"),
        ({"revision": "nowhere"}, "has no commit nowhere"),
        ({"instructions": "model"}, "--config"),
        ({"count": 0}, "count"),
    ],
)
def test_bad_input_is_named_and_writes_no_task(toy, repo, options, cause):
    repo.commit("Add one", shell_change("one", "1", 1, 1))
    with pytest.raises(evo2.BadInput, match=cause):
        mine(toy, repo, **options)
    assert not (toy.folder / "mined/tasks.jsonl").exists()


def test_what_is_no_repository_or_no_task_file_is_refused(toy, repo):
    notes = toy.folder / "notes.jsonl"
    notes.write_text('{"note": 1}\n')
    for source, to, cause in [
        (toy.folder / "agent", "a.jsonl", "is not a git repository"),
        (Repo(toy.folder / "empty").path, "a.jsonl", "has no commit yet"),
        (repo.path, "campaign.yaml", "must name a .jsonl file"),
        (repo.path, "notes.jsonl", "notes.jsonl, line 1"),
    ]:
        with pytest.raises(evo2.BadInput, match=cause):
            evo2.mine_tasks(source, toy.folder / to, test=RUN_ALL)
    assert notes.read_text() == '{"note": 1}\n'


@pytest.mark.parametrize(
    ("line", "faults"),
    [
        ("return (a) and (b.c)", ["return a"]),
        ("return 'é', a[1] * b", ["return 'é', b"]),
        ("return a[1] - b  # a + b", ["return b  # a + b"]),
        ("return a < 1 or a is None", ["return a < 1", "return a is None"]),
        ("return a if b else a + 1", ["return a", "return a + 1"]),
        ("a += b", ["pass"]),
        ("return sorted(a, key=b)", ["return a", "return sorted(a)"]),
        ("return sum(x for x in a if x > b)", ["return sum(x for x in a)"]),
        ("return list(a)", []),
        ("return not a < b + 1", []),
        ("raise ValueError(a.b + b.a)", []),
        ("return f'{a.b + b.a}'", []),
    ],
)
def test_the_faults_of_a_line(line, faults):
    (function,) = functions("a.py", f"class A:\r\n  def f(a, b=1):\r\n    '1 + 1'\r\n    {line}\r\n".encode())
    assert (function.name, list(function.body)) == ("A.f", [4])
    assert [mutation.text.strip() for mutation in function.mutations] == faults


SOURCE = File(inspect.getsource(textwrap).encode())
FAULTS = [mutation for function in functions("a.py", SOURCE.data) for mutation in function.mutations]


@given(st.sampled_from(FAULTS))
def test_a_fault_in_real_code_changes_one_line_and_still_parses(mutation):
    data = mutated(SOURCE, mutation).data
    assert sum(old != new for old, new in zip(SOURCE.data.split(b"\n"), data.split(b"\n"), strict=True)) == 1
    assert ast.parse(data)


def test_a_pytest_command_keeps_its_options_and_quotes_test_names():
    command = pytest_command("X=1 pytest -k 'a or b' tests", ["tests"], ["t.py::x[a b;c]"], ["t.py::y", "u.py"])
    assert command == "X=1 pytest -k 'a or b' 't.py::x[a b;c]' --deselect=t.py::y --ignore=u.py"


@pytest.mark.parametrize(
    ("output", "excerpt"),
    [
        ("# an error\nok 1 fine\n# parses\nnot ok 2\n  ---\n  actual: 1", "# parses\nnot ok 2\n  actual: 1"),
        ("\x1b[31m--- FAIL: TestX\x1b[0m\n    x_test.go:9: got 1", "--- FAIL: TestX\n    x_test.go:9: got 1"),
        ("a\nb", "a\nb"),
    ],
)
def test_a_failure_is_found_in_a_runner_s_output(output, excerpt):
    assert instructions.failure_in(output) == excerpt


def test_the_guide_leads_from_a_repository_and_an_agent_to_a_verdict(toy, monkeypatch):
    page, repo = "docs/your-agent.md", Repo(toy.folder / "my-repo")
    repo.commit("Start", shell_change("double", "$1 * 2", 1, 2))
    for number in range(4):
        repo.commit(f"Add f{number}", shell_change(f"f{number}", "7", 1, 7))
    reader = Reader(toy, monkeypatch)
    Path("search/my-agent").mkdir(parents=True)
    reader.cd("search")
    Path("my-agent/main.py").write_text(OWN_AGENT.replace('open("solution.py", "w").write(code)', "print(code)"))
    Path("my-agent/harness.toml").write_text(blocks(page, "toml")[0])
    Path("campaign.yaml").write_text(reader.ours(blocks(page, "yaml")[0]) + "search: {iterations: 1}")

    def fix(request):
        name = re.search(r"Add (f\d)", request.prompt)[1]
        return f"echo '{name}() {{ echo 7; }}' > {name}.sh"

    toy.server.script = by_role(fix, block("print(code)", "os.system(code)", "main.py"))
    mining, *rest = shell_lines(page)
    assert "has 4 tasks" in reader.type(f"{mining} --test {shlex.quote(RUN_ALL)}")
    assert "+os.system(code)" in "".join(map(reader.type, rest))
    assert evo2.read_run("runs/search").verdict.gain == 1
