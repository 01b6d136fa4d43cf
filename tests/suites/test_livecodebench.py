"""LiveCodeBench: real rows, its two kinds of test, and its pickles."""

import base64
import contextlib
import json
import os
import pickle
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evo2
from evo2.config.tasks import TasksConfig
from evo2.suites import load_suite
from evo2.suites.livecodebench.cases import read_cases
from evo2.suites.livecodebench.suite import same_lines

ERASER = """
for _ in range(int(input())):
    n, k = map(int, input().split())
    strip, at, count = input(), 0, 0
    while (at := strip.find("B", at)) >= 0:
        at, count = at + k, count + 1
    print(count)
"""
SHORT_SORT = """
def main():
    for line in stdin.read().split()[1:]:
        print("YES" if sum(a != b for a, b in zip(line, "abc")) <= 2 else "NO")

if __name__ == "__main__":
    main()
"""


def pickled(value):
    return base64.b64encode(zlib.compress(pickle.dumps(value))).decode()


def row(**fields):
    return {
        "question_id": "1",
        "question_content": "Pair them.",
        "contest_date": "2024-05-01T00:00:00",
        "starter_code": "class Solution:\n    def pair(self, a: int, b: List[int]):\n",
        "public_test_cases": json.dumps([{"input": "1\n[2]", "output": "[1, [2]]"}]),
        "private_test_cases": pickled(json.dumps([{"input": "777\n[]", "output": "[777, []]"}])),
        "metadata": '{"func_name": "pair"}',
        **fields,
    }


def write_rows(toy, *rows):
    (toy.folder / "lcb.jsonl").write_text("".join(json.dumps(each) + "\r\n\n" for each in rows))
    return "tasks={suite: livecodebench, path: lcb.jsonl, test_timeout_s: 3}"


def grade(toy, tasks, answers):
    path = toy.folder / "answers.json"
    path.write_text(json.dumps({name: {"files": {"solution.py": code}} for name, code in answers.items()}))
    return {trial.task: trial for trial in evo2.run_grade(toy.campaign(tasks), path, toy.out).trials}


def test_real_rows_are_graded_on_their_pickled_tests(toy, data):
    tasks = f"tasks={{suite: livecodebench, path: {data}/livecodebench/full_rows.jsonl}}"
    answers = {"lcb/1873_A": SHORT_SORT, "lcb/1873_B": "print(1)", "lcb/1873_D": ERASER}
    assert [trial.score for trial in grade(toy, tasks, answers).values()] == [1, 0, 1]


def test_a_date_window_chooses_rows_and_names_itself(data):
    path = data / "livecodebench/public_only_40.jsonl"
    dates = [json.loads(line)["contest_date"][:10] for line in path.read_text().splitlines()]
    start, end = sorted(dates)[10], sorted(dates)[30]
    suite = load_suite(TasksConfig(suite="livecodebench", path=path, options={"start": start, "end": end}))
    assert len(suite.tasks) == sum(start <= day <= end for day in dates) < 40
    assert f"from {start} to {end}" in suite.protocol
    assert f"{len(suite.tasks)} tasks have no hidden tests" in suite.protocol
    assert {bool(task.hidden["method"]) for task in suite.tasks} == {True, False}
    with pytest.raises(evo2.BadInput, match="no task from 2030-01-01"):
        load_suite(TasksConfig(suite="livecodebench", path=path, options={"start": "2030-01-01"}))


def test_functional_results_are_compared_on_the_host(toy):
    bodies = {
        "print('noise'); return a, list(deque(b))": "",
        "return [a, tuple(b)]": "a wrong answer on a visible example",
        "return [1, [2]]": "a wrong answer on a hidden test; the visible examples pass",
        "return [a, b] if b else int('x%d' % a)": "an error on a hidden test; the visible examples pass",
        "return type('Any', (), {'__eq__': lambda *_: True})()": "an error on a visible example",
        "exit(3)": "an error on a visible example",
        "while True: pass": "the solution ran past its limit of 3 s on a visible example",
    }
    tasks = write_rows(toy, *(row(question_id=number) for number in range(len(bodies))))
    answers = {f"lcb/{number}": f"{row()['starter_code']}        {body}\n" for number, body in enumerate(bodies)}
    trials = grade(toy, tasks, answers).values()
    assert [trial.feedback.partition("\n")[0] for trial in trials] == list(bodies.values())
    assert [trial.score for trial in trials] == [1] + [0] * 6


