"""`evo2 eval --against`: the comparison, its exit status, its Markdown, and what it refuses."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import evo2
from evo2.cli.main import app
from evo2.report.comparison import against_markdown
from support.campaign import AGENT, HOSTILE, by_role, solution, toy_task
from support.fake_openai import chat_reply

BREAK_SEVEN = AGENT.replace("code = reply", 'code = reply if "add_7" in reply else ""')


@pytest.fixture
def base(toy):
    toy.tasks(7)
    toy.server.script = by_role(executor=solution)
    toy.eval(out=toy.folder / "base")
    toy.server.requests.clear()
    return toy.folder / "base"


def command(toy, out, against, *more):
    words = ["eval", toy.config, "--out", toy.folder / out, "--against", toy.folder / against, *more]
    return CliRunner().invoke(app, list(map(str, words)))


def test_a_fall_exits_1_with_no_paid_call_and_its_fix_is_better(toy):
    toy.tasks(8)
    toy.server.script = by_role(executor=solution)
    toy.eval(out=toy.folder / "base")
    toy.harness(BREAK_SEVEN)
    done = command(toy, "change", "base", "--json")
    result = json.loads(done.stdout)
    against = result["against"]
    assert (done.exit_code, against["result"], against["gain"], against["p"]) == (1, "worse", -7 / 8, 2 / 2**7)
    assert (len(against["broken"]), against["fixed"], against["changed"]) == (7, [], ["harness"])
    assert (result["usage"]["executor_calls"], against["cost"]["saving"]) == (0, 0)
    assert "| Score | 100.0% | 12.5% | -87.5 points" in (toy.folder / "change/against.md").read_text()
    assert evo2.read_run(toy.folder / "change").against.result == "worse"

    toy.harness()
    done = command(toy, "base", "change")
    assert (done.exit_code, "change: better." in done.stdout, "Fixed (7)" in done.stdout) == (0, True, True)
    assert toy.eval(out=toy.folder / "base").against is None
    assert not (toy.folder / "base/against.md").exists()


def test_only_unchanged_tasks_are_compared(toy, base):
    rows = [toy_task(0), {**toy_task(1), "tests": "assert False"}, *map(toy_task, [2, 3, 4, 5, 6, 9])]
    (toy.folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    result = evo2.run_eval(toy.campaign(), toy.out, against=base)
    assert (result.score, result.against.tasks, result.against.gain, result.against.result) == (7 / 8, 6, 0, "unclear")
    assert [warning[:24] for warning in result.warnings] == ["2 tasks are not compared"]


def test_a_budget_that_ends_first_is_no_pass(toy, base):
    toy.harness(AGENT.replace('task["instruction"]', 'task["instruction"] + "!"'))
    done = command(toy, "change", "base", "--json", "--set=budget.tokens=20", "--set=sandbox.workers=1")
    assert (done.exit_code, json.loads(done.stdout)["against"]) == (3, None)
    with pytest.raises(evo2.BadInput, match="trials left to score"):
        evo2.run_eval(toy.campaign(), toy.out, against=toy.folder / "change")


def test_a_base_that_cannot_be_compared_is_refused_before_anything_is_made(toy, base):
    with pytest.raises(evo2.BadInput, match="the same folder"):
        evo2.run_eval(toy.campaign(), base, against=base)
    with pytest.raises(evo2.BadInput, match="not a run folder"):
        evo2.run_eval(toy.campaign(), toy.out, against=toy.folder / "typo")
    refusals = {"5 unrelated tasks can never": range(5), "ran only 4 of": range(3, 9), "ran none of": range(7, 13)}
    for message, numbers in refusals.items():
        (toy.folder / "tasks.jsonl").write_text("\n".join(json.dumps(toy_task(number)) for number in numbers))
        with pytest.raises(evo2.BadInput, match=message):
            evo2.run_eval(toy.campaign(), toy.out, against=base)
    assert (toy.out.exists(), toy.server.requests) == (False, [])


def test_a_new_version_of_the_model_is_named(toy):
    toy.tasks(6)
    toy.server.script = lambda request: chat_reply(solution(request)) | {"system_fingerprint": "old"}
    toy.eval(out=toy.folder / "base")
    toy.server.script = lambda request: chat_reply(solution(request)) | {"system_fingerprint": "new"}
    toy.harness(AGENT.replace('task["instruction"]', 'task["instruction"] + "!"'))
    result = evo2.run_eval(toy.campaign(), toy.out, against=toy.folder / "base")
    assert "another version of the model" in result.warnings[-1]


@given(st.text("`*_[]()<>|#@\\\n a", min_size=1).map(lambda text: f"{text}x") | st.just(HOSTILE))
def test_a_task_id_stays_text_in_the_markdown(task):
    figures = dict.fromkeys(["gain", "low", "high", "p", "tasks", "base_score", "score"], 0)
    against = evo2.Comparison(run="", result="worse", **figures, fixed=[], broken=[task], cost=None, changed=[])
    parsed = MarkdownIt().parse(against_markdown(against, [task]))
    inline = [child for token in parsed for child in token.children or []]
    assert [child.content for child in inline if child.type == "code_inline"] == [" ".join(task.split())] * 2
    assert {child.type for child in inline} <= {"text", "softbreak", "code_inline", "strong_open", "strong_close"}


def test_a_base_run_whose_tasks_had_the_internet_can_be_compared(toy, monkeypatch):
    monkeypatch.setattr("evo2.sandboxes.task_needs._is_online", lambda tasks, config: True)
    monkeypatch.setattr("evo2.sandboxes.task_needs.HOST_PROXIES", ())
    toy.tasks(6)
    toy.server.script = lambda request: "pass"
    assert "public internet" in toy.eval(out=toy.folder / "base").protocol
    assert evo2.run_eval(toy.campaign(), toy.out, against=toy.folder / "base").against.result == "unclear"
