"""What git ignores in a harness's folder stays out of the harness, unless harness.toml asks for it."""

import random
import subprocess

import pytest

import evo2
from evo2.core.errors import BadInput
from evo2.core.harness import load_harness
from support.campaign import AGENT, append, by_role

MANIFEST = 'command = "true"\n'
BUILT = '"$EVO2_PYTHON" "$EVO2_HARNESS/out/main.py"'


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def git(folder, *words):
    return subprocess.run(["git", "-C", folder, *words], check=True, capture_output=True, text=True).stdout


def loaded(folder):
    harness = load_harness(str(folder))
    return set(harness.files) - {"harness.toml", ".gitignore"}, set(harness.ignored)


def test_every_source_of_rules_counts_and_a_tracked_file_stays(tmp_path, monkeypatch):
    write(tmp_path, {"global": "*.pem\n", "config": f"[core]\nexcludesFile = {tmp_path}/global\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    repo, agent = tmp_path / "repo", tmp_path / "repo/tools/agent"
    names = [
        "id.pem",
        "a.log",
        "keep.log",
        "added.log",
        "local.yaml",
        "new/b.log",
        "new/b.py",
        "vendor/cache",
        "é\n.log",
    ]
    write(agent, {"harness.toml": MANIFEST, ".gitignore": "!keep.log\n", **dict.fromkeys(names, "")})
    write(agent, {"vendor/.gitignore": "cache\n"})
    git(repo, "init")
    git(agent / "vendor", "init")
    write(repo, {".gitignore": "*.log\n", ".git/info/exclude": "local.yaml\nharness.toml\n"})
    git(agent, "add", "--force", "added.log")
    monkeypatch.setenv("GIT_DIR", str(agent / "vendor/.git"))
    assert loaded(agent) == (
        {"keep.log", "added.log", "new/b.py", "vendor/.gitignore"},
        {"id.pem", "a.log", "local.yaml", "new/b.log", "vendor/cache", "é\n.log"},
    )


@pytest.mark.parametrize("outer_rules", [None, "scratch/\n", "*\n"])
def test_a_folder_that_no_repository_holds_goes_by_its_own_rules(tmp_path, outer_rules):
    agent = tmp_path / "scratch/agent"
    write(agent, {"harness.toml": MANIFEST, ".gitignore": "\ufefftoken.txt\r\n", "token.txt": "", "src/main.py": ""})
    if outer_rules:
        git(tmp_path, "init")
        write(tmp_path, {".gitignore": outer_rules})
    assert loaded(agent) == ({"src/main.py"}, {"token.txt"})


@pytest.mark.parametrize("seed", range(10))
def test_a_harness_holds_what_git_would_add(tmp_path, seed):
    rng, folders = random.Random(seed), ["a", "b", "out"]
    rules = ["*.o", "!x.o", "out/", "/a/*", "!/a/b", "b/**/y", "**/out/x.o", "y", "!out"]
    paths = ["/".join([*rng.choices(folders, k=rng.randrange(4)), rng.choice(["x.o", "y", "z"])]) for _ in range(25)]
    files = {name: "\n".join(rng.sample(rules, 3)) for name in (".gitignore", "b/.gitignore")}
    write(tmp_path, {"harness.toml": MANIFEST, **dict.fromkeys(paths, ""), **files})
    outside = set(load_harness(str(tmp_path)).files)
    git(tmp_path, "init")
    git(tmp_path, "add", "--force", *paths[: seed % 3], "harness.toml")
    inside = set(load_harness(str(tmp_path)).files)
    git(tmp_path, "add", ".")
    assert inside == set(git(tmp_path, "ls-files").split()) == outside | set(paths[: seed % 3])


def test_included_files_and_those_that_the_install_reads_stay(tmp_path):
    manifest = f'{MANIFEST}include = ["dist", "build/*.so"]\n[dependencies]\nrun = "true"\nfiles = ["locks/pins"]\n'
    names = ["dist/a/main.js", "build/fast.so", "build/log", "locks/pins", "locks/old", "data/rows"]
    write(tmp_path, {"harness.toml": manifest, ".gitignore": "*/\n", **dict.fromkeys(names, "")})
    assert loaded(tmp_path) == ({"dist/a/main.js", "build/fast.so", "locks/pins"}, {"build", "locks", "data"})
    write(tmp_path, {"harness.toml": f'{MANIFEST}include = "dist"'})
    with pytest.raises(BadInput, match="`include` must be a list"):
        loaded(tmp_path)


def test_ignored_data_does_not_count_toward_the_size_limit(tmp_path):
    write(tmp_path, {"harness.toml": MANIFEST, ".gitignore": "weights\n", "weights": "0" * (21 << 20)})
    assert loaded(tmp_path) == (set(), {"weights"})


def test_an_agent_that_starts_from_an_ignored_folder_is_told_what_to_add_and_then_runs(toy):
    toy.harness(command=BUILT, files={"out/main.py": AGENT, "login.json": "made-up-login", ".gitignore": "out\n*.json"})
    with pytest.raises(BadInput, match=r'uses out/main\.py.*include = \["out"\]'):
        toy.search()
    assert not toy.out.exists()
    assert "include" in next(each.detail for each in evo2.check_campaign(toy.campaign()).checks if not each.ok)

    manifest = toy.folder / "agent/harness.toml"
    manifest.write_text(f'include = ["out"]\n{manifest.read_text()}')
    widen = 'harness.toml\n<<<<<<< SEARCH\ninclude = ["out"]\n=======\ninclude = ["*"]\n>>>>>>> REPLACE\n'
    toy.server.script = by_role(proposer=widen)
    result = toy.search()
    assert "`include`" in result.iterations[0].refusal.detail
    assert result.usage.executor_calls
    assert not [request for request in toy.server.requests if "made-up-login" in request.prompt]
    assert not [warning for warning in result.warnings if "git ignores" in warning]


def test_what_is_left_out_is_named(toy):
    toy.harness(files={".gitignore": "_version.py\n", "_version.py": ""})
    assert "git ignores them: _version.py" in toy.eval().warnings[0]


def test_a_run_that_began_with_ignored_files_goes_on_with_them_but_does_not_publish_them(toy, monkeypatch):
    toy.harness(command=BUILT, files={"out/main.py": AGENT, ".gitignore": "out\n"})
    toy.server.script = by_role(proposer=[append("a = 1"), append("b = 2")])
    with monkeypatch.context() as as_released:
        as_released.setattr("evo2.core.harness.ignored_paths", lambda folder: set())
        before = toy.search()
        toy.eval(out=toy.folder / "eval")
    asked = len(toy.server.asked())
    assert "keeps them" in toy.eval(out=toy.folder / "eval").warnings[0]
    after = toy.search("search.iterations=2")
    assert (after.nodes[0].harness, len(after.iterations)) == (before.nodes[0].harness, 2)
    assert len(toy.server.asked()) == asked
    with pytest.raises(BadInput, match=r"out/main\.py, which git ignores"):
        evo2.export_run(toy.folder / "eval", "bundle", toy.folder / "bundle")
    toy.eval("not_secret=[out]", out=toy.folder / "eval")
    evo2.export_run(toy.folder / "eval", "bundle", toy.folder / "bundle")
    (toy.folder / "agent/agent.py").write_text("changed")
    with pytest.raises(BadInput, match="out/main"):
        toy.search("search.iterations=3")
