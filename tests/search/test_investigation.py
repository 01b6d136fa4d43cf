"""An evolver that looks around before it answers: real sandboxes, scripted models."""

import json
import sys

import pytest

import evo2
from evo2.store.run import RunStore
from support.campaign import EXTRACT, KEEP, LAST_LINE, append, block, by_role, chatty, decide, tool_call_reply
from support.fake_openai import chat_reply, error

SPLIT = "tasks.split={search: 2, select: 1, test: 1}"
FIX = """<bash>sed -i 's/^code = reply/code = reply.split("```")[1][6:]/' harness/agent.py</bash>"""


def bash(command):
    return f"Let me look.\n<bash>\n{command}\n</bash>"


def results(toy, role="proposer"):
    return [request.last for request in toy.server.asked(role)[1:]]


def search_tasks(toy):
    with RunStore(toy.out) as run:
        return run.state.split.search


def first_task(request):
    return request.prompt.split("## Failed: ")[1].split()[0]


def test_what_the_proposer_leaves_in_the_working_copy_is_its_edit(toy):
    look = bash("cat evidence/index.md evidence/scores.csv evidence/variants/seed/*.txt")
    script = [look, FIX + "\n<bash>cd harness && git diff --stat</bash>", lambda r: f"<try>{first_task(r)}</try>"]
    toy.server.script = by_role(proposer=[*script, lambda r: f"Keep the code.\nAims: {first_task(r)}"])
    result = toy.search(SPLIT)
    child, (seen, edited, tried) = result.nodes[1], results(toy)
    assert (child.score, child.reason, child.recovery, child.origin) == (1, "Keep the code.", [], "written")
    assert child.aims == [first_task(toy.server.asked("proposer")[0])]
    assert "=== call 1, reply ===\nHere's the code:" in seen
    assert "task,seed\n" in seen
    assert "1 file changed" in edited
    assert "Changed in harness/: agent.py." in edited
    assert "score 1, 1 model calls" in tried
    assert "Before the edit it scored 0." in tried
    assert (result.usage.evolver_calls, result.usage.evolver_tokens, result.usage.executor_calls) == (5, 75, 4)
    with RunStore(toy.out) as run:
        answer = run.exchange(1, "a", 0)
    assert (answer.turns, answer.turns_cost.tokens, len(answer.messages)) == (3, 45, 7)


def test_native_tool_calls_are_answered_as_tool_messages(toy):
    wrong = chat_reply(None, "tool_calls", tool_calls=[{"id": "x", "function": {"name": "bash", "arguments": "{"}}])
    toy.server.script = by_role(
        proposer=[tool_call_reply("bash", command="echo $((6 * 7))"), wrong, tool_call_reply("rm"), EXTRACT]
    )
    assert toy.search(SPLIT).nodes[1].score == 1
    last = toy.server.asked("proposer")[-1].body
    assert [tool["function"]["name"] for tool in last["tools"]] == ["bash", "try"]
    assert all(
        json.loads(each["function"]["arguments"]) is not None
        for m in last["messages"]
        for each in m.get("tool_calls", [])
    )
    answers = [message for message in last["messages"] if message["role"] == "tool"]
    assert [(each["tool_call_id"], each["content"].split("\n")[0]) for each in answers] == [
        ("call", "42"),
        ("x", "Not run: its arguments must be a JSON object with `command`."),
        ("call", "Not run: the tools are bash and try."),
    ]


def test_a_server_that_takes_no_tools_gets_none_after_its_first_refusal(toy):
    script = by_role(proposer=lambda r: "Done." if "# Result 1" in r.last else FIX)
    toy.server.script = lambda r: error(400, "tool choice needs a flag") if "tools" in r.body else script(r)
    assert toy.search(SPLIT).nodes[1].score == 1
    assert sum("tools" in request.body for request in toy.server.requests) == 1


def test_a_command_investigates_with_the_conversation_as_its_prompt(toy):
    (toy.folder / "evolve.py").write_text(
        "import os, sys\nprompt = sys.stdin.read()\n"
        f"print({KEEP!r} if os.environ['EVO2_ROLE'] == 'reflector' else 'Done.' if '# Result 1' in prompt else {FIX!r})"
    )
    toy.server.script = by_role()
    result = toy.search(SPLIT, f"evolver.command={sys.executable} evolve.py")
    assert (result.nodes[1].score, result.usage.evolver_calls) == (1, 3)


