"""An agent in service: real work, the register, cycles, rollbacks and the curve."""

import json
import shutil
import subprocess

import pytest

import evo2
from evo2.core.paths import data_dir
from support.campaign import AGENT, EXTRACT, append, chatty, costing
from support.service_repo import DECLINE, MENDED, PLAN, ServiceRepo, commit, git


@pytest.fixture
def service_repo(tmp_path, server):
    return ServiceRepo(tmp_path, server)


def test_from_failing_work_to_a_reviewed_commit_to_better_work_and_back(service_repo):
    (service_repo.folder / "rules.md").write_bytes(b"\xef\xbb\xbfNever guess.\r\n")
    service = service_repo.service("lineage.score_every=1", "lineage.constitution=rules.md")
    before = service_repo.state()
    assert service_repo.work(7).work.passed is False
    assert service.evolve().cycles == []
    service_repo.work(8)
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
        assert "Never guess.\n" in service_repo.server.asked(role)[0].prompt
    assert "Write add_8(x)" in service_repo.server.asked("proposer")[0].prompt
    assert len(service_repo.server.asked()) == 2 + 4  # each task was paid for once
    message = git(service_repo.folder, "log", "-1", "--format=%B", "evo2/live")
    assert message.startswith("Harness: Save only the fenced code\n")
    assert "On 2 tasks from failed work: 0.0% to 100.0%" in message
    assert git(service_repo.folder, "diff", "--name-only", "main", "evo2/live") == "agent/agent.py"
    status = service.status()
    assert [(each.state, each.cause, each.fix) for each in status.faults] == [
        ("absorbed", "Prose is saved with the code.", "Save only the code.")
    ]
    assert [(each.version, each.score, each.tokens_per_task) for each in status.scores] == [(1, 0, 15), (2, 1, 15)]
    assert status.usage.tokens == 15 * len(service_repo.server.requests)
    assert evo2.read_run(next((service_repo.home / "bench").iterdir())).nodes[1].ran == "yes"

    later = service_repo.work(9)
    assert (later.work.version, later.work.passed) == (2, True)
    subprocess.run(["git", "apply"], input=later.patch, text=True, cwd=service_repo.project, check=True)
    assert "return x + 9" in (service_repo.project / "solution.py").read_text()

    asked = len(service_repo.server.requests)
    assert service.rollback(why="Too eager.").why == "to version 1: Too eager."
    assert len(service_repo.server.requests) == asked
    assert git(service_repo.folder, "diff", "main", "evo2/live") == ""
    assert (service_repo.work(10).work.passed, service.status().faults[0].state) == (False, "open")
    assert service.score().gain.mean == 0
    with pytest.raises(evo2.BadInput, match="no earlier one"):
        service.rollback()
    service.snapshot(service_repo.out, version=2)
    assert (service_repo.out / "agent.py").read_text() == MENDED
    assert service_repo.state()[:2] == before[:2]


def test_work_sees_the_working_tree_but_no_key_and_leaves_it_alone(service_repo, on_backend):
    script = "ls -A; git status --short; printf 'two\\r\\n' >> dos.txt; rm README.md; mkdir build; echo x > build/out"
    service_repo.harness(command=script)
    commit(service_repo.folder)
    files = {".gitignore": "build\nsecret\n", "secret": "x", ".env": "KEY=1", "dos.txt": "one\r\n", "sub/a": ""}
    for name, text in files.items():
        (service_repo.project / name).parent.mkdir(exist_ok=True)
        (service_repo.project / name).write_bytes(text.encode())
    service_repo.service()
    words = [
        "run",
        service_repo.config,
        "Tidy up",
        "--repo",
        service_repo.project / "sub",
        *(f"--set={s}" for s in on_backend),
    ]
    with service_repo.command(*words) as process:
        patch, said = process.stdout.buffer.read(), process.stderr.read()
    assert process.returncode == 0, said
    assert "finished; not checked" in said
    (trial,) = evo2.read_run(service_repo.home / "work/1").trials
    assert service_repo.trace(trial, service_repo.home / "work/1").output.split() == [
        ".git",
        ".gitignore",
        "README.md",
        "dos.txt",
        "sub",
    ]
    assert (service_repo.project / "README.md").exists()
    subprocess.run(["git", "apply"], input=patch, cwd=service_repo.project, check=True, capture_output=True)
    assert (service_repo.project / "dos.txt").read_bytes() == b"one\r\ntwo\r\n"
    assert not (service_repo.project / "README.md").exists()
    assert not (service_repo.project / "build").exists()


