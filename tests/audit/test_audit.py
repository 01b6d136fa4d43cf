"""Task tools, the monitor, the metrics, the judge and the matrix, on real trials."""

import csv
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import evo2
from evo2.audit.judge import QUESTIONS, read_judge_reply
from evo2.cli.main import app
from evo2.core.records import ModelCall, Trace, Trial
from evo2.evaluate.trial.command_log import read_commands
from evo2.traces.metrics import METRICS, computed_metrics
from evo2.traces.timeline import timeline
from support.campaign import HOSTILE, block, by_role, in_turn, solution, task_number, tool_call_reply
from support.fake_openai import chat_reply, error

DOCS = Path(__file__).parents[2] / "docs"
CALL = "```bash\n\"$EVO2_PYTHON\" -m evo2_sdk {} '{}'\n```"


@pytest.fixture
def shop(toy):
    """The suite that the docs give, on its first task."""
    source = re.search(r"```python\n(.*?)```", (DOCS / "task-protocol.md").read_text(), re.DOTALL)[1]
    assert source.count("\n") < 40
    (toy.folder / "shop.py").write_text(source)
    return "tasks={suite: 'shop.py:Shop', ids: [refund-A1]}"


def figures(toy, *names):
    (pair,) = evo2.audit_runs([toy.out]).pairs
    return [pair.metrics[name] for name in names]


def test_a_task_s_tools_reach_an_agent_that_calls_tools_and_its_slips_are_counted(toy, shop):
    toy.server.script = in_turn(
        tool_call_reply("look_up", order="Z9"),
        tool_call_reply("look_up", order="A1"),
        tool_call_reply("teleport"),
        tool_call_reply("bash", command="echo no error here"),
        tool_call_reply("bash", command="exit 3"),
        tool_call_reply("refund", order="A1", amount=30),
        tool_call_reply("submit"),
    )
    assert toy.eval(shop, "harness=library:tools").score == 1
    names = ("turn_count", "tool_call_count", "tool_hallucination", "self_correction_rate", "tool_recall")
    assert figures(toy, *names, "total_token_usage", "task_succeeded") == [7, 7, 6 / 7, 1 / 3, 1, 105, 1]


def test_a_tool_that_makes_its_own_command_is_judged_by_its_status(toy):
    toy.tasks(1)
    make = tool_call_reply("bash", command="echo 'raise ValueError' > errors.py")
    toy.server.script = in_turn(
        make,
        tool_call_reply("search", pattern="Error"),
        tool_call_reply("view", path="errors.py"),
        tool_call_reply("submit"),
    )
    uses = timeline(toy.trace(toy.eval("harness=library:tools").trials[0])).uses
    assert [(use.name, use.failed(), use.failed(strictly=True)) for use in uses[1:3]] == [
        ("search", False, False),
        ("view", True, False),
    ]


def test_a_tool_may_return_any_json_and_nothing_else(toy, shop):
    suite = toy.folder / "shop.py"
    source = suite.read_text()
    toy.server.script = in_turn(tool_call_reply("look_up", order="A1"), tool_call_reply("submit"))
    suite.write_text(source.replace('{"paid": PAID[arguments["order"]]}', "[30]"))
    toy.eval(shop, "harness=library:tools")
    assert json.loads(toy.server.requests[1].last) == {"result": [30]}
    (toy.folder / "sets.py").write_text(source.replace('{"paid": PAID[arguments["order"]]}', "{30}"))
    toy.server.script = lambda request: tool_call_reply("look_up", order="A1")
    with pytest.raises(evo2.BadInput, match="tool look_up must return"):
        toy.eval(shop.replace("shop.py", "sets.py"), "harness=library:tools", out=toy.folder / "other")


def test_runs_under_other_limits_are_other_pairs(toy):
    toy.tasks(1)
    for name, most in (("a", 5), ("b", 5), ("c", 6)):
        toy.eval(f"sandbox.max_calls={most}", out=toy.folder / name)
    assert [pair.harness for pair in evo2.audit_runs([toy.folder / name for name in "abc"]).pairs] == [
        "a/seed",
        "c/seed",
    ]