def test_nothing_held_out_or_hidden_can_be_reached(toy):
    everything = bash(f"grep -rh '' evidence; find evidence; ls {toy.folder}")
    every_task = "\n".join(f"<try>starter/add_{n}</try>" for n in range(4))
    toy.server.script = by_role(proposer=[EXTRACT, everything, every_task, append("pass")])
    toy.search(SPLIT)
    # By now the run holds select and test trials too.
    toy.search(SPLIT, "search.iterations=2")
    seen, tried = (request.last for request in toy.server.asked("proposer")[2:4])
    for task in (f"starter/add_{n}" for n in range(4)):
        is_search = task in search_tasks(toy)
        assert (task.removeprefix("starter/") in seen) == is_search
        assert (f"{task} is no search task" in tried) != is_search
    assert "total = value" not in seen
    assert "(100)" not in seen
    assert "No such file" in seen


def test_the_reflector_can_investigate_and_its_changes_are_thrown_away(toy):
    look = bash("cat evidence/variants/1a/edit.diff; echo junk >> harness/agent.py")
    toy.server.script = by_role(proposer=[EXTRACT, append("pass")], reflector=[look, decide("revise", "More.")])
    result = toy.search(SPLIT)
    assert "+code = reply.split" in results(toy, "reflector")[0]
    assert [node.score for node in result.nodes] == [0, 1, 1]


@pytest.mark.parametrize(
    ("reply", "sets", "paid"),
    [
        (lambda r: bash(f"echo {len(r.body['messages'])}"), ["evolver.turns=2"], 2),
        (lambda r: bash("echo again"), [], 3),
        (lambda r: bash(f"echo {len(r.body['messages'])}"), ["evolver.investigation_tokens=50"], 2),
    ],
    ids=["turns", "a loop", "tokens"],
)
def test_an_evolver_that_never_answers_is_refused_and_the_search_goes_on(toy, reply, sets, paid):
    toy.server.script = by_role(proposer=[reply] * (paid + 2) + [EXTRACT])
    result = toy.search(SPLIT, "search.iterations=2", "search.recoveries=1", *sets)
    assert [each.refusal and each.refusal.fault for each in result.iterations] == ["unfinished", None]
    assert "No turns are left" in toy.server.asked("proposer")[paid].last
    assert result.best == "2a"


def test_floods_and_forbidden_changes_are_answered_and_leave_no_trace(toy):
    toy.harness(frozen=["fixed.txt"], files={"fixed.txt": "one\n"})
    steps = ["yes | head -c 9000000", "echo two > harness/fixed.txt", "cat harness/fixed.txt; echo $EVO2_HARNESS"]
    too_many = lambda r: "<try>" + ",".join(search_tasks(toy)) + "</try>"  # noqa: E731
    toy.server.script = by_role(proposer=[*map(bash, steps), too_many, "I am done."])
    result = toy.search(SPLIT, "evolver.tries=1", "search.recoveries=0")
    flood, undone, restored, refused = results(toy)
    assert len(flood) < 12_000
    assert "was undone: fixed.txt is frozen" in undone
    assert "one\n/workspace/harness" in restored
    assert "that is 2 tasks, and 1 tries are left" in refused
    assert (result.iterations[0].refusal.fault, len(result.nodes)) == ("malformed", 1)


def test_actions_apply_before_the_calls_of_their_reply_and_may_be_repeated_in_the_answer(toy):
    broken = block("no such line", "x") + "<bash>true</bash>"
    toy.server.script = by_role(proposer=[broken, lambda r: f"{EXTRACT}<try>{first_task(r)}</try>", EXTRACT])
    child = toy.search(SPLIT).nodes[1]
    assert "none of this reply's edits was applied" in results(toy)[0]
    assert "score 1" in results(toy)[1]
    assert (child.score, child.recovery) == (1, [])


def test_a_change_that_is_given_again_beside_a_new_one_applies_once(toy):
    first = append("x = 1") + "<bash>true</bash>"
    toy.server.script = by_role(proposer=[first, first, append("x = 1") + EXTRACT])
    child = toy.search(SPLIT).nodes[1]
    with RunStore(toy.out) as run:
        assert run.harnesses.load(child.commit).files["agent.py"].text.rstrip().endswith(f"{LAST_LINE}\nx = 1")
    assert (child.score, child.recovery) == (1, [])


def test_a_directive_that_quotes_a_tag_is_no_call(toy):
    reflector = decide("revise", "Have it write <bash>ls</bash> first.")
    toy.server.script = by_role(proposer=[EXTRACT, append("pass")], reflector=reflector)
    assert (len(toy.search(SPLIT).nodes), len(toy.server.asked("reflector"))) == (3, 1)


