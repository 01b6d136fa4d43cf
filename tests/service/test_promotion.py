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
from evo2.store.run import RunStore
from support.campaign import AGENT, KEEP
from support.fake_openai import FakeOpenAI
from support.service_repo import FIXED, ServiceRepo, commit, git, review


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    repo = ServiceRepo(tmp_path_factory.mktemp("searched"), server := FakeOpenAI())
    repo.answer(reflector=KEEP)
    repo.search()
    server.close()
    return repo.out


@pytest.fixture
def repo(tmp_path, server, searched):
    repo = ServiceRepo(tmp_path, server)
    shutil.copytree(searched, repo.out)
    repo.service().status()
    return repo


def test_the_winner_is_merged_onto_the_live_version_with_its_evidence(repo):
    repo.owner_commits(f"# The owner's remark.\n{AGENT}")
    (repo.folder / "notes.txt").write_text("Staged, and no part of the harness.\n")
    git(repo.folder, "add", "notes.txt")
    before = repo.state()
    alone = "--set=lineage.reviewers=[]"
    process = repo.command("promote", repo.config, repo.out, alone)
    assert "evo2 approve" in process.communicate()[0]
    assert (process.returncode, repo.state()) == (0, before)
    process = repo.command("approve", repo.config, 1, alone, "--json")
    assert json.loads(process.communicate()[0])["attempt"]["commit"] == repo.tip()
    assert git(repo.folder, "show", "evo2/live:agent/agent.py") == f"# The owner's remark.\n{FIXED}".strip()
    message = " ".join(git(repo.folder, "log", "-1", "--format=%B", "evo2/live").split())
    assert "gain NOT shown. On 2 test tasks, its gain over that campaign's seed is +100.0 points" in message
    assert (repo.state()[:2], repo.server.requests) == (before[:2], [])
    with pytest.raises(evo2.BadInput, match="has this change already"):
        repo.service().promote(repo.out)


@pytest.mark.parametrize(
    ("spoil", "sets", "advice"),
    [
        (lambda repo: repo.harness("# Half done.\n"), [], "commit or stash them"),
        (lambda repo: git(repo.folder, "switch", "-q", "evo2/live"), [], "switch to another branch"),
        (lambda repo: git(repo.folder, "worktree", "add", "../other", "evo2/live"), [], "checked out in .*other"),
        (lambda repo: repo.owner_commits(AGENT.replace("= reply", "= reply[1:]")), [], r"agent\.py in ways that"),
        (lambda repo: git(repo.folder, "branch", "-D", "evo2/live"), [], "git branch evo2/live [0-9a-f]{12}"),
        (lambda repo: None, ["seed=4"], "that the lineage holds out"),
    ],
)
def test_what_stands_in_the_way_is_named_and_nothing_changes(repo, spoil, sets, advice):
    spoil(repo)
    before = repo.state()
    with pytest.raises(evo2.BadInput, match=advice):
        repo.service(*sets).promote(repo.out)
    assert (repo.state(), repo.server.requests) == (before, [])


def test_a_branch_that_moves_during_the_review_is_left_where_the_owner_put_it(repo):
    def reviewer(request):
        if request.body["model"] == "first":
            git(repo.folder, "branch", "-f", "evo2/live", "main")
        return review(request)

    (repo.folder / "agent/more.py").write_text("")
    commit(repo.folder)
    repo.answer(reviewer=reviewer)
    assert repo.service().promote(repo.out).attempt.state == "void"
    assert repo.tip() == git(repo.folder, "rev-parse", "main")
    repo.answer()
    assert repo.service().promote(repo.out).attempt.state == "landed"


def test_work_and_a_rollback_go_on_during_a_review_and_the_rollback_voids_it(repo):
    def reviewer(request):
        if request.body["model"] == "first":
            with ThreadPoolExecutor() as pool:
                done.extend(pool.map(repo.work, [7, 7]))
            repo.service().rollback()
        return review(request)

    done = []
    repo.owner_commits(f"# The owner's remark.\n{AGENT}")
    repo.answer(reviewer=reviewer)
    assert repo.service().promote(repo.out).attempt.state == "void"
    assert sorted(result.work.number for result in done) == [1, 2]
    assert git(repo.folder, "diff", "main", "evo2/live") == ""


def test_sigkill_at_any_point_of_a_cycle_leaves_the_repository_whole_and_repeats_no_stored_call(repo):
    repo.answer()
    repo.complain()
    rng, script, arrived, before = (random.Random(0), repo.server.script, threading.Semaphore(0), repo.state())
    repo.server.script = lambda request: arrived.release() or script(request)
    for kills in range(30):
        process = repo.command("evolve", repo.config, "--set=lineage.score_every=1")
        while not arrived.acquire(timeout=0.05) and process.poll() is None:
            pass
        time.sleep(rng.choice([0, 0.02, 0.05, 0.1, 0.2, 0.4]))
        process.kill()
        said = process.communicate()
        assert repo.state()[:2] == before[:2]
        assert git(repo.folder, "show", "evo2/live:agent/agent.py") in (AGENT.strip(), FIXED.strip())
        if process.returncode >= 0:
            assert (process.returncode, kills >= 4) == (0, True), said
            break
    status = repo.service().status()
    assert [each.state for each in (*status.attempts, *status.faults)] == ["landed", "absorbed"]
    assert [score.score for score in status.scores] == [0, 1]
    assert status.usage.tokens == 15 * (4 + 2 + 3)


@pytest.mark.parametrize("after_the_move", [False, True])
def test_a_crash_at_the_commit_leaves_all_of_it_or_none(repo, monkeypatch, after_the_move):
    move, before = UserRepository.move, repo.state()

    def crash(*arguments):
        if after_the_move:
            move(*arguments)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(UserRepository, "move", crash)
        repo.service().promote(repo.out)
    assert (repo.state() == before) != after_the_move
    asked = len(repo.server.requests)
    if not after_the_move:
        repo.service().promote(repo.out)
    status = repo.service().status()
    assert [(each.state, each.commit) for each in status.attempts] == [("landed", repo.tip())]
    assert [version.cause for version in status.versions] == ["first", "gate"]
    assert len(repo.server.requests) == asked
    assert git(repo.folder, "fsck", "--no-dangling") == ""


def test_a_cheaper_winner_gets_its_margin_only_if_the_lineage_allows_it(repo):
    cost = evo2.Saving(unit="tokens", before=100, after=10, saving=0.9, low=0.8, high=0.95, p=0.001)
    with RunStore(repo.out, writable=True) as run:
        run.state.verdict = run.state.verdict.model_copy(update={"shown": True, "margin": 0.3, "cost": cost})
    alone = "lineage.reviewers=[]"
    assert repo.service(alone).promote(repo.out).attempt.margin == 0
    repo.service(alone).reject(1, "Not yet.")
    result = repo.service(alone, "search.objective=cost", "search.margin=0.1").promote(repo.out)
    assert result.attempt.margin == 0.1
    assert "cheaper by 90%, and no worse than the margin of 30 points" in " ".join(result.message.split())
