"""An agent in service: real work, tracked faults, cycles, rollbacks and the curve."""

import json
import shutil
import subprocess

import pytest

import evo2
from evo2.core.paths import data_dir
from support.campaign import AGENT, EXTRACT, append, chatty, costing
from support.service_repo import DECLINE, FIXED, PLAN, ServiceRepo, commit, git


@pytest.fixture
def repo(tmp_path, server):
    return ServiceRepo(tmp_path, server)


def test_from_failing_work_to_a_reviewed_commit_to_better_work_and_back(repo):
    (repo.folder / "rules.md").write_bytes(b"\xef\xbb\xbfNever guess.\r\n")
    service = repo.service("lineage.score_every=1", "lineage.constitution=rules.md")
    before = repo.state()
    assert repo.work(7).work.passed is False
    assert service.evolve().cycles == []
    repo.work(8)
    (fault,) = service.status().faults
    assert (fault.name, fault.count, fault.works) == ("the check fails with SyntaxError", 2, [1, 2])

    result = service.evolve()
    (attempt,) = result.attempts
    assert (attempt.state, result.live, result.stopped) == ("landed", 2, "idle")
    assert {name: (each.before, each.after) for name, each in attempt.regression.items()} == dict.fromkeys(
        ("work", "search", "select"), (0, 1)
    )
    assert [each.verdict for each in attempt.reviews] == ["pass"] * 3
    for role in ("reflector", "proposer", "reviewer"):
        assert "Never guess.\n" in repo.server.asked(role)[0].prompt
    assert "Write add_8(x)" in repo.server.asked("proposer")[0].prompt
    assert len(repo.server.asked()) == 2 + 4  # each task was paid for once
    message = git(repo.folder, "log", "-1", "--format=%B", "evo2/live")
    assert message.startswith("Harness: Save only the fenced code\n")
    assert "On 2 tasks from failed work: 0.0% to 100.0%" in message
    assert git(repo.folder, "diff", "--name-only", "main", "evo2/live") == "agent/agent.py"
    status = service.status()
    assert [(each.state, each.cause, each.fix) for each in status.faults] == [
        ("absorbed", "Prose is saved with the code.", "Save only the code.")
    ]
    assert [(each.version, each.score, each.tokens_per_task) for each in status.scores] == [(1, 0, 15), (2, 1, 15)]
    assert status.usage.tokens == 15 * len(repo.server.requests)
    assert evo2.read_run(next((repo.home / "bench").iterdir())).nodes[1].ran == "yes"

    later = repo.work(9)
    assert (later.work.version, later.work.passed) == (2, True)
    subprocess.run(["git", "apply"], input=later.patch, text=True, cwd=repo.project, check=True)
    assert "return x + 9" in (repo.project / "solution.py").read_text()

    asked = len(repo.server.requests)
    assert service.rollback(why="Too eager.").why == "to version 1: Too eager."
    assert len(repo.server.requests) == asked
    assert git(repo.folder, "diff", "main", "evo2/live") == ""
    assert (repo.work(10).work.passed, service.status().faults[0].state) == (False, "open")
    assert service.score().gain.mean == 0
    with pytest.raises(evo2.BadInput, match="no earlier one"):
        service.rollback()
    service.snapshot(repo.out, version=2)
    assert (repo.out / "agent.py").read_text() == FIXED
    assert repo.state()[:2] == before[:2]


def test_work_sees_the_working_tree_but_no_key_and_leaves_it_alone(repo, on_backend):
    script = "ls -A; git status --short; printf 'two\\r\\n' >> dos.txt; rm README.md; mkdir build; echo x > build/out"
    repo.harness(command=script)
    commit(repo.folder)
    files = {".gitignore": "build\nsecret\n", "secret": "x", ".env": "KEY=1", "dos.txt": "one\r\n", "sub/a": ""}
    for name, text in files.items():
        (repo.project / name).parent.mkdir(exist_ok=True)
        (repo.project / name).write_bytes(text.encode())
    repo.service()
    words = ["run", repo.config, "Tidy up", "--repo", repo.project / "sub", *(f"--set={s}" for s in on_backend)]
    with repo.command(*words) as process:
        patch, said = process.stdout.buffer.read(), process.stderr.read()
    assert process.returncode == 0, said
    assert "finished; not checked" in said
    (trial,) = evo2.read_run(repo.home / "work/1").trials
    assert repo.trace(trial, repo.home / "work/1").output.split() == [
        ".git",
        ".gitignore",
        "README.md",
        "dos.txt",
        "sub",
    ]
    assert (repo.project / "README.md").exists()
    subprocess.run(["git", "apply"], input=patch, cwd=repo.project, check=True, capture_output=True)
    assert (repo.project / "dos.txt").read_bytes() == b"one\r\ntwo\r\n"
    assert not (repo.project / "README.md").exists()
    assert not (repo.project / "build").exists()