def test_a_try_of_the_unchanged_parent_leaves_its_place_on_the_cost_curve(toy):
    odd = chat_reply(None, "tool_calls", tool_calls=[{"id": "x", "function": "bash"}])
    toy.server.script = by_role(proposer=[odd, lambda r: f"<try>{first_task(r)}</try>", EXTRACT])
    assert toy.search(SPLIT).nodes[0].spent.evolver_calls == 0


def test_the_last_result_is_shown_however_long_its_reply_was(toy):
    toy.server.script = by_role(proposer=["Well. " * 4000 + bash("echo $((6 * 7))"), EXTRACT])
    evolver = {"model": "standin", "base_url": toy.server.url, "context_tokens": 8000, "turns": 9}
    toy.search(SPLIT, f"evolver={json.dumps(evolver)}")
    last = toy.server.asked("proposer")[-1]
    assert "of bash\n\n42" in last.last
    assert len(json.dumps(last.body["messages"])) <= 3 * 6000


def test_a_tag_inside_an_edit_is_no_call(toy):
    toy.server.script = by_role(proposer=append('"""\n<bash>ls</bash>\n"""'))
    assert (len(toy.search(SPLIT).nodes), len(toy.server.asked("proposer"))) == (2, 1)


def test_a_resume_pays_for_no_turn_again_and_keeps_the_working_copy(toy):
    toy.server.script = by_role(proposer=[FIX, lambda r: f"<try>{first_task(r)}</try>", error(401, "no")])
    with pytest.raises((evo2.Outage, evo2.BadInput)):
        toy.search(SPLIT)
    before = toy.server.asked("proposer")[-1].body["messages"]
    toy.server.requests.clear()
    toy.server.script = by_role(proposer=[bash("cd harness; git diff --stat; cat ../evidence/tries/*/*.txt"), "Done."])
    result = toy.search(SPLIT)
    assert toy.server.asked("proposer")[0].body["messages"] == before
    assert "1 file changed" in results(toy)[0]
    assert "score 1" in results(toy)[0]
    assert "Tries left: 5" in results(toy)[0]
    assert (result.nodes[1].score, result.usage.evolver_calls) == (1, 5)


def test_old_outputs_make_room_in_a_full_context(toy):
    looks = [bash(f"echo turn{n}; seq 5000") for n in range(7)]
    toy.server.script = by_role(proposer=[*looks, EXTRACT])
    evolver = {"model": "standin", "base_url": toy.server.url, "context_tokens": 8000, "turns": 9}
    assert toy.search(SPLIT, f"evolver={json.dumps(evolver)}").nodes[1].score == 1
    last = json.dumps(toy.server.asked("proposer")[-1].body["messages"])
    assert len(last) <= 3 * 6000 + 100
    assert ("dropped to make room" in last, "turn6\\n1" in last, "turn0\\n1" in last) == (True, True, False)


def test_a_source_that_one_prompt_would_hold_is_shown_whole_until_turns_need_the_room(toy):
    toy.harness(files={"rules.txt": "".join(f"Rule {n}: keep helpers short.\n" for n in range(1500))})
    toy.server.script = by_role(proposer=[*(bash(f"seq {n} 9000") for n in range(4)), EXTRACT])
    assert toy.search(SPLIT).nodes[1].score == 1
    first, *_, last = toy.server.asked("proposer")
    assert ("Rule 1499:" in first.prompt, "Rule 1499:" in last.prompt, len(last.body["messages"])) == (True, False, 9)


@pytest.mark.parametrize("evolver", [{"turns": 0}, {"model": "standin", "context_tokens": 8000}])
def test_with_no_turns_or_a_small_context_there_is_one_prompt(toy, evolver):
    toy.server.script = by_role(executor=chatty, proposer=bash("ls"))
    evolver = evolver | ({"base_url": toy.server.url} if "model" in evolver else {})
    result = toy.search(SPLIT, f"evolver={json.dumps(evolver)}", "search.recoveries=0")
    (request,) = toy.server.asked("proposer")
    assert ("investigate" in request.prompt, "tools" in request.body) == (False, False)
    assert result.iterations[0].refusal.fault == "malformed"


def test_training_takes_an_edit_made_in_the_sandbox_as_a_single_reply(toy):
    from evo2.train.evolver.sft_examples import SftExamples

    toy.server.script = by_role(proposer=[FIX, "Keep the code."])
    toy.search(SPLIT)
    with RunStore(toy.out) as run:
        (sft := SftExamples()).read(run, None)
    example = sft.examples[0]
    assert example.reply.startswith("Keep the code.\n\nagent.py\n<<<<<<< SEARCH\ncode = reply\n")
    assert "investigate" not in example.prompt
