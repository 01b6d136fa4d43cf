"""Whole searches in real sandboxes, with scripted models."""

import json
import re
import subprocess
import threading

import pytest

import evo2
from evo2.search.strategies.library import StrategyLibrary
from evo2.search.tree import Tree
from evo2.store.run import RunStore
from support.campaign import (
    AGENT,
    EXTRACT,
    KEEP,
    LAST_LINE,
    append,
    block,
    by_role,
    chatty,
    costing,
    decide,
    solution,
    task_number,
)
from support.fake_openai import chat_reply, error

SPLIT = "tasks.split={search: 3, select: 2, test: 7}"


@pytest.mark.parametrize("on_backend", ["bubblewrap", pytest.param("docker", marks=pytest.mark.slow)], indirect=True)
def test_a_real_gain_is_shown_and_an_output_edit_costs_no_executor_call(toy, on_backend):
    toy.tasks(12)
    result = toy.search(SPLIT, *on_backend)
    assert [(node.id, node.parent, node.score) for node in result.nodes] == [("seed", None, 0), ("1a", "seed", 1)]
    assert (result.best, result.verdict.gain, result.verdict.shown) == ("1a", 1, True)
    assert result.verdict.p == pytest.approx(2 / 2**7)
    assert len(toy.server.asked()) == result.usage.executor_calls == result.usage.replayed_calls == 12
    assert (result.nodes[1].origin, result.nodes[1].ran) == ("written", "yes")


def test_resuming_a_finished_run_asks_nothing_even_after_a_move(toy):
    first = toy.search()
    asked = len(toy.server.requests)
    moved = toy.out.rename(toy.folder / "moved")
    again = toy.search(out=moved)
    assert len(toy.server.requests) == asked
    assert (again.nodes, again.verdict, again.usage.tokens) == (first.nodes, first.verdict, first.usage.tokens)


def test_variants_are_commits_that_plain_git_reads_and_the_winner_exports(toy):
    toy.search()
    git = ["git", "-C", toy.out / "harnesses.git"]
    log = subprocess.run([*git, "log", "--format=%s", "1a"], capture_output=True, text=True, check=True).stdout
    assert log.splitlines() == ["Save only the fenced code.", "The seed harness"]
    subprocess.run([*git, "fsck", "--strict"], check=True)
    evo2.export_run(toy.out, "harness", toy.folder / "winner")
    assert toy.eval("harness=winner", out=toy.folder / "check").score == 1


def test_revise_crossover_and_keep(toy):
    toy.server.script = by_role(
        proposer=[EXTRACT, append("a = 1"), EXTRACT, append("b = 2"), append("c = 3")],
        reflector=[KEEP, decide("crossover", "Bring in extraction.", "1a"), decide("revise", "Also set c in agent.py")],
    )
    result = toy.search("search.iterations=3", "search.pool.root_chance=1")
    assert [(node.id, node.parent, node.donor, node.score) for node in result.nodes[1:]] == [
        ("1a", "seed", None, 1),
        ("2a", "seed", None, 0),
        ("2b", "2a", "1a", 1),
        ("3a", "seed", None, 0),
        ("3b", "3a", None, 0),
    ]
    assert [iteration.decision.action for iteration in result.iterations] == ["keep", "crossover", "revise"]
    proposals, reflections = toy.server.asked("proposer"), toy.server.asked("reflector")
    assert "- 1a: Save only the fenced code. Measured: +100 points." in reflections[1].prompt
    assert "Bring in extraction." in proposals[2].prompt
    assert "Also set c in agent.py" in proposals[4].prompt
    with RunStore(toy.out) as run:
        stored = run.exchanges()
    assert [each.messages for each in stored] == [
        r.body["messages"] for r in toy.server.requests if r.role != "executor"
    ]


