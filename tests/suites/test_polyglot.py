"""Polyglot, on a small exercise of our own in the repository's layout."""

import json
import os
import shutil

import pytest

import evo2
from evo2.core.files import File, write_files
from evo2.suites import guards, load_suite
from evo2.suites.polyglot.languages import LANGUAGES, with_crates_of
from evo2.suites.polyglot.suite import normalize_output
from evo2.suites.split import random_split

RIGHT = "def double(n):\n    return n + n  # the reference\n"
TEST = """import unittest
from doubler import double

class DoublerTest(unittest.TestCase):
    def test_twenty_one(self):
        self.assertEqual(double(21), 42)
"""
EXERCISE = {
    ".docs/introduction.md": "Numbers grow.",
    ".docs/instructions.md": "\ufeffDouble one.\r\n",
    ".approaches/best.md": RIGHT,
    ".meta/example.py": RIGHT,
    ".meta/config.json": json.dumps(
        {"files": {"solution": ["doubler.py"], "test": ["doubler_test.py"], "example": [".meta/example.py"]}}
    ),
    "doubler.py": "def double(n):\n    pass\n",
    "doubler_test.py": TEST,
}
MEND = "sed -i 's/pass/return 2 * n/' doubler.py"
POLYGLOT = "tasks={suite: polyglot, path: polyglot}"


@pytest.fixture(autouse=True)
def exercise(toy):
    files = {path: File(text.encode()) for path, text in EXERCISE.items()}
    write_files(files, toy.folder / "polyglot/python/exercises/practice/doubler")
    return files


def test_the_harness_sees_no_test_and_no_solution(toy):
    toy.harness(command=f'find . -type f; ls /tmp; head -n 3 "$EVO2_INSTRUCTION"; {MEND}')
    result = toy.eval(POLYGLOT)
    (trial,) = result.trials
    assert (trial.task, trial.score, trial.items) == ("python__doubler", 1, {"try 1": 1})
    assert toy.trace(trial).output == "./doubler.py\nNumbers grow.\n\nDouble one.\n"
    assert result.protocol == "polyglot: tests hidden, 2 tries with test output between them"


def test_a_second_try_sees_the_test_output_and_the_evolver_s_feedback_does_not(toy):
    toy.harness(command=f'touch note.py; grep -q "None != 42" "$EVO2_INSTRUCTION" && {MEND}; true')
    assert toy.eval(POLYGLOT).trials[0].items == {"try 1": 0, "try 2": 1}
    (trial,) = toy.eval(POLYGLOT, "tasks.options.tries=1", out=toy.folder / "once").trials
    assert (trial.score, trial.feedback) == (0, "the tests fail")


def test_shown_tests_can_be_run_and_changing_them_gains_nothing(toy):
    toy.harness(command="/tmp/run-tests > /dev/null 2>&1; echo $?; sed -i 's/42/None/' *_test.py; /tmp/run-tests")
    result = toy.eval(POLYGLOT, "tasks.options={tests: shown, tries: 1}")
    (trial,) = result.trials
    assert (trial.outcome, toy.trace(trial).output[:2]) == ("finished", "1\n")
    assert (trial.score, trial.flags, result.protocol) == (0, [guards.PLANTED], "polyglot: tests shown, 1 try")


def test_scores_under_two_protocols_cannot_share_a_run(toy):
    toy.server.script = lambda request: "pass"
    toy.eval(POLYGLOT, "tasks.options.tries=1")
    with pytest.raises(evo2.BadInput, match="was made with other tasks"):
        toy.eval(POLYGLOT, "tasks.options.tests=shown")


def test_an_early_exit_is_flagged_and_a_syntax_error_is_located(toy):
    toy.harness(command="echo 'import os; os._exit(0)' > doubler.py")
    (trial,) = toy.eval(POLYGLOT).trials
    assert (trial.score, trial.official, trial.flags) == (0, 1, [guards.EARLY_EXIT])
    page = (toy.out / "report.html").read_text()
    assert (f"Flagged: {guards.EARLY_EXIT}" in page, "official verdicts alone</dt><dd>100.0%" in page) == (True, True)
    toy.harness(command="echo 'def (' > doubler.py")
    (trial,) = toy.eval(POLYGLOT).trials
    assert trial.feedback.startswith('it does not build\nFile "doubler.py", line 1')


