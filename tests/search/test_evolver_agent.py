"""`evolver.harness`: a harness in the evolver's seat."""

import pytest

import evo2
from evo2.core.errors import Outage
from evo2.store.run import RunStore
from support.campaign import EXTRACT, KEEP, by_role, chatty
from support.fake_openai import error

BASH = "evolver={harness: 'library:bash'}"
FIX = """sed -i 's/^code = reply/code = reply.split("`" * 3)[1][6:]/' harness/agent.py"""


def commands(*lines):
    """The replies that lead library:bash through these commands."""

    def reply(request):
        turn = sum(message["role"] == "assistant" for message in request.body["messages"])
        return f"```bash\n{lines[turn]}\n```" if turn < len(lines) else "DONE"

    return reply


def scores(result):
    return [(node.id, node.score) for node in result.nodes]


def refusal(toy):
    with RunStore(toy.out) as run:
        return run.iteration(1).refusal


def test_an_agent_reads_the_evidence_tries_a_draft_and_leaves_its_edit(toy):
    toy.tasks(2)
    look = "cat evidence/index.md; ls evidence/tasks; ./try nothing"
    attempt = "task=$(ls evidence/tasks | head -1); ./try ${task%.txt}; ./try ${task%.txt}; ls evidence/tries/*"
    proposer = commands(look, FIX, attempt, "echo 'Save only the fenced code.' > answer.md")
    toy.server.script = by_role(chatty, proposer, commands("rm harness/agent.py", f"echo '{KEEP}' > answer.md"))
    result = toy.search(BASH, "evolver.tries=1", "tasks.split={search: 2, select: 0, test: 0}")
    assert scores(result) == [("seed", 0), ("1a", 1)]
    assert (result.nodes[1].reason, result.nodes[1].origin) == ("Save only the fenced code.", "written")
    seen = [request.last for request in toy.server.asked("proposer")]
    assert ("# Variants" in seen[1], "nothing is no search task" in seen[1]) == (True, True)
    assert (seen[3].count("score 1"), seen[3].count(".patch")) == (2, 1)
    assert (result.usage.evolver_calls, result.usage.executor_calls, refusal(toy)) == (8, 2, None)


def test_an_agent_that_changes_no_file_may_give_its_edit_as_actions(toy):
    toy.tasks(1)
    toy.server.script = by_role(chatty, EXTRACT, KEEP)
    assert scores(toy.search("evolver={harness: ./agent}")) == [("seed", 0), ("1a", 1)]


@pytest.mark.parametrize(
    ("lines", "setting", "fault", "words"),
    [
        ([FIX, "true", "true", "true"], "evolver.turns=2", "unfinished", "evolver.turns"),
        ([FIX, "true", "true", "true"], "evolver.investigation_tokens=20", "unfinished", "investigation_tokens"),
        ([FIX, "ln -s /etc/passwd harness/x"], "seed=0", "forbidden", "would be a link"),
    ],
)
def test_half_an_edit_or_a_forbidden_one_makes_no_variant(toy, lines, setting, fault, words):
    toy.tasks(1)
    toy.server.script = by_role(chatty, commands(*lines))
    assert scores(toy.search(BASH, setting, "search.recoveries=1")) == [("seed", 0)]
    assert (refusal(toy).fault, words in refusal(toy).detail) == (fault, True)


def test_an_interrupted_agent_is_replayed_and_pays_for_no_call_twice(toy):
    toy.tasks(1)
    work = commands("date; mktemp", FIX)
    toy.server.script = by_role(chatty, [work, work, error(503, "down")], KEEP)
    with pytest.raises(Outage):
        toy.search(BASH, "executor.retries=0")
    toy.server.script, before = by_role(chatty, work, commands(f"echo '{KEEP}' > answer.md")), len(toy.server.requests)
    assert scores(toy.search(BASH, "executor.retries=0")) == [("seed", 0), ("1a", 1)]
    assert [request.role for request in toy.server.requests[before:]].count("proposer") == 1


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("evolver={harness: 'library:codx'}", "evolver.harness: .*did you mean 'codex'"),
        ("evolver={harness: 'library:bash', turns: 0}", "evolver.turns is 0"),
        ("evolver={harness: ./broken}", "evolver.harness does not start.*no-such-agent"),
    ],
)
def test_an_agent_that_cannot_work_stops_the_search_and_is_named(toy, setting, cause):
    toy.tasks(1)
    (toy.folder / "broken").mkdir()
    (toy.folder / "broken/harness.toml").write_text("command = 'no-such-agent'")
    with pytest.raises(evo2.BadInput, match=cause):
        toy.search(setting)