def test_prompts_hold_the_evidence_and_nothing_of_held_out_tasks(toy):
    toy.tasks(12)
    dead = "def never():\n    return 'unreached'\n\nif not reply:\n    never()\ncode = reply"
    toy.server.script = by_role(proposer=[block("code = reply", dead), EXTRACT])
    result = toy.search(SPLIT, "search.iterations=2", "search.pool.root_chance=1")
    proposals, reflections = toy.server.asked("proposer"), toy.server.asked("reflector")
    for expected in (AGENT, "- 3: SyntaxError", "Here's the code:"):
        assert expected in proposals[0].prompt
    assert "Did the new code run? No." in reflections[0].prompt
    assert "ran in 0: agent.py, line 6: return 'unreached'" in reflections[0].prompt
    assert "- 1a, on seed:" in proposals[1].prompt
    assert "Tasks fixed: 3. Tasks broken: 0." in reflections[1].prompt
    assert "-code = reply" in reflections[1].prompt
    assert [node.ran for node in result.nodes[1:]] == ["no", "yes"]
    with RunStore(toy.out) as run:
        split, stored = run.state.split, json.dumps([each.model_dump() for each in run.exchanges()])
    assert all(f"{task.partition('/')[2]}(" in stored for task in split.search)
    assert not any(f"{task.partition('/')[2]}(" in stored for task in split.select + split.test)
    assert "(100)" not in stored  # the hidden test


THINKING = f"<think>Perhaps:\n{EXTRACT}"
REFUSED = {
    "prose": ("I would extract the code.", "malformed"),
    "empty": (chat_reply(None), "malformed"),
    "absent text": (block("code = answer", "code = 1"), "unapplied"),
    "one good and one bad block": (EXTRACT + block("no such line", "x"), "unapplied"),
    "frozen": ("notes.txt\n```\nnew\n```", "forbidden"),
    "outside": ("../grader.py\n```\nx = 1\n```", "forbidden"),
    "cut-off thinking": (chat_reply(THINKING, "length"), "truncated"),
    "cut-off reasoning field": (chat_reply("", "length", reasoning_content=EXTRACT), "truncated"),
    "no-op": (block("code = reply", "code = reply"), "no_op"),
    "task id": (append("# for starter/add_2"), "leak"),
    "reference": (append(r'"def add_3(value):\n    total = value + 3\n    return total"'), "leak"),
    "does not start": (block("task = load_task()", "task = load_task("), "unstartable"),
}


@pytest.mark.parametrize(("reply", "fault"), REFUSED.values(), ids=REFUSED)
def test_a_bad_edit_is_refused_whole_and_buys_no_evaluation(toy, reply, fault):
    toy.harness(frozen=["*.txt"], files={"notes.txt": "old\n"})
    toy.server.script = by_role(proposer=reply)
    result = toy.search()
    assert [node.id for node in result.nodes] == ["seed"]
    assert result.iterations[0].refusal.fault == fault
    assert (len(toy.server.asked()), len(toy.server.asked("reflector"))) == (1, 0)
    assert (result.best, result.verdict.shown, result.verdict.looks) == ("seed", False, 0)


RECOVERED = {
    "edit in reasoning": ([f"{THINKING}</think>\nDone."], ["extraction"]),
    "second try": (["Let me think.", EXTRACT], ["retry"]),
    "later block fails": ([append("a = 1") + block("code = answer", "x"), EXTRACT], ["continuation"]),
    "cut off in a later block": (
        [chat_reply(append("a = 1") + "agent.py\n<<<<<<< SEARCH\nco", "length"), EXTRACT],
        ["continuation"],
    ),
    "fixed so that it starts": ([EXTRACT + append("a = ("), block("a = (", "a = 1")], ["continuation"]),
}


@pytest.mark.parametrize(("replies", "recovery"), RECOVERED.values(), ids=RECOVERED)
def test_recovery(toy, replies, recovery):
    toy.server.script = by_role(proposer=list(replies))
    child = toy.search().nodes[1]
    assert (child.score, child.recovery) == (1, recovery)
    evo2.export_run(toy.out, "harness", toy.folder / "winner")
    assert ("a = 1" in (toy.folder / "winner/agent.py").read_text()) == (recovery == ["continuation"])


def test_a_variant_has_the_reason_that_came_with_its_edit(toy):
    replies = ["I propose no edit.", append("a = (", "Set a."), "Sorry.\n" + block("a = (", "a = 1")]
    toy.server.script = by_role(proposer=replies)
    assert toy.search().nodes[1].reason == "Set a."