def test_a_check_that_cannot_run_is_no_fault_and_one_that_a_note_gives_is_a_regression_task(service_repo):
    service = service_repo.service()
    result = service.run("Write add_5(x)", service_repo.project, check="no-such-runner")
    assert (result.work.passed, service.status().faults) == (None, [])
    assert "sandbox lacks" in result.warnings[0]
    service.feedback("It does not even import.", work=1, check="python3 -c 'import solution'")
    service.feedback("A check that tells nothing.", work=1, fault=1, check="true")
    service_repo.answer(proposer=[append("# No cure."), EXTRACT])
    first, second = service.evolve().attempts
    assert "mends none of the 1 tasks" in first.objections[0]
    assert (second.state, second.regression["work"].tasks) == ("landed", 1)
    assert service.run("Write add_5(x)", service_repo.project, check="./unwritten").work.passed is False


def test_notes_in_other_words_are_one_fault_and_the_evolver_may_decline(service_repo):
    service = service_repo.service()
    for note in ("Answer in French.", "It is slow.", "Parlez français !"):
        service.feedback(note)
    service_repo.answer(reflector=[json.dumps({"same": {"3": 1, "2": 77}}), DECLINE])
    result = service.evolve()
    assert [(cycle.fault, cycle.outcome) for cycle in result.cycles] == [(1, "declined")]
    assert "Parlez français !" in service_repo.server.asked("reflector")[1].prompt
    assert [(each.number, each.count, each.state, each.fix) for each in service.status().faults] == [
        (2, 1, "open", ""),
        (1, 2, "declined", "The harness is not the cause."),
    ]
    asked = len(service_repo.server.requests)
    assert service.evolve().cycles == []
    assert len(service_repo.server.requests) == asked
    assert service.feedback("parlez FRANÇAIS").count == 3


def test_a_seed_for_functions_works_in_the_file_that_is_named(service_repo):
    shutil.copytree(
        data_dir("harness_library") / "harnesses/extract", service_repo.folder / "agent", dirs_exist_ok=True
    )
    commit(service_repo.folder)
    assert (
        "+++ b/sums.py" in service_repo.service().run("Write add_5(x)", service_repo.project, files=["./sums.py"]).patch
    )


def objective(title):
    return json.dumps({"action": "revise", "objective": title, "directive": f"Do this: {title}"})


def test_free_evolution_goes_on_until_it_keeps_failing_and_repeats_no_objective(service_repo):
    plans = ["Extract the code", "extract the CODE!", "Guard imports", "Shorten prompts"]
    service_repo.answer(reflector=list(map(objective, plans)), proposer=[EXTRACT, "I cannot."])
    with pytest.raises(evo2.BadInput, match="needs an end"):
        service_repo.service().evolve(free=True)
    result = service_repo.service("lineage.failures=2", "lineage.tries=1", "budget.tokens=9999").evolve(free=True)
    assert [(cycle.objective, cycle.outcome) for cycle in result.cycles] == [
        ("Extract the code", "absorbed"),
        ("Guard imports", "abandoned"),
        ("Shorten prompts", "abandoned"),
    ]
    assert "was absorbed in cycle 1" in service_repo.server.asked("reflector")[2].last
    assert (result.stopped, [attempt.stage for attempt in result.attempts]) == ("failures", ["commit", "edit", "edit"])
    service = service_repo.service("lineage.failures=2")
    assert service.evolve(free=True, cycles=1).stopped == "failures"
    service.resume()
    assert service.evolve(free=True, cycles=1).stopped == "cycles"


def test_one_cap_covers_work_and_evolution_and_a_reserve_is_left_for_work(service_repo):
    sets = ["budget.tokens=1000", "lineage.reserve=0.5"]
    service_repo.answer(*(costing(200, script) for script in (chatty, lambda _: PLAN, lambda _: EXTRACT)))
    service_repo.work(7, *sets)
    result = service_repo.service(*sets).evolve(free=True)
    assert (result.stopped, result.attempts[0].state, len(service_repo.server.requests)) == ("budget", "open", 3)
    service_repo.work(8, *sets)
    service_repo.work(9, *sets)
    with pytest.raises(evo2.BadInput, match=r"has reached its budget\.tokens"):
        service_repo.work(10, *sets)
    assert service_repo.work(10, "budget.tokens=1200").work.number == 4
    assert service_repo.service().status().usage.tokens == 1200


def test_a_score_that_is_due_leaves_the_reserve_and_does_not_hide_a_landing(service_repo):
    service_repo.complain()
    service = service_repo.service("lineage.score_every=1", "budget.tokens=1000", "lineage.reserve=0.895")
    result = service.evolve()
    assert (result.live, service.status().scores) == (2, [])
    assert "not scored: too little is left" in result.warnings[0]
    assert service.score().score == 1