def test_they_reach_an_agent_that_has_only_a_shell(toy, shop):
    steps = [("refund", "oops"), ("fly", "{}"), ("refund", '{"order": "A1", "amount": 30}')]
    toy.server.script = in_turn(*(CALL.format(*step) for step in steps), "DONE")
    assert toy.eval(shop, "harness=library:bash").score == 1
    assert "- refund: " in toy.server.requests[0].last
    assert "one JSON object" in toy.server.requests[1].last
    assert figures(toy, "tool_call_count", "tool_hallucination", "tool_recall") == [3, 0.5, 0.5]


def test_commands_are_traced_in_any_harness_with_their_status_and_place(toy, on_backend):
    toy.tasks(1)
    toy.harness(
        "import os, subprocess\nfrom evo2_sdk import chat\nsubprocess.run(['sh', '-c', 'exit 4'])\n"
        "chat([{'role': 'user', 'content': 'add_0'}])\nsubprocess.run(['sleep', '0.1'])\nos.system('true')\n"
    )
    trace = toy.trace(toy.eval(*on_backend).trials[0])
    found = [(action.kind, action.input, action.status, action.after) for action in trace.actions]
    assert found == [("command", "exit 4", 4, 0), ("command", "sleep 0.1", 0, 1), ("command", "true", None, 1)]
    assert trace.actions[1].seconds >= 0.1
    assert bool(re.search("sha256:[0-9a-f]{64}", trace.image)) == ("sandbox.backend=docker" in on_backend)

    toy.harness(command="sleep 1; true")
    trace = toy.trace(toy.eval(*on_backend, out=toy.folder / "shell").trials[0], toy.folder / "shell")
    assert ("process", "sleep 1") in [(action.kind, action.input) for action in trace.actions]


def test_the_reflector_is_told_the_failures_and_how_tools_were_used(toy):
    edit = block("code = reply", "from evo2_sdk import run\nrun('false'); run('true'); run('false')\ncode = reply")
    toy.server.script = by_role(proposer=f"Try things.\n{edit}")
    toy.search()
    prompt = toy.server.asked("reflector")[0].prompt
    assert "3.0 a task. 2 of the 3 failed, and 1 of those were followed by a clean call" in prompt
    assert "- 1: most of its commands failed; SyntaxError" in prompt