def test_continuation_is_cut_after_the_last_edit_that_applied(toy):
    toy.server.script = by_role(proposer=[append("a = 1") + block("code = answer", "FAILED"), EXTRACT])
    toy.search()
    _, so_far, follow_up = (message["content"] for message in toy.server.asked("proposer")[1].body["messages"])
    assert so_far == append("a = 1").strip()
    assert "the nearest is `code = reply`" in follow_up
    assert f"{LAST_LINE}\na = 1" in follow_up


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        ("Looks fine.", "malformed"),
        (decide("revise", ""), "malformed"),
        (decide("crossover", "x", "nobody"), "invalid_crossover"),
        (decide("crossover", "x", "1a"), "invalid_crossover"),
        (chat_reply(f"<think>{KEEP}", "length"), "truncated"),
    ],
)
def test_a_bad_reflection_keeps_the_candidate_and_stays_on_record(toy, reply, fault):
    toy.server.script = by_role(reflector=reply)
    result = toy.search()
    assert (result.best, result.iterations[0].refusal.fault, result.iterations[0].decision) == ("1a", fault, None)


def test_each_trial_runs_its_own_variant_while_iterations_run_at_once(toy):
    numbers = iter(range(100))

    def marked(request):
        return f"marker.py\n```\nprint('MARK {next(numbers)}')\n```\n" + append("import marker")

    toy.server.script = by_role(proposer=marked)
    result = toy.search("search.iterations=4", "search.concurrency=4", "search.pool.root_chance=1")
    with RunStore(toy.out) as run:
        for node in result.nodes[1:]:
            source = run.harnesses.load(node.commit).files["marker.py"].text
            assert {f"print('{run.trace(trial).output.strip()}')\n" for trial in run.trials(node.harness)} == {source}
    assert len(result.nodes) == 5


def test_the_first_edit_is_scored_before_others_begin(toy):
    toy.server.script = by_role(proposer=[EXTRACT, append("import os"), append("import re")])
    toy.search("search.iterations=3", "search.concurrency=null", "sandbox.workers=4")
    first, *later = (request.prompt for request in toy.server.asked("proposer"))
    assert "Save only the fenced code" not in first
    assert [("Save only the fenced code. => 100%" in prompt) for prompt in later] == [True, True]


def test_more_iterations_start_while_slow_trials_leave_workers_idle(toy):
    count, fourth = iter(range(99)), threading.Event()

    def proposer(request):
        if (number := next(count)) == 4:
            fourth.set()
        edit = block('task["instruction"]', f'task["instruction"] + " slow {number}"')
        return edit if number in (1, 2, 3) else "No edit."

    def executor(request):
        return solution(request, right="slow" in request.prompt and fourth.wait(30))

    toy.server.script = by_role(executor, proposer)
    sets = ["search={iterations: 16, recoveries: 0, builtin_strategies: false}", "search.concurrency=null"]
    result = toy.search(*sets, "sandbox.workers=8", "tasks.split={search: 1}")
    assert [node.score for node in result.nodes] == [0, 1, 1, 1]


def test_a_repair_step_pays_only_on_the_tasks_that_reach_it(toy):
    toy.tasks(8)
    toy.server.script = by_role(
        executor=lambda request: solution(request, "again" in request.prompt or task_number(request) > 1),
        proposer=append(
            "from evo2_sdk import check_examples\nif not check_examples(code).ok:\n"
            '    check_examples(chat([{"role": "user", "content": task["instruction"] + " again"}]))'
        ),
    )
    result = toy.search("tasks.split={search: 8}")
    assert [node.score for node in result.nodes] == [0.75, 1]
    assert (result.usage.executor_calls, result.usage.replayed_calls) == (8 + 2, 8)
    assert "Fixed by the edit, from model call 2 on" in toy.server.asked("reflector")[0].prompt
    assert (result.verdict.gain, result.verdict.note) == (None, "there are no test tasks")


def test_a_harness_that_differs_from_itself_is_named_and_its_mechanism_unknown(toy):
    source = AGENT.replace('task["instruction"]', 'task["instruction"] + __import__("os").urandom(4).hex()')
    toy.harness(source, files={"notes.txt": "old\n"})
    toy.server.script = by_role(proposer="notes.txt\n```\nnew\n```")
    result = toy.search()
    assert result.nodes[1].ran == "unknown"
    assert any("other requests on 100%" in warning for warning in result.warnings)