SPEND = "def spend(s):\n    import time\n    s += time.process_time()\n    while time.process_time() < s: pass\n"
PRINTS_TWO = {"public_test_cases": '[{"input": "", "output": "2"}]', "private_test_cases": "", "metadata": "{}"}


def grade_programs(toy, programs):
    """Each has half a second to print 2."""
    tasks = write_rows(toy, *(row(question_id=number, **PRINTS_TWO) for number in range(len(programs))))
    answers = {f"lcb/{number}": SPEND + code for number, code in enumerate(programs)}
    trials = grade(toy, tasks.replace("3}", "0.5}"), answers)
    return {code: trials[name] for code, name in zip(programs, answers, strict=True)}


def test_exits_count_as_they_do_for_the_official_checker(toy):
    programs = {
        "print(2); sys.exit(1)": 1,
        "print(2); exit('done')": 1,
        "print(2); quit()": 0,
        "import os; print(2, flush=True); os._exit(0)": 0,
        "print(2); 1 / 0": 0,
    }
    assert {code: trial.score for code, trial in grade_programs(toy, programs).items()} == programs


def test_loading_an_answer_and_calling_it_are_timed_apart(toy):
    answer = f"{SPEND}spend(0.4)\ndef pair(a, b):\n    spend(0.4)\n    return a, b"
    assert grade(toy, write_rows(toy, row()).replace("3}", "0.5}"), {"lcb/1": answer})["lcb/1"].score == 1


def test_processor_time_decides_whether_the_kernels_timer_is_early_or_late(toy):
    early = "import signal; signal.setitimer(signal.ITIMER_PROF, 0.01); spend(0.4); print(2)"
    late = "import signal; signal.setitimer(signal.ITIMER_PROF, 9); spend(0.6); print(2)"
    in_a_thread = "import threading; threading.Thread(target=lambda: (spend(0.6), print(2))).start()"
    slow = ["spend(0.6); print(2)", late, in_a_thread]
    feedback = {code: trial.feedback for code, trial in grade_programs(toy, [early, *slow]).items()}
    assert feedback == {early: ""} | dict.fromkeys(
        slow, "the solution ran past its limit of 0.5 s on a visible example"
    )


def test_a_harness_can_run_the_visible_examples(toy):
    toy.harness("from evo2_sdk import check_examples as c\nprint(c('pair = max').ok, c('pair = lambda *x: x').ok)")
    (trial,) = toy.eval(write_rows(toy, row())).trials
    assert (toy.trace(trial).output, trial.score) == ("False True\n", 1)


def test_a_large_file_keeps_its_tests_on_disk(toy, monkeypatch):
    monkeypatch.setattr("evo2.suites.rows.is_large_jsonl", lambda path: True)
    other = pickled(json.dumps([{"input": "é", "output": "2"}]))
    tasks = write_rows(toy, row(question_content="é"), row(question_id="2", private_test_cases=other))
    suite = load_suite(toy.campaign(tasks).tasks)
    assert [suite.private[task.id]()[0].input for task in suite.tasks] == ["777\n[]", "é"]


def test_a_pickle_that_would_run_code_is_refused_by_file_and_line(toy):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(toy.folder / "ran"),)

    with pytest.raises(evo2.BadInput, match=r"lcb\.jsonl, line 3: private_test_cases .*would run posix\.mkdir"):
        toy.eval(write_rows(toy, row(), row(question_id="2", private_test_cases=pickled(Payload()))))
    assert not (toy.folder / "ran").exists()


@given(st.integers(0, 60), st.binary(max_size=3))
def test_a_damaged_pickle_is_read_or_refused(at, junk):
    data = pickle.dumps(json.dumps([{"input": "1", "output": "2"}]))
    with contextlib.suppress(evo2.BadInput):
        cases = read_cases(base64.b64encode(zlib.compress(data[:at] + junk + data[at + 1 :])).decode(), "row")
        assert all(isinstance(case.output, str) for case in cases)


@pytest.mark.parametrize(
    ("output", "wanted", "same"),
    [
        (" 1 2 \r\n3\n\n", "1 2\n3", True),
        ("1.50  2", "1.5 2.0", True),
        ("50000000000000001", "50000000000000000", False),
        ("1\n2", "1 2", False),
        ("yes", "YES", False),
        ("sNaN", "1", False),
    ],
)
def test_printed_answers_are_compared_as_lines_and_then_as_exact_numbers(output, wanted, same):
    assert same_lines(output, wanted) == same
