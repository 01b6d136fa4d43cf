"""A campaign's winner goes to the live branch whole, or the user's repository stays as it was."""

import json
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from estate import MENDED, Estate, commit, git, review
from standin import StandIn
from world import AGENT, KEEP

import evo2
from evo2.promote.repository import Repository


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    estate = Estate(tmp_path_factory.mktemp("searched"), server := StandIn())
    estate.answer(reflector=KEEP)
    estate.search()
    server.close()
    return estate.out


@pytest.fixture
def estate(tmp_path, server, searched):
    estate = Estate(tmp_path, server)
    shutil.copytree(searched, estate.out)
    estate.service().status()
    return estate


def test_the_winner_is_merged_onto_the_live_version_with_its_evidence(estate):
    estate.owner_commits(f"# The owner's remark.\n{AGENT}")
    (estate.folder / "notes.txt").write_text("Staged, and no part of the harness.\n")
    git(estate.folder, "add", "notes.txt")
    before = estate.state()
    alone = "--set=lineage.reviewers=[]"
    process = estate.command("promote", estate.config, estate.out, alone)
    assert "evo2 approve" in process.communicate()[0]
    assert (process.returncode, estate.state()) == (0, before)
    process = estate.command("approve", estate.config, 1, alone, "--json")
    assert json.loads(process.communicate()[0])["attempt"]["commit"] == estate.tip()
    assert git(estate.folder, "show", "evo2/live:agent/agent.py") == f"# The owner's remark.\n{MENDED}".strip()
    message = " ".join(git(estate.folder, "log", "-1", "--format=%B", "evo2/live").split())
    assert "gain NOT shown. On 2 test tasks it is +100.0 points" in message
    assert (estate.state()[:2], estate.server.requests) == (before[:2], [])
    with pytest.raises(evo2.BadInput, match="has this change already"):
        estate.service().promote(estate.out)


@pytest.mark.parametrize(
    ("spoil", "sets", "mend"),
    [
        (lambda estate: estate.harness("# Half done.\n"), [], "commit or stash them"),
        (lambda estate: git(estate.folder, "switch", "-q", "evo2/live"), [], "switch to another branch"),
        (lambda estate: git(estate.folder, "worktree", "add", "../other", "evo2/live"), [], "checked out in .*other"),
        (lambda estate: estate.owner_commits(AGENT.replace("= reply", "= reply[1:]")), [], r"agent\.py in ways that"),
        (lambda estate: git(estate.folder, "branch", "-D", "evo2/live"), [], "git branch evo2/live [0-9a-f]{12}"),
        (lambda estate: None, ["seed=4"], "that the lineage holds out"),
    ],
)
def test_what_stands_in_the_way_is_named_and_nothing_changes(estate, spoil, sets, mend):
    spoil(estate)
    before = estate.state()
    with pytest.raises(evo2.BadInput, match=mend):
        estate.service(*sets).promote(estate.out)
    assert (estate.state(), estate.server.requests) == (before, [])


def test_a_branch_that_moves_during_the_review_is_left_where_the_owner_put_it(estate):
    def reviewer(request):
        if request.body["model"] == "first":
            git(estate.folder, "branch", "-f", "evo2/live", "main")
        return review(request)

    (estate.folder / "agent/more.py").write_text("")
    commit(estate.folder)
    estate.answer(reviewer=reviewer)
    assert estate.service().promote(estate.out).attempt.state == "void"
    assert estate.tip() == git(estate.folder, "rev-parse", "main")
    estate.answer()
    assert estate.service().promote(estate.out).attempt.state == "landed"


def test_work_and_a_rollback_go_on_during_a_review_and_the_rollback_voids_it(estate):
    def reviewer(request):
        if request.body["model"] == "first":
            with ThreadPoolExecutor() as pool:
                done.extend(pool.map(estate.work, [7, 7]))
            estate.service().rollback()
        return review(request)

    done = []
    estate.owner_commits(f"# The owner's remark.\n{AGENT}")
    estate.answer(reviewer=reviewer)
    assert estate.service().promote(estate.out).attempt.state == "void"
    assert sorted(result.work.number for result in done) == [1, 2]
    assert git(estate.folder, "diff", "main", "evo2/live") == ""


@pytest.mark.slow
def test_sigkill_at_any_point_of_a_cycle_leaves_the_repository_whole_and_repeats_no_stored_call(estate):
    estate.answer()
    estate.complain()
    rng, script, arrived, before = random.Random(0), estate.server.script, threading.Semaphore(0), estate.state()
    estate.server.script = lambda request: arrived.release() or script(request)
    for kills in range(30):
        process = estate.command("evolve", estate.config, "--set=lineage.score_every=1")
        while not arrived.acquire(timeout=0.05) and process.poll() is None:
            pass
        time.sleep(rng.choice([0, 0.02, 0.05, 0.1, 0.2, 0.4]))
        process.kill()
        said = process.communicate()
        assert estate.state()[:2] == before[:2]
        assert git(estate.folder, "show", "evo2/live:agent/agent.py") in (AGENT.strip(), MENDED.strip())
        if process.returncode >= 0:
            assert (process.returncode, kills >= 4) == (0, True), said
            break
    status = estate.service().status()
    assert [each.state for each in (*status.attempts, *status.faults)] == ["landed", "absorbed"]
    assert [score.score for score in status.scores] == [0, 1]
    assert status.usage.tokens == 15 * (4 + 2 + 3)


@pytest.mark.parametrize("after_the_move", [False, True])
def test_a_crash_at_the_commit_leaves_all_of_it_or_none(estate, monkeypatch, after_the_move):
    move, before = Repository.move, estate.state()

    def crash(*arguments):
        if after_the_move:
            move(*arguments)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Repository, "move", crash)
        estate.service().promote(estate.out)
    assert (estate.state() == before) != after_the_move
    asked = len(estate.server.requests)
    if not after_the_move:
        estate.service().promote(estate.out)
    status = estate.service().status()
    assert [(each.state, each.commit) for each in status.attempts] == [("landed", estate.tip())]
    assert [version.cause for version in status.versions] == ["first", "gate"]
    assert len(estate.server.requests) == asked
    assert git(estate.folder, "fsck", "--no-dangling") == ""