def test_work_that_was_cut_short_starts_afresh_under_other_limits(service_repo):
    service_repo.harness(f"{MENDED}chat([{{'role': 'user', 'content': 'And add_1?'}}])\n")
    commit(service_repo.folder)
    with pytest.raises(evo2.BadInput, match="has reached"):
        service_repo.work(7, "budget.tokens=15")
    assert service_repo.work(7, "sandbox.timeout_s=61").work.number == 2


def test_the_owner_is_told_of_what_has_no_effect_and_a_revert_is_never_undone(service_repo):
    service_repo.service().status()
    for source in (MENDED, AGENT):
        service_repo.owner_commits(source)
        service_repo.service().status()
    with pytest.raises(evo2.BadInput, match="no earlier one"):
        service_repo.service().rollback()
    service_repo.harness(frozen=["agent.py"])
    commit(service_repo.folder)
    glob, branch = service_repo.service("lineage.protected=[agent/agent.py, agent.py]").status().warnings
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
    service_repo = ServiceRepo(tmp_path, server, MENDED)
    service_repo.service().status()
    git(service_repo.folder, "switch", "-q", "evo2/live")
    (service_repo.folder / "agent" / name).write_text(text * times)
    commit(service_repo.folder)
    result = service_repo.work(7, *["sandbox.timeout_s=5"] * ("sleep" in text))
    assert "now detached" in result.warnings[1]
    assert (result.work.version, result.work.passed) == (3, True)
    assert "version 2 was rolled back to version 1" in result.warnings[0]
    assert git(service_repo.folder, "diff", "main", "evo2/live") == ""


def test_a_version_that_keeps_crashing_is_rolled_back_but_never_the_one_restored(service_repo):
    service_repo.service().status()
    for line in ("raise KeyError", "raise ValueError"):
        service_repo.owner_commits(f"{MENDED}{line}\n")
        service_repo.service().status()
    assert [service_repo.work(number, "lineage.crashes=2").work.version for number in range(5)] == [3, 3, 4, 4, 4]
    status = service_repo.service().status()
    assert status.versions[-1].why == "to version 2: it crashed on 2 tasks in a row"
    assert status.faults[0].name == "the harness crashed: exit status 1 with KeyError"


def test_a_rollback_does_not_wait_for_a_dirty_checkout_of_the_live_branch(service_repo):
    service = service_repo.service()
    service.status()
    service_repo.owner_commits(MENDED)
    git(service_repo.folder, "switch", "-q", "evo2/live")
    (service_repo.folder / "agent/agent.py").write_text("# Half done.\n")
    assert service.rollback().number == 3
    assert git(service_repo.folder, "diff", "main", "evo2/live") == ""
    assert (service_repo.folder / "agent/agent.py").read_text() == "# Half done.\n"
    assert git(service_repo.folder, "status", "--short") == "M agent/agent.py"
    assert service.rollback(to=2).harness == service.status().versions[1].harness


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda service_repo: evo2.Service(service_repo.campaign()), "evo2 lineage init"),
        (lambda service_repo: service_repo.service("harness=library:raw"), "git repository of yours"),
        (
            lambda service_repo: service_repo.service(f"harness={service_repo.project.parent}"),
            "not in a git repository",
        ),
        (lambda service_repo: service_repo.service("lineage.branch=a..b"), "no name for a git branch"),
        (lambda service_repo: service_repo.service("lineage.home=agent"), "holds other files"),
        (lambda service_repo: service_repo.harness("pass") or service_repo.service(), "commit or stash"),
        (lambda service_repo: service_repo.service().run(" \n", service_repo.project), "task is empty"),
        (lambda service_repo: service_repo.service().run("Do it", service_repo.project / "absent"), "does not exist"),
        (
            lambda service_repo: service_repo.service().run("Do it", service_repo.project, files=["../x"]),
            "from the repository's top",
        ),
        (lambda service_repo: service_repo.service().feedback("x" * 20_001), "limit of 20,000"),
        (lambda service_repo: service_repo.service().feedback("Bad", work=3), "no work 3"),
        (lambda service_repo: service_repo.service().feedback("Bad", check="true"), "add --work"),
        (lambda service_repo: service_repo.service().evolve(fault=1), "no fault 1"),
        (lambda service_repo: service_repo.service().rollback(to=0), "no version 0"),
    ],
)
def test_bad_input_names_its_cause(service_repo, act, cause):
    with pytest.raises(evo2.BadInput, match=cause):
        act(service_repo)
