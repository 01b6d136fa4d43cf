"""A command that shapes the agent cannot read tests, answers or runs, and can still do all else that it did."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tarfile
import threading

import pytest

import evo2
from evo2.core.errors import BadInput, Outage
from evo2.evaluate.hidden_paths import open_confined
from evo2.evaluate.inputs import RunInputs
from evo2.models.base import ModelRequest, read_reply
from evo2.suites.rows import read_values
from support.campaign import EXTRACT, KEEP


def git(folder, *words):
    command = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@localhost", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init")
    git(folder, "add", *files)
    git(folder, "commit", "-m", "Change")
    return git(folder, "rev-parse", "HEAD")


def evolver(toy, line, *sets):
    campaign = toy.campaign(f"evolver={json.dumps({'command': line})}", *sets)
    return open_confined(RunInputs.load(campaign), campaign.evolver, "evolver", toy.out)


def printed(toy, line, *sets):
    ask = ModelRequest({"messages": [{"role": "user", "content": "Hello"}]})
    return read_reply(evolver(toy, line, *sets).complete(ask)).text


def can_read(toy, line, sign, *sets):
    """Whether the sign is printed under confinement. Without it, it must be."""
    (toy.folder / "look.sh").write_text(f"({line}) 2> /dev/null; true")
    assert sign in printed(toy, "sh look.sh", *sets, "evolver.allow_paths=[/]")
    return sign in printed(toy, "sh look.sh", *sets)


def test_the_tasks_are_hidden_by_every_way_to_them(toy):
    commit(toy.folder, {"tasks.jsonl": (toy.folder / "tasks.jsonl").read_text()})
    (toy.folder / "link").symlink_to("tasks.jsonl")
    for line in (
        "cat tasks.jsonl",
        "cat link",
        "grep -r total .",
        "git show HEAD:tasks.jsonl",
        f"cat /proc/{os.getpid()}/root{toy.folder}/tasks.jsonl",
        "umount tasks.jsonl; cat tasks.jsonl",
    ):
        assert not can_read(toy, line, "total = value"), line
    assert printed(toy, "git rev-parse --show-toplevel").strip() == str(toy.folder)


def test_history_that_never_held_the_tasks_stays(toy):
    commit(toy.folder, {"notes.md": "my notes"})
    assert can_read(toy, "git show HEAD:notes.md", "my notes")


def test_this_run_and_other_runs_are_hidden_also_when_they_begin_later(toy, tmp_path_factory):
    model = evolver(toy, "cat runs/study/arm/run.db run/run.db; echo done")
    far = tmp_path_factory.mktemp("far") / "run"
    toy.tasks(1)
    toy.eval()
    for folder in (far, toy.folder / "runs/study/arm"):
        shutil.copytree(toy.out, folder)
    assert read_reply(model.complete(ModelRequest({"messages": []}))).text.strip() == "done"
    assert not can_read(toy, f"head -c 6 {far}/run.db", "SQLite", f"replay_from=[{far}]")


def test_an_exported_bundle_is_hidden(toy):
    toy.tasks(1)
    toy.eval()
    evo2.export_run(toy.out, "bundle", toy.folder / "published/result")
    assert not can_read(toy, "cat published/result/answers.jsonl", "harness")


def test_alfworld_s_default_folder_is_hidden(toy, data, tmp_path_factory, monkeypatch):
    pytest.importorskip("alfworld")
    monkeypatch.setenv("ALFWORLD_DATA", str(folder := tmp_path_factory.mktemp("games")))
    with tarfile.open(data / "alfworld/games.tar.xz") as archive:
        archive.extract(next(each for each in archive if each.name.endswith(".tw-pddl")), folder, filter="data")
    assert not can_read(toy, f"grep -rhom1 pddl_problem {folder}", "pddl_problem", "tasks={suite: alfworld}")


def test_a_download_of_swebench_is_hidden(toy, data, tmp_path_factory, monkeypatch):
    pytest.importorskip("swebench")
    rows = [next(iter(read_values(data / "swebench_verified/test.parquet")))[1]]
    monkeypatch.setattr("datasets.load_dataset", lambda *_, **__: rows)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", cache := tmp_path_factory.mktemp("datasets"))
    (cache / "test.arrow").write_text("gold patch")
    assert not can_read(toy, f"cat {cache}/test.arrow", "gold patch", "tasks={suite: swebench}")


@pytest.mark.parametrize("is_campaign_inside", [False, True])
def test_the_repository_of_a_task_is_hidden_with_its_history_and_other_worktrees(toy, is_campaign_inside):
    repo = toy.folder if is_campaign_inside else toy.folder / "library"
    faulty = commit(repo, {"src/lib.py": "faulty"})
    fixed = commit(repo, {"src/lib.py": "the later fix", "check.sh": "the later test", "tools/ask.sh": "echo asked"})
    git(repo, "worktree", "add", toy.folder / "second")
    row = {"id": "a", "instruction": "Fix it.", "command": "sh check.sh", "test_files": ["check.sh"]}
    row |= {"repo": str(repo), "commit": faulty, "solution_commit": fixed}
    (toy.folder / "tasks.jsonl").write_text(json.dumps(row))
    for line in (f"cat {repo}/src/lib.py", f"cat {repo}/check.sh", f"git -C {repo} log -p", "cat second/src/lib.py"):
        assert not can_read(toy, line, "the later", "tasks.suite=jsonl"), line
    sets = ["tasks.suite=jsonl", *([] if is_campaign_inside else ["evolver.allow_paths=[library/tools]"])]
    line = f"sh {repo}/tools/ask.sh > reply; cat reply; cat {repo}/src/*; true"
    assert printed(toy, line, *sets).strip() == "asked"


def test_a_suite_in_python_and_the_shipped_tasks_are_hidden(toy):
    source = "from evo2.suites.starter import load  # hidden answers\n"
    (toy.folder / "suite.py").write_text(source)
    assert not can_read(toy, "cat suite.py", "hidden answers", "tasks.suite=suite.py:load")
    shipped = os.path.join(os.path.dirname(__file__), "../../tasks")
    assert not can_read(toy, f"grep -rhom1 reference {shipped}", "reference", "tasks.path=null")


def test_the_docker_socket_is_hidden_unless_the_command_names_docker(toy, monkeypatch):
    monkeypatch.chdir(toy.folder)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{toy.folder}/engine")
    with socket.socket(socket.AF_UNIX) as engine:
        engine.bind("engine")
        assert not can_read(toy, "test -S engine && echo there", "there")
        assert "there" in printed(toy, "test -S engine && echo docker there")


def test_a_script_still_has_its_variables_its_home_and_the_network(toy, monkeypatch, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "login").write_text("logged in")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PROVIDER_URL", toy.server.url)
    script = "import httpx, os; print(httpx.get(os.environ['PROVIDER_URL'] + '/models', trust_env=False).status_code)"
    line = f"{shlex.join([sys.executable, '-c', script])}; cat ~/login /dev/stdin | tee ~/log"
    assert (printed(toy, line).split("\n")[0], (home / "log").read_text()) == ("200", "logged inHello")


def test_a_search_passes_its_prompts_through_a_folder_and_the_script_sees_no_tests(toy):
    box, over = toy.folder / "mailbox", threading.Event()
    box.mkdir()

    def answer():
        while not over.wait(0.02):
            for prompt in box.glob("*.prompt"):
                prompt.rename(prompt.with_suffix(".read"))
                (box / "draft").write_text(EXTRACT if prompt.stem == "proposer" else KEEP)
                (box / "draft").rename(prompt.with_suffix(".reply"))

    (toy.folder / "ask.sh").write_text(
        'cat tasks.jsonl run/run.db >> seen; at=mailbox/$EVO2_ROLE; cat > "$at.part"; mv "$at.part" "$at.prompt"\n'
        'until [ -e "$at.reply" ]; do sleep 0.02; done; cat "$at.reply"\n'
    )
    threading.Thread(target=answer, daemon=True).start()
    try:
        result = toy.search("evolver.command=sh ask.sh")
    finally:
        over.set()
    assert (result.nodes[1].score, (toy.folder / "seen").read_bytes()) == (1, b"")


def test_a_script_that_fails_on_a_hidden_path_is_told_why(toy):
    with pytest.raises(Outage, match=r"tasks\.jsonl is hidden from it.*evolver\.allow_paths"):
        printed(toy, "cat tasks.jsonl")
    assert "add_0" in printed(toy, "cat tasks.jsonl", "evolver.allow_paths=[tasks.jsonl]")
    assert not can_read(toy, "cat tasks.jsonl", "add_0", "evolver.allow_paths=[.]")


def test_without_bubblewrap_a_command_is_refused_until_the_user_allows_everything(toy, monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "bwrap" else which(name))
    with pytest.raises(BadInput, match=r"apt install bubblewrap.*allow_paths=\[/\]"):
        evolver(toy, "cat").check()
    assert printed(toy, "cat", "evolver.allow_paths=[/]") == "Hello"