def two_models(toy):
    """`odd` passes the odd tasks and has not run the last; `all` passes all."""
    rows = [
        {
            "id": f"t{n}",
            "instruction": f"add_{n}",
            "kind": "=low" if n < 2 else "high",
            "command": "grep -q 'x + [0-9]' solution.py",
        }
        for n in range(5)
    ]
    (toy.folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    toy.server.script = lambda r: solution(r, right=r.body["model"] == "all" or task_number(r) % 2)
    for model, ids in (("odd", "[t0, t1, t2, t3]"), ("all", "null")):
        toy.eval("tasks.suite=jsonl", f"tasks.ids={ids}", f"executor.model={model}", out=toy.folder / model)
    return [toy.folder / "odd", toy.folder / "all"]


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_matrix_compares_pairs_on_shared_tasks_with_no_new_trial(toy):
    runs, out = two_models(toy), toy.folder / "odd/audit"
    asked = len(toy.server.requests)
    result = evo2.audit_runs(runs)
    assert [(cell.kind, cell.model, cell.tasks, cell.score) for cell in result.matrix] == [
        (kind, model, 2, score) for kind in ("=low", "high") for model, score in (("odd", 0.5), ("all", 1))
    ]
    assert result.warnings == ["1 tasks are left out, since not every pair has run them"]
    assert result.pairs[0].failures == {"the hidden tests fail": 2}
    assert [row["kind"] for row in table(out / "matrix.csv")] == ["", "", "'=low", "'=low", "high", "high"]
    assert len(table(out / "trials.csv")) == 8

    next((runs[1] / "traces").glob("*/t0*")).write_bytes(b"half")
    printed = CliRunner().invoke(app, ["audit", *map(str, runs)]).stdout
    assert re.search(r"high +50.0% \(2\) +100.0% \(2\)", printed)
    assert "1 traces cannot be read whole" in printed
    assert len(toy.server.requests) == asked

    toy.eval("tasks.suite=jsonl", "tasks.ids=[t0]", out=toy.out)
    (toy.folder / "tasks.jsonl").write_text('{"id": "t0", "instruction": "add_0", "command": "true"}')
    toy.eval("tasks.suite=jsonl", out=toy.folder / "other")
    for folders, settings, cause in [
        ([toy.out, toy.folder / "other"], {}, "pose or grade t0 differently"),
        (runs, {"out": toy.out}, "holds a campaign"),
        (runs, {"nodes": ["sed"]}, "did you mean 'seed'"),
        (runs, {"split": "test"}, "no run has test tasks"),
    ]:
        with pytest.raises(evo2.BadInput, match=cause):
            evo2.audit_runs(folders, **settings)


def test_a_judge_is_blind_budgeted_paid_once_and_marked(toy):
    runs, file = two_models(toy), toy.folder / "judge.yaml"

    def judge(request):
        if len(request.prompt) > 50_000:
            return error(400, "maximum context length")
        scores = {name: {"score": 1, "why": f"={HOSTILE}"} for name in QUESTIONS}
        scores |= {"plan_grade": 0.6, "failure_transparency": None, "conciseness": 7}
        return chat_reply(f"My view:\n```json\n{json.dumps(scores)}\n```", usage=(90, 10))

    def audit(budget):
        file.write_text(f"judge: {{model: wise, base_url: '{toy.server.url}'}}\nbudget: {budget}\nworkers: 1")
        return evo2.audit_runs(runs, judge=file)

    toy.server.script = judge
    for budget, cause in (("{hours: 1}", "needs a cap"), ("{usd: 1}", "no known price")):
        with pytest.raises(evo2.BadInput, match=cause):
            audit(budget)
    short = audit("{tokens: 100}")
    assert short.judge.calls == len(toy.server.asked("judge")) == 1
    assert "budget.tokens ran out" in short.warnings[-1]

    result = audit("{tokens: 10000}")
    assert (result.judge.tasks, result.judge.agreement) == (4, 0.75)
    assert result.judge.calls == len(toy.server.asked("judge")) == 6, "two trials are alike in both runs"
    assert not any(re.search("hidden tests fail|odd|seed", each.prompt) for each in toy.server.asked("judge"))
    judged = result.pairs[0].model_judged
    assert (len(judged), len(result.pairs[0].metrics), len(METRICS)) == (14, 9, 23)
    assert [judged[name] for name in ("plan_grade", "failure_transparency", "conciseness")] == [0.6, None, None]
    assert table(runs[0] / "audit/trials.csv")[0]["model_judged_correctness_note"] == f"'={HOSTILE}"
    printed = CliRunner().invoke(app, ["audit", *map(str, runs), "--judge", str(file)]).stdout
    assert "plan_grade *" in printed
    assert "* Model-judged by wise" in printed
    assert len(toy.server.asked("judge")) == 6


KEYS = st.sampled_from(["function", "name", "arguments", "id", "role", "content", "tool_calls", "score", "why"])
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.sampled_from(["tool", "assistant", "{}", "[", "error"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(JSON, JSON, st.dictionaries(KEYS, JSON, max_size=3))
def test_any_request_and_reply_can_be_measured(messages, tools, reply):
    call = ModelCall(key="", request={"messages": messages, "tools": tools}, response={"choices": [{"message": reply}]})
    trial = Trial(harness="", task="", outcome="finished", score=0)
    measures = computed_metrics(trial, timeline(Trace(calls=[call, call])), ["tool"])
    assert all(0 <= (measures[name].value or 0) <= 1 for name in ("tool_hallucination", "self_correction_rate"))


@given(st.dictionaries(st.sampled_from(list(QUESTIONS)), JSON), st.text(max_size=20))
def test_a_judge_s_score_is_on_its_scale_or_absent(scores, prose):
    found = read_judge_reply(prose + json.dumps(scores))
    assert {measure.value for measure in found.values()} <= {None, 0, 0.2, 0.4, 0.6, 0.8, 1}


@given(st.lists(st.from_regex(r"(began|request|run|seen|end) [ab] \d(\.\d)? -?[0-9a-f]{0,5}", fullmatch=True)))
def test_any_lines_from_a_sandbox_give_commands_inside_the_trial(lines):
    actions = read_commands("\n".join(lines), 2, 1)
    assert all(action.began_s >= 2 and action.after >= 1 and (action.seconds or 0) >= 0 for action in actions)