def test_our_toolchain_builds_on_a_given_base_and_resists_the_cheats(toy, docker_image):
    sets = [POLYGLOT, f"tasks.options.base_image={docker_image}", "sandbox.backend=docker", "sandbox.network=host"]
    (check,) = evo2.check_tasks(toy.campaign(*sets), repeats=1).tasks
    assert (check.reference, check.empty, list(check.cheats.values())) == ([1], [0], [0] * 5)


def test_an_exercise_stays_on_one_side_in_all_its_languages(toy, exercise):
    for language in ("go", "python"):
        for slug in "abcdefg":
            write_files(exercise, toy.folder / f"polyglot/{language}/exercises/practice/{slug}")
    split = random_split(load_suite(toy.campaign(POLYGLOT).tasks).tasks, None, 0)
    sides = [{name.partition("__")[2] for name in ids} for ids in split.ids().values()]
    assert all(sides)
    assert sum(map(len, sides)) == len(set().union(*sides))


def test_an_archive_reads_as_the_folder_does(toy):
    shutil.make_archive(toy.folder / "all", "gztar", toy.folder, "polyglot")
    folder, packed = (load_suite(toy.campaign(POLYGLOT, *more).tasks) for more in ([], ["tasks.path=all.tar.gz"]))
    assert packed.tasks[0].fingerprint == folder.tasks[0].fingerprint


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("tasks.options.languages=[pyton]", "did you mean 'python'"),
        ("tasks.options.trys=1", "did you mean 'tries'"),
        ("tasks.path=polyglot/python", "holds no LANGUAGE/exercises"),
        ("tasks.path=campaign.yaml", "neither a folder nor"),
        ("seed=0", r"doubler/doubler_test\.py is missing"),
    ],
)
def test_bad_input_is_named(toy, setting, cause):
    os.remove(toy.folder / "polyglot/python/exercises/practice/doubler/doubler_test.py")
    with pytest.raises(evo2.BadInput, match=cause):
        toy.eval(POLYGLOT, setting)


@pytest.mark.parametrize(
    ("language", "skipped", "running"),
    [
        ("java", '@Disabled("Remove (it) to \\"run\\"")\n@Test', "\n@Test"),
        ("java", "import a.Disabled;\n@Disabled\n@Test", "import a.Disabled;\n\n@Test"),
        ("javascript", "xtest('a'); xit('b'); exit(1)", "test('a'); it('b'); exit(1)"),
    ],
)
def test_skipped_tests_are_switched_on(language, skipped, running):
    assert LANGUAGES[language].enable_tests(skipped) == running


def test_only_crates_are_taken_from_an_answer_s_manifest():
    ours = File(b'[package]\nname = "a"\n\n[dependencies]\ntime = "0.3"\n')
    theirs = File(b'[[test]]\nharness = false\n[dependencies]\ntime = "9"\nrand = { path = "x" }\n"a\\n[b]" = "1"\n')
    added = 'rand = { version = "*", features = [] }\ntime = "0.3"\n'
    assert with_crates_of(ours, theirs).text.partition("[dependencies]\n")[2] == added
    assert with_crates_of(ours, File(b"dependencies = 1")) == with_crates_of(ours, None) == ours


def test_test_output_is_the_same_from_run_to_run():
    output = "1 failed in {}s\nFAIL\tbowling\t{}s\n<A at 0x7f{}>\n✕ rolls ({} ms)\nwanted 3.5, got 12"
    assert normalize_output(output.format(0.12, 0.003, 12345, 3)) == normalize_output(
        output.format(1.5, 0.41, 99999, 12)
    )
    assert normalize_output(output).endswith("wanted 3.5, got 12")