def test_an_extended_run_counts_its_looks_at_the_test_tasks(toy):
    toy.tasks(12)
    toy.server.script = by_role(
        executor=lambda request: chatty(request) if task_number(request) % 2 else f"Sure!\n{solution(request)}",
        proposer=[EXTRACT, block("code = reply", 'code = reply[reply.index("def") :].split("```")[0]')],
    )
    sets = ["tasks.split={search: 4, select: 4, test: 4}", "search.pool.root_chance=1"]
    assert toy.search(*sets).verdict.looks == 1
    with pytest.raises(evo2.Outage):
        toy.search(*sets, "search.iterations=2", "evolver={command: 'exit 1'}")
    paused = evo2.read_run(toy.out)
    assert (paused.best, "before the run was extended, 1a won by" in paused.verdict.note) == ("1a", True)
    verdict = toy.search(*sets, "search.iterations=2").verdict
    assert (verdict.winner, verdict.looks) == ("2a", 2)
    assert "2 times" in verdict.note


def test_the_budget_stops_the_search_in_time_for_a_verdict(toy):
    toy.tasks(12)
    numbers = iter(range(100))

    def reworded(request):
        return block('task["instruction"]', f'task["instruction"] + " {next(numbers)}"') + EXTRACT

    toy.server.script = costing(500, by_role(proposer=reworded))
    sets = [SPLIT, "search.iterations=50", "search.pool.root_chance=1", "budget.tokens=30000"]
    result = toy.search(*sets)
    assert (result.stopped, result.verdict.shown) == ("budget", True)
    assert result.usage.tokens == 500 * len(toy.server.requests) <= 30_000
    assert "budget.tokens ended the search" in result.stopped_because
    assert toy.search(*sets).usage.tokens == result.usage.tokens


@pytest.mark.parametrize("cap", ["tokens", "usd"])
def test_a_budget_too_small_for_a_few_proposals_is_refused_with_the_least_that_would_do(toy, cap):
    sets = ["search.iterations=3", "executor.price={input: 0.1, output: 0.3}"]
    with pytest.raises(evo2.BadInput, match="too little for the seed harness and 3 proposals") as refusal:
        toy.search(*sets, f"budget.{cap}={20 if cap == 'tokens' else 0.0001}")
    assert not toy.server.requests
    least = re.search(r"would do is ([\d.,]+),", str(refusal.value))[1].replace(",", "")
    result = toy.search(*sets, f"budget.{cap}={least}")
    assert len(result.iterations) == 3
    assert any("the verdict may need" in warning for warning in result.warnings)


def test_an_evolver_s_useless_replies_are_not_asked_for_again_past_the_cap(toy):
    toy.server.script = by_role(proposer={**chat_reply("", usage=(60_000, 0)), "choices": []})
    result = toy.search("budget.tokens=50000", "executor.retries=2")
    assert (result.stopped, result.usage.evolver_tokens) == ("budget", 60_000)
    assert len(toy.server.asked("proposer")) == 1


def test_a_prompt_that_overflows_is_sent_again_shorter(toy):
    toy.harness(files={"big.txt": "word " * 4000})
    too_long = error(400, "This model's maximum context length is 2048 tokens")
    toy.server.script = by_role(proposer=lambda request: too_long if len(request.prompt) > 9000 else EXTRACT)
    assert toy.search().best == "1a"
    first, *_, last = toy.server.asked("proposer")
    assert "word word" in first.prompt
    assert "Not shown: big.txt" in last.prompt
    assert AGENT in last.prompt


def test_users_can_replace_a_template(toy):
    (toy.folder / "prompts").mkdir()
    (toy.folder / "prompts/proposer_a.j2").write_bytes("\ufeffMend {{ node.id }}.\r\nNow.".encode())
    toy.search("search.prompts=prompts", "evolver.turns=0")
    assert toy.server.asked("proposer")[0].prompt == "Mend seed.\nNow."


