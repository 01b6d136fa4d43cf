"""A campaign's winner goes to the live branch whole, or the user's repository stays as it was."""

import json
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import evo2
from evo2.service.repository import UserRepository
from support.campaign import AGENT, KEEP
from support.fake_openai import FakeOpenAI
from support.service_repo import MENDED, ServiceRepo, commit, git, review


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    service_repo = ServiceRepo(tmp_path_factory.mktemp("searched"), server := FakeOpenAI())
    service_repo.answer(reflector=KEEP)
    service_repo.search()
    server.close()
    return service_repo.out


@pytest.fixture
def service_repo(tmp_path, server, searched):
    service_repo = ServiceRepo(tmp_path, server)
    shutil.copytree(searched, service_repo.out)
    service_repo.service().status()
    return service_repo


def test_the_winner_is_merged_onto_the_live_version_with_its_evidence(service_repo):
    service_repo.owner_commits(f"# The owner's remark.\n{AGENT}")
    (service_repo.folder / "notes.txt").write_text("Staged, and no part of the harness.\n")
    git(service_repo.folder, "add", "notes.txt")
    before = service_repo.state()
    alone = "--set=lineage.reviewers=[]"
    process = service_repo.command("promote", service_repo.config, service_repo.out, alone)
    assert "evo2 approve" in process.communicate()[0]
    assert (process.returncode, service_repo.state()) == (0, before)
    process = service_repo.command("approve", service_repo.config, 1, alone, "--json")
    assert json.loads(process.communicate()[0])["attempt"]["commit"] == service_repo.tip()
    assert git(service_repo.folder, "show", "evo2/live:agent/agent.py") == f"# The owner's remark.\n{MENDED}".strip()
    message = " ".join(git(service_repo.folder, "log", "-1", "--format=%B", "evo2/live").split())
    assert "gain NOT shown. On 2 test tasks it is +100.0 points" in message
    assert (service_repo.state()[:2], service_repo.server.requests) == (before[:2], [])
    with pytest.raises(evo2.BadInput, match="has this change already"):
        service_repo.service().promote(service_repo.out)


@pytest.mark.parametrize(
    ("spoil", "sets", "mend"),
    [
        (lambda service_repo: service_repo.harness("# Half done.\n"), [], "commit or stash them"),
        (lambda service_repo: git(service_repo.folder, "switch", "-q", "evo2/live"), [], "switch to another branch"),
        (
            lambda service_repo: git(service_repo.folder, "worktree", "add", "../other", "evo2/live"),
            [],
            "checked out in .*other",
        ),
        (
            lambda service_repo: service_repo.owner_commits(AGENT.replace("= reply", "= reply[1:]")),
            [],
            r"agent\.py in ways that",
        ),
        (
            lambda service_repo: git(service_repo.folder, "branch", "-D", "evo2/live"),
            [],
            "git branch evo2/live [0-9a-f]{12}",
        ),
        (lambda service_repo: None, ["seed=4"], "that the lineage holds out"),
    ],
)
def test_what_stands_in_the_way_is_named_and_nothing_changes(service_repo, spoil, sets, mend):
    spoil(service_repo)
    before = service_repo.state()
    with pytest.raises(evo2.BadInput, match=mend):
        service_repo.service(*sets).promote(service_repo.out)
    assert (service_repo.state(), service_repo.server.requests) == (before, [])


def test_a_branch_that_moves_during_the_review_is_left_where_the_owner_put_it(service_repo):
    def reviewer(request):
        if request.body["model"] == "first":
            git(service_repo.folder, "branch", "-f", "evo2/live", "main")
        return review(request)

    (service_repo.folder / "agent/more.py").write_text("")
    commit(service_repo.folder)
    service_repo.answer(reviewer=reviewer)
    assert service_repo.service().promote(service_repo.out).attempt.state == "void"
    assert service_repo.tip() == git(service_repo.folder, "rev-parse", "main")
    service_repo.answer()
    assert service_repo.service().promote(service_repo.out).attempt.state == "landed"


def test_work_and_a_rollback_go_on_during_a_review_and_the_rollback_voids_it(service_repo):
    def reviewer(request):
        if request.body["model"] == "first":
            with ThreadPoolExecutor() as pool:
                done.extend(pool.map(service_repo.work, [7, 7]))
            service_repo.service().rollback()
        return review(request)

    done = []
    service_repo.owner_commits(f"# The owner's remark.\n{AGENT}")
    service_repo.answer(reviewer=reviewer)
    assert service_repo.service().promote(service_repo.out).attempt.state == "void"
    assert sorted(result.work.number for result in done) == [1, 2]
    assert git(service_repo.folder, "diff", "main", "evo2/live") == ""


@pytest.mark.slow
def test_sigkill_at_any_point_of_a_cycle_leaves_the_repository_whole_and_repeats_no_stored_call(service_repo):
    service_repo.answer()
    service_repo.complain()
    rng, script, arrived, before = (
        random.Random(0),
        service_repo.server.script,
        threading.Semaphore(0),
        service_repo.state(),
    )
    service_repo.server.script = lambda request: arrived.release() or script(request)
    for kills in range(30):
        process = service_repo.command("evolve", service_repo.config, "--set=lineage.score_every=1")
        while not arrived.acquire(timeout=0.05) and process.poll() is None:
            pass
        time.sleep(rng.choice([0, 0.02, 0.05, 0.1, 0.2, 0.4]))
        process.kill()
        said = process.communicate()
        assert service_repo.state()[:2] == before[:2]
        assert git(service_repo.folder, "show", "evo2/live:agent/agent.py") in (AGENT.strip(), MENDED.strip())
        if process.returncode >= 0:
            assert (process.returncode, kills >= 4) == (0, True), said
            break
    status = service_repo.service().status()
    assert [each.state for each in (*status.attempts, *status.faults)] == ["landed", "absorbed"]
    assert [score.score for score in status.scores] == [0, 1]
    assert status.usage.tokens == 15 * (4 + 2 + 3)


@pytest.mark.parametrize("after_the_move", [False, True])
def test_a_crash_at_the_commit_leaves_all_of_it_or_none(service_repo, monkeypatch, after_the_move):
    move, before = UserRepository.move, service_repo.state()

    def crash(*arguments):
        if after_the_move:
            move(*arguments)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(UserRepository, "move", crash)
        service_repo.service().promote(service_repo.out)
    assert (service_repo.state() == before) != after_the_move
    asked = len(service_repo.server.requests)
    if not after_the_move:
        service_repo.service().promote(service_repo.out)
    status = service_repo.service().status()
    assert [(each.state, each.commit) for each in status.attempts] == [("landed", service_repo.tip())]
    assert [version.cause for version in status.versions] == ["first", "gate"]
    assert len(service_repo.server.requests) == asked
    assert git(service_repo.folder, "fsck", "--no-dangling") == ""