def test_a_check_that_cannot_run_is_no_fault_and_one_that_a_note_gives_is_a_regression_task(repo):
    service = repo.service()
    result = service.run("Write add_5(x)", repo.project, check="no-such-runner")
    assert (result.work.passed, service.status().faults) == (None, [])
    assert "sandbox lacks" in result.warnings[0]
    service.feedback("It does not even import.", work=1, check="python3 -c 'import solution'")
    service.feedback("A check that tells nothing.", work=1, fault=1, check="true")
    repo.answer(proposer=[append("# No cure."), EXTRACT])
    first, second = service.evolve().attempts
    assert "mends none of the 1 tasks" in first.objections[0]
    assert (second.state, second.regression["work"].tasks) == ("landed", 1)
    assert service.run("Write add_5(x)", repo.project, check="./unwritten").work.passed is False


def test_notes_in_other_words_are_one_fault_and_the_evolver_may_decline(repo):
    service = repo.service()
    for note in ("Answer in French.", "It is slow.", "Parlez français !"):
        service.feedback(note)
    repo.answer(reflector=[json.dumps({"same": {"3": 1, "2": 77}}), DECLINE])
    result = service.evolve()
    assert [(cycle.fault, cycle.outcome) for cycle in result.cycles] == [(1, "declined")]
    assert "Parlez français !" in repo.server.asked("reflector")[1].prompt
    assert [(each.number, each.count, each.state, each.fix) for each in service.status().faults] == [
        (2, 1, "open", ""),
        (1, 2, "declined", "The harness is not the cause."),
    ]
    asked = len(repo.server.requests)
    assert service.evolve().cycles == []
    assert len(repo.server.requests) == asked
    assert service.feedback("parlez FRANÇAIS").count == 3


def test_a_seed_for_functions_works_in_the_file_that_is_named(repo):
    shutil.copytree(data_dir("harness_library") / "harnesses/extract", repo.folder / "agent", dirs_exist_ok=True)
    commit(repo.folder)
    assert "+++ b/sums.py" in repo.service().run("Write add_5(x)", repo.project, files=["./sums.py"]).patch


def objective(title):
    return json.dumps({"action": "revise", "objective": title, "directive": f"Do this: {title}"})


def test_free_evolution_goes_on_until_it_keeps_failing_and_repeats_no_objective(repo):
    plans = ["Extract the code", "extract the CODE!", "Guard imports", "Shorten prompts"]
    repo.answer(reflector=list(map(objective, plans)), proposer=[EXTRACT, "I cannot."])
    with pytest.raises(evo2.BadInput, match="needs an end"):
        repo.service().evolve(free=True)
    result = repo.service("lineage.failures=2", "lineage.tries=1", "budget.tokens=9999").evolve(free=True)
    assert [(cycle.objective, cycle.outcome) for cycle in result.cycles] == [
        ("Extract the code", "absorbed"),
        ("Guard imports", "abandoned"),
        ("Shorten prompts", "abandoned"),
    ]
    assert "was absorbed in cycle 1" in repo.server.asked("reflector")[2].last
    assert (result.stopped, [attempt.stage for attempt in result.attempts]) == ("failures", ["commit", "edit", "edit"])
    service = repo.service("lineage.failures=2")
    assert service.evolve(free=True, cycles=1).stopped == "failures"
    service.resume()
    assert service.evolve(free=True, cycles=1).stopped == "cycles"


def test_one_cap_covers_work_and_evolution_and_a_reserve_is_left_for_work(repo):
    sets = ["budget.tokens=1000", "lineage.reserve=0.5"]
    repo.answer(*(costing(200, script) for script in (chatty, lambda _: PLAN, lambda _: EXTRACT)))
    repo.work(7, *sets)
    result = repo.service(*sets).evolve(free=True)
    assert (result.stopped, result.attempts[0].state, len(repo.server.requests)) == ("budget", "open", 3)
    repo.work(8, *sets)
    repo.work(9, *sets)
    with pytest.raises(evo2.BadInput, match=r"has reached its budget\.tokens"):
        repo.work(10, *sets)
    assert repo.work(10, "budget.tokens=1200").work.number == 4
    assert repo.service().status().usage.tokens == 1200


def test_a_score_that_is_due_leaves_the_reserve_and_does_not_hide_a_landing(repo):
    repo.complain()
    service = repo.service("lineage.score_every=1", "budget.tokens=1000", "lineage.reserve=0.895")
    result = service.evolve()
    assert (result.live, service.status().scores) == (2, [])
    assert "not scored: too little is left" in result.warnings[0]
    assert service.score().score == 1


