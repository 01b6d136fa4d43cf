"""LoCoMo and LongMemEval: the real files, the scoring rules, the judge, and a search from one to the other."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evo2
from evo2.config.tasks import TasksConfig
from evo2.suites import load_suite
from evo2.suites.memory.f1 import f1, score_answer
from evo2.suites.memory.locomo import HEDGED
from evo2.suites.split import split_tasks
from support.campaign import by_role
from support.fake_openai import chat_reply, error
from support.memory_data import QUESTIONS, conversation, embedded, embedding, history, use

pytest.importorskip("nltk", reason="pip install 'evo2-harness[memory]'")

ANSWERING = """\
import json, os
asked = json.load(open(os.environ["EVO2_TASK"]))["questions"]
with open("answer.txt", "w", encoding="utf-8-sig", newline="\\r\\n") as file:
    file.write("\\n".join({}[each["question"]] for each in asked))
"""


def load(suite, path, **options):
    return load_suite(TasksConfig(suite=suite, path=path, options=options))


def sessions(task):
    return json.loads(task.workspace["conversation.json"].data)


@pytest.mark.parametrize(
    ("category", "answer", "right", "score"),
    [
        # "pottery" is met in full. "camping" meets "camp trip" at precision 1/2, and "swimming" meets nothing.
        (1, "camping trips, Pottery", "pottery, camping, swimming", (1 + 2 / 3 + 0) / 3),
        (1, "pottery and camping", "pottery, camping", 2 / 3),
        (2, "On 7 May, 2023.", "7 May 2023", 6 / 7),
        (2, "2022", "2022", 1),
        (3, "Likely no", "Likely no; she wants to be a counselor", 1),
        (3, "a counselor", "Likely no; she wants to be a counselor", 0),
        (4, "The cats and a dog, running", "cat dogs run", 1),
        (4, "very very good", "very good good", 2 / 3),
        (4, "self-care", "self care", 0),
        (4, "the", "the", 0),
        (5, "That is NOT MENTIONED here.", "", 1),
        (5, "No information available", "", 1),
        (5, "I do not know", "", 0),
    ],
)
def test_each_category_is_scored_as_in_its_worked_example(category, answer, right, score):
    assert score_answer(category, answer, right) == pytest.approx(score)


@given(st.text(), st.text(), st.integers(1, 5))
def test_scores_are_shares_and_f1_is_symmetric(one, other, category):
    assert 0 <= score_answer(category, one, other) <= 1
    assert f1(one, other) == f1(other, one) == f1(f"the {one}", other)


def test_all_of_locomo_loads_and_its_right_answers_score_in_full(data):
    suite = load("locomo", data / "locomo/locomo10.json")
    keys = [key for task in suite.tasks for key in task.hidden["keys"]]
    assert Counter(key["category"] for key in keys) == {1: 282, 2: 321, 3: 96, 4: 841, 5: 446}
    assert sum(not key["evidence"] for key in keys) >= 4
    for task in suite.tasks:
        lines = task.solution.files["answer.txt"].text.splitlines()
        scores = [
            score_answer(key["category"], line, key["right"])
            for line, key in zip(lines, task.hidden["keys"], strict=True)
        ]
        assert sum(scores) / len(scores) > 0.99
        assert {tuple(each) for each in task.public["questions"]} == {("question",)}
        assert 5 in [key["category"] for key in task.hidden["keys"][:30]]
    config = TasksConfig(suite="locomo", split={"search": 7, "test": 3})
    assert [len(side) for side in split_tasks(suite.tasks, config, 0).sides().values()] == [7, 0, 3]


def test_all_of_longmemeval_loads_in_date_order_with_no_pointer_to_the_answer(data):
    tasks = load("longmemeval", data / "longmemeval/oracle_sample_97.json").tasks
    assert (len(tasks), len({task.kind for task in tasks})) == (97, 6)
    assert sum(task.hidden["rule"] == "abstention" for task in tasks) == 2
    for task in tasks:
        assert (dates := [each["date"] for each in sessions(task)]) == sorted(dates)
        assert {tuple(turn) for each in sessions(task) for turn in each["turns"]} <= {("speaker", "text")}


@pytest.mark.parametrize(
    ("suite", "row", "message"),
    [
        ("locomo", conversation("c", questions=[{"question": "Who?", "category": 4}]), "`answer` is missing"),
        ("locomo", conversation("c", questions=[{**QUESTIONS[0], "category": 9}]), "qa.0.category"),
        ("locomo", {**conversation("c"), "conversation": {"session_1": [{"speaker": "A"}]}}, "session_1: `text`"),
        ("locomo", {**conversation("c"), "conversation": {}}, "no key such as session_1"),
        ("longmemeval", {**history("q"), "haystack_dates": []}, "one date for each"),
        ("longmemeval", history("q", kind="riddle"), "question_type"),
    ],
)
def test_a_damaged_row_is_named(tmp_path, suite, row, message):
    (tmp_path / "rows.json").write_text(json.dumps([row]))
    with pytest.raises(evo2.BadInput, match=f"rows.json, task 1.*{message}"):
        load(suite, tmp_path / "rows.json")


def test_a_conversation_is_embedded_once_and_scored_by_question(toy):
    def answer(request):
        return "not mentioned" if "Bob adopted" in request.last else "Ann has\na beagle"

    use(toy, "locomo", [conversation("one"), conversation("two")])
    toy.server.script = embedding(answer)
    result = toy.eval()
    assert result.trials[0].items == {"single-hop/0": 0.5, "temporal/1": 0, "adversarial/2": 1}
    assert result.by_kind == {
        "adversarial": (1, 2),
        "all questions": (0.5, 6),
        "single-hop": (0.5, 2),
        "temporal": (0, 2),
    }
    assert len(embedded(toy.server)) == len(set(embedded(toy.server))) == 7
    assert result.usage.embedder_tokens == result.trials[0].embedded_tokens == result.trials[1].embedded_tokens == 39
    assert "33 to wrong dates, 17 to needless words" in result.trials[0].feedback
    assert "2023" not in result.trials[0].feedback
    assert "temporal (2)" in (toy.out / "report.html").read_text()


def test_adding_not_mentioned_to_every_answer_earns_nothing(toy):
    use(toy, "locomo", [conversation("one")])
    toy.harness(ANSWERING.format({each["question"]: "beagle 2023, not mentioned" for each in QUESTIONS}))
    trial = toy.eval("harness=./agent").trials[0]
    assert (trial.items["adversarial/2"], trial.items["temporal/1"], trial.flags) == (0, 0.4, [HEDGED])
    assert trial.official > trial.score


def test_the_judge_gets_each_types_rule_and_is_billed_apart(toy):
    kinds = {"a": "multi-session", "b": "temporal-reasoning", "c": "knowledge-update", "d": "single-session-preference"}
    use(toy, "longmemeval", [*(history(name, kind) for name, kind in kinds.items()), history("a_abs")])
    toy.server.script = embedding(
        lambda request: (
            ("No." if "out by one" in request.last else "Yes") if request.role == "judge" else "Three {}\ndogs"
        )
    )
    result = toy.eval()
    asked = toy.server.asked("judge")
    assert {trial.task: trial.score for trial in result.trials} == {"a": 1, "b": 0, "c": 1, "d": 1, "a_abs": 1}
    assert len({request.last.partition("\n")[0] for request in asked}) == 5
    assert all(": 3\n\nReply: Three {} dogs\n" in request.last for request in asked)
    assert {(request.body["temperature"], request.body["max_tokens"]) for request in asked} == {(0, 10)}
    assert (result.usage.judge_tokens, result.usage.executor_tokens, result.trials[0].tokens) == (75, 75, 15)


def test_a_judge_outage_leaves_the_trial_unscored_and_the_answer_is_not_paid_for_again(toy):
    use(toy, "longmemeval", [history("a")])
    with pytest.raises(evo2.BadInput, match="graded by a model; add `judge`"):
        toy.eval("judge=null")
    assert not toy.out.exists()
    verdicts = [error(503, "down")]
    toy.server.script = embedding(lambda request: verdicts[0] if request.role == "judge" else "three")
    with pytest.raises(evo2.Outage, match="the judge's server"):
        toy.eval()
    assert [(trial.outcome, trial.score) for trial in evo2.read_run(toy.out).trials] == [("unscored", None)]
    for tokens, cut in enumerate(["<think>It says yes", "Let me note what the reply"], 10):
        verdicts[0] = chat_reply(cut, "length")
        with pytest.raises(evo2.BadInput, match=r"raise judge\.max_tokens"):
            toy.eval(f"judge.max_tokens={tokens}")
    verdicts[0] = ""
    with pytest.raises(evo2.Outage, match="the judge's reply was empty"):
        toy.eval("judge.max_tokens=500")
    verdicts[0] = chat_reply("Yes, as the reply", "length")
    result = toy.eval("judge.max_tokens=500")
    assert (result.score, result.usage.executor_calls, result.warnings) == (1, 1, [])


def test_a_judges_refusal_scores_nothing_and_a_reply_with_no_verdict_is_pointed_out(toy):
    use(toy, "longmemeval", [history("a"), history("b", "temporal-reasoning")])
    toy.server.script = embedding(
        lambda request: (
            (chat_reply(None, "content_filter") if "out by one" in request.last else "Correct.")
            if request.role == "judge"
            else "three"
        )
    )
    result = toy.eval()
    assert {trial.task: "refused" in trial.feedback for trial in result.trials} == {"a": False, "b": True}
    assert (result.score, ["hold no verdict" in each for each in result.warnings]) == (0, [True])


def test_a_missing_embedder_is_named(toy):
    use(toy, "locomo", [conversation("one")])
    with pytest.raises(evo2.BadInput, match="`embedder`"):
        toy.eval("embedder=null")


def test_the_authors_prompts_are_read_from_their_script_which_is_never_run(tmp_path):
    (tmp_path / "rows.json").write_text(json.dumps([history("a")]))
    lines = [f'template = "Rule {number}: {{}} {{}} {{}} yes or no"\n' for number in range(5)]
    (tmp_path / "evaluate_qa.py").write_text("".join(["raise SystemExit\n", *lines]))
    suite = load("longmemeval", tmp_path / "rows.json", prompts="official")
    assert (suite.prompts["abstention"][:6], suite.protocol[-16:]) == ("Rule 4", "official prompts")
    (tmp_path / "evaluate_qa.py").write_text(lines[0])
    with pytest.raises(evo2.BadInput, match="does not hold LongMemEval's 5 prompts"):
        load("longmemeval", tmp_path / "rows.json", prompts="official")


def test_another_suites_tasks_and_their_relatives_never_shape_anything(toy):
    for name, numbers in (("own", range(6)), ("other", range(4, 10))):
        rows = [{"id": f"{name}-{n}", "group": f"g{n}", "instruction": "Do.", "command": "true"} for n in numbers]
        (toy.folder / f"{name}.json").write_text(json.dumps(rows))
    tasks = "tasks={suite: jsonl, path: own.json, test_on: {suite: jsonl, path: other.json}}"
    suite = load_suite(config := toy.campaign(tasks).tasks)
    split = split_tasks(suite.tasks, config, 0)
    assert sorted(task.id for task in split.search + split.select) == [f"own-{n}" for n in range(4)]
    few = split_tasks(suite.tasks, toy.campaign(tasks, "tasks.split={search: 1, test: 1}").tasks, 0)
    assert few.barred(suite.tasks) >= {f"other-{n}" for n in range(4, 10)}


def test_a_search_on_locomo_is_tested_on_longmemeval_and_its_bundle_verifies(toy):
    def executor(request):
        return "beagle" if "few words" in request.last else "I think that it was a beagle, or so"

    use(toy, "longmemeval", [history(f"q{number}") for number in range(6)])
    use(toy, "locomo", [conversation("one"), conversation("two")])
    roles = by_role(executor, "adopt short-answers")
    toy.server.script = embedding(
        lambda request: ("no" if "or so" in request.last else "yes") if request.role == "judge" else roles(request)
    )
    other = "tasks.test_on={suite: longmemeval, path: longmemeval.json}"
    result = toy.search(other, "tasks.split={search: 1, select: 1, test: 6}", "search.builtin_strategies=true")
    assert (result.verdict.gain, result.verdict.shown, result.verdict.tasks) == (1, True, 6)
    assert "tested on longmemeval" in result.protocol
    prompts = [request.prompt for role in ("proposer", "reflector") for request in toy.server.asked(role)]
    assert "`embed(texts)`" in prompts[0]
    assert not any("dogs" in prompt for prompt in prompts)

    evo2.export_run(toy.out, "bundle", toy.folder / "bundle")
    paths = [f"tasks.path={toy.folder}/locomo.json", f"tasks.test_on.path={toy.folder}/longmemeval.json"]
    with pytest.raises(evo2.BadInput, match="add `judge`"):
        evo2.verify_bundle(toy.folder / "bundle", paths)
    checked = evo2.verify_bundle(toy.folder / "bundle", [*paths, f"judge={json.dumps(toy.settings['judge'])}"])
    assert (checked.ok, checked.not_regraded) == (True, 0)