def test_a_template_with_an_unknown_name_is_refused_before_any_spending(toy):
    (toy.folder / "prompts").mkdir()
    (toy.folder / "prompts/proposer_a.j2").write_text("Mend {{ nod.id }}.")
    with pytest.raises(evo2.BadInput, match="uses 'nod'; did you mean 'node'"):
        toy.search("search.prompts=prompts")
    assert not toy.server.requests


def test_one_refused_prompt_does_not_stop_the_search(toy):
    toy.server.script = by_role(reflector=lambda r: "OK" if r.prompt == "Say OK." else error(400, "It was flagged"))
    result = toy.search()
    assert (result.stopped, result.best, result.iterations[0].refusal.step) == ("iterations", "1a", "reflect")
    assert result.warnings.count("the evolver refused a prompt: It was flagged") == 1


def test_tasks_and_the_config_stay_out_of_a_harness_that_lies_beside_them(toy):
    for path in (toy.folder / "agent").iterdir():
        path.rename(toy.folder / path.name)
    toy.search("harness=.")
    evo2.export_run(toy.out, "harness", toy.folder / "exported")
    assert sorted(path.name for path in (toy.folder / "exported").iterdir()) == ["agent.py", "harness.toml"]


def test_the_better_of_the_top_two_is_reported_only_on_request_and_says_so(toy):
    toy.tasks(12)
    sets = [SPLIT, "search.iterations=2", "search.pool.root_chance=1"]
    toy.server.script = by_role(proposer=[EXTRACT, EXTRACT + block("task = load_task()", "task = dict(load_task())")])
    assert toy.search(*sets).verdict.looks == 1
    verdict = toy.search(*sets, "search.report=better-of-top-two").verdict
    assert (verdict.looks, "better of the top two" in verdict.note, "under 0.025" in verdict.note) == (2, True, True)


def test_the_evolver_can_be_a_command(toy):
    (toy.folder / "proposer").write_text(EXTRACT)
    (toy.folder / "reflector").write_text(KEEP)
    result = toy.search('evolver.command=cat > "$EVO2_ROLE.prompt"; cat "$EVO2_ROLE"')
    assert (result.best, result.iterations[0].decision.action) == ("1a", "keep")
    assert AGENT in (toy.folder / "proposer.prompt").read_text()
    assert result.usage.evolver_tokens > 0


def test_an_evolver_limited_to_adopting_cannot_write(toy):
    toy.server.script = by_role(proposer=[block("    code = reply", "    code = ''"), "adopt extract-code"])
    result = toy.search("harness=library:raw", "search.edits=adopt", "search.builtin_strategies=true")
    child = result.nodes[1]
    assert (child.origin, child.adopted, child.score) == ("adopted", ["extract-code"], 1)
    assert "adopt extract-code" in toy.server.asked("proposer")[0].body["structured_outputs"]["choice"]
    assert "limited to adopting" in (toy.out / "report.html").read_text()


def test_an_own_entry_shows_the_gain_as_it_stands_now(toy):
    toy.search()
    with RunStore(toy.out, writable=True) as run:
        library = StrategyLibrary([], tree := Tree(run), run)
        assert library.find("1a").about.gains == [1]
        tree.save(tree["1a"].model_copy(update={"score": 0.5}))
        assert library.find("1a").about.gains == [0.5]


@pytest.mark.parametrize("carrier", ["run", "exported"])
def test_the_library_carries_over_unless_held_out_tasks_shaped_it(toy, carrier):
    toy.search()
    evo2.export_run(toy.out, "library", toy.folder / "exported")
    (name,) = (path.name for path in (toy.folder / "exported").iterdir())
    toy.harness("import os\n" + AGENT)
    toy.server.script = by_role(proposer=f"adopt {name}")
    later = toy.search(f"search.library=[{carrier}]", out=toy.folder / "later")
    assert (later.nodes[1].adopted, later.nodes[1].score) == ([name], 1)
    assert f"- {name}: Save only the fenced code. Measured: +100 points." in toy.server.asked("proposer")[-1].prompt

    held_out = "seed=4"  # Moves the first campaign's one search task to another split.
    reshuffled = toy.search(f"search.library=[{carrier}]", held_out, out=toy.folder / "reshuffled")
    assert len(reshuffled.nodes) == 1
    assert any("1 library entries are left out" in warning for warning in reshuffled.warnings)