def test_work_that_was_cut_short_starts_afresh_under_other_limits(repo):
    repo.harness(f"{FIXED}chat([{{'role': 'user', 'content': 'And add_1?'}}])\n")
    commit(repo.folder)
    with pytest.raises(evo2.BadInput, match="has reached"):
        repo.work(7, "budget.tokens=15")
    assert repo.work(7, "sandbox.timeout_s=61").work.number == 2


def test_the_owner_is_told_of_what_has_no_effect_and_a_revert_is_never_undone(repo):
    repo.service().status()
    for source in (FIXED, AGENT):
        repo.owner_commits(source)
        repo.service().status()
    with pytest.raises(evo2.BadInput, match="no earlier one"):
        repo.service().rollback()
    repo.harness(frozen=["agent.py"])
    commit(repo.folder)
    glob, branch = repo.service("lineage.protected=[agent/agent.py, agent.py]").status().warnings
    assert "'agent/agent.py' matches no file" in glob
    assert "merge it into evo2/live" in branch


@pytest.mark.parametrize(
    ("name", "text", "times"),
    [
        ("agent.py", "import absent", 1),
        ("agent.py", "import time; time.sleep(99)", 1),
        ("harness.toml", "=", 1),
        ("big", "x", 21 << 20),
    ],
)
def test_a_version_that_fails_to_start_is_rolled_back_and_the_work_is_done(tmp_path, server, name, text, times):
    repo = ServiceRepo(tmp_path, server, FIXED)
    repo.service().status()
    git(repo.folder, "switch", "-q", "evo2/live")
    (repo.folder / "agent" / name).write_text(text * times)
    commit(repo.folder)
    result = repo.work(7, *["sandbox.timeout_s=5"] * ("sleep" in text))
    assert "now detached" in result.warnings[1]
    assert (result.work.version, result.work.passed) == (3, True)
    assert "version 2 was rolled back to version 1" in result.warnings[0]
    assert git(repo.folder, "diff", "main", "evo2/live") == ""


def test_a_version_that_keeps_crashing_is_rolled_back_but_never_the_one_restored(repo):
    repo.service().status()
    for line in ("raise KeyError", "raise ValueError"):
        repo.owner_commits(f"{FIXED}{line}\n")
        repo.service().status()
    assert [repo.work(number, "lineage.crashes=2").work.version for number in range(5)] == [3, 3, 4, 4, 4]
    status = repo.service().status()
    assert status.versions[-1].why == "to version 2: it crashed on 2 tasks in a row"
    assert status.faults[0].name == "the harness crashed: exit status 1 with KeyError"


def test_a_rollback_does_not_wait_for_a_dirty_checkout_of_the_live_branch(repo):
    service = repo.service()
    service.status()
    repo.owner_commits(FIXED)
    git(repo.folder, "switch", "-q", "evo2/live")
    (repo.folder / "agent/agent.py").write_text("# Half done.\n")
    assert service.rollback().number == 3
    assert git(repo.folder, "diff", "main", "evo2/live") == ""
    assert (repo.folder / "agent/agent.py").read_text() == "# Half done.\n"
    assert git(repo.folder, "status", "--short") == "M agent/agent.py"
    assert service.rollback(to=2).harness == service.status().versions[1].harness


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda repo: evo2.Service(repo.campaign()), "evo2 lineage init"),
        (lambda repo: repo.service("harness=library:raw"), "git repository of yours"),
        (lambda repo: repo.service(f"harness={repo.project.parent}"), "not in a git repository"),
        (lambda repo: repo.service("lineage.branch=a..b"), "no name for a git branch"),
        (lambda repo: repo.service("lineage.home=agent"), "holds other files"),
        (lambda repo: repo.harness("pass") or repo.service(), "commit or stash"),
        (lambda repo: repo.service().run(" \n", repo.project), "task is empty"),
        (lambda repo: repo.service().run("Do it", repo.project / "absent"), "does not exist"),
        (lambda repo: repo.service().run("Do it", repo.project, files=["../x"]), "from the repository's top"),
        (lambda repo: repo.service().feedback("x" * 20_001), "limit of 20,000"),
        (lambda repo: repo.service().feedback("Bad", work=3), "no work 3"),
        (lambda repo: repo.service().feedback("Bad", check="true"), "add --work"),
        (lambda repo: repo.service().evolve(fault=1), "no fault 1"),
        (lambda repo: repo.service().rollback(to=0), "no version 0"),
    ],
)
def test_bad_input_names_its_cause(repo, act, cause):
    with pytest.raises(evo2.BadInput, match=cause):
        act(repo)
