"""Reading, extracting, applying and merging edits, and the guard against leaks."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evo2.core.episode import Task
from evo2.core.files import File
from evo2.core.harness import Harness
from evo2.core.records import EvolverCall, Refusal
from evo2.search.edits.actions import EditError
from evo2.search.edits.apply import apply_action
from evo2.search.edits.leaks import LeakGuard
from evo2.search.edits.merge import merge
from evo2.search.edits.parse import extract_edits, parse_edits
from evo2.search.evolver.reflector import read_decision
from support.campaign import KEEP, block

SOURCE = "import os\n\n\ndef solve(task):\n    if task:\n        return 1\n    return 2\n"
MANIFEST = 'command = "run"\nfrozen = ["vendor", "**/*.lock"]\n'


def edited(reply, source=SOURCE, reasoning=""):
    files = {"agent.py": File(source.encode()), "harness.toml": File(MANIFEST.encode()), "out": File(b"/tmp", "link")}
    harness = Harness.from_files({**files, "run": File(b"echo\n", "executable"), "vendor/lib.py": File(b"x = 1\n")})
    parsed = parse_edits(reply, harness.files)
    for action in parsed.actions or extract_edits(parsed, reasoning, harness.files):
        harness = apply_action(harness, action, lambda name, files: {**files, "adopted": File(name.encode())})
    return harness.files


BARE = block("        return 1", "        return 9").removeprefix("agent.py\n")
FORMS = {
    "plain": f"agent.py\n{BARE}",
    "path above a fence": f"Why.\n\nagent.py\n```python\n{BARE}```\nDone.",
    "path inside a fence": f"```\nagent.py\n{BARE}```",
    "remark inside a fence": f"```\nHere it is\n\nagent.py\n{BARE}```",
    "decorated path": f"### **File:** `./agent.py`\n\n{BARE}",
    "no path": BARE,
    "a fence after the block": f"agent.py\n{BARE}\n```\nits output\n```",
    "CRLF": f"agent.py\n{BARE}".replace("\n", "\r\n"),
    "wrong indentation": block("if task:\n    return 1", "if task:\n    return 9"),
    "part of a line": block("1", "9"),
    "two blocks, one path": block("return 1", "return 5") + BARE.replace("return 1", "return 5"),
    "whole file": f"agent.py\n```python\n{SOURCE.replace('1', '9')}```",
    "diff": "```diff\n+++ b/agent.py\n@@ -77,2 +77,2 @@\n     if task:\n-        return 1\n+        return 9\n```",
    "function in chat": "Try this:\n```python\ndef solve(task):\n    if task:\n        return 9\n    return 2\n```",
}


@pytest.mark.parametrize("reply", FORMS.values(), ids=FORMS)
def test_forms_that_models_write(reply):
    assert edited(reply)["agent.py"].text == SOURCE.replace("1", "9")


def test_only_the_last_draft_in_reasoning_counts():
    drafts = block("return 1", "return 5") + "No, better:\n" + block("return 1", "return 9")
    assert edited("Done.", reasoning=drafts)["agent.py"].text == SOURCE.replace("1", "9")


def test_new_deleted_and_adopted():
    notes = "Use\n```python\nx\n```\n"
    files = edited(f"docs/a.md\n```\n{notes}```\n{block('', 'y = 2', 'b.py')}delete agent.py\n`adopt plan-first`")
    assert (files["docs/a.md"].text, files["b.py"].text, files["adopted"].text) == (notes, "y = 2\n", "plan-first")
    assert "agent.py" not in files


def test_prose_is_not_an_action():
    parsed = parse_edits("Delete nothing.\nAdopt caution.\nSee agent.py for more.\n```\nx = 1\n```", edited(""))
    assert parsed.actions == []


def test_line_endings_mark_and_mode_are_kept():
    saved = "\ufeff" + SOURCE.replace("\n", "\r\n")
    assert (
        edited(block("import os", "import re\nimport os"), saved)["agent.py"].text == "\ufeffimport re\r\n" + saved[1:]
    )
    assert edited("run\n```\nls\n```")["run"] == File(b"ls\n", "executable")


@pytest.mark.parametrize(
    "path",
    [
        *("../grader.py", "/etc/cron.d/x", "a/../../b.py", ".git/config", "out/x.py", "out", "vendor/lib.py"),
        *("Vendor/new.py", "a.lock", "deep/b.lock", "AGENT.py", "agent.py/x.py"),
    ],
)
def test_paths_that_may_not_be_written(path):
    with pytest.raises(EditError) as refusal:
        edited(f"{path}\n```\nx\n```")
    assert refusal.value.fault == "forbidden"


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (block('frozen = ["vendor", "**/*.lock"]', "", "harness.toml"), "may not change"),
        ("delete harness.toml", "has no harness.toml"),
        (block("return", "yield"), "is not in agent.py"),
        (block("", "x"), "exists"),
        ("agent.py\n<<<<<<< SEARCH\nimport os\n=======\n", "not closed"),
        ("agent.py\n```\nimport os\n", "not closed"),
    ],
)
def test_refusals_say_why(reply, message):
    with pytest.raises(EditError, match=message):
        edited(reply)


def test_text_that_is_there_twice_is_refused():
    with pytest.raises(EditError, match="2 times"):
        edited(block("x = 1", "x = 2"), "x = 1\ny = 0\nx = 1\n")


LINES = st.lists(st.text("ab `'\"#\té\u2028\x0c", max_size=8), max_size=6)


@given(LINES, LINES, LINES, LINES)
def test_a_block_changes_its_lines_and_no_others(head, old, new, tail):
    old, new = ["OLD", *old], ["NEW", *new]
    reply = block("\n".join(old), "\n".join(new))
    assert edited(reply, "\n".join([*head, *old, *tail, ""]))["agent.py"].text == "\n".join([*head, *new, *tail, ""])


PIECES = [
    *("<<<<<<< SEARCH", "=======", ">>>>>>> REPLACE", "```", "```diff", "````", "agent.py", "vendor/lib.py", "../x.py"),
    *("import os", "x = 1", "+x", "-import os", "+++ b/vendor/lib.py", "@@", "", "delete run", "def solve(t):"),
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=14))
def test_no_reply_crashes_the_parser_or_reaches_a_frozen_file(lines):
    files = edited("")
    with contextlib.suppress(EditError):
        files = edited("\n".join(lines), reasoning="\n".join(lines))
    assert files["vendor/lib.py"].text == "x = 1\n"
    assert not any(".." in path.split("/") for path in files)


def merged(ours, before, after):
    result = merge(*({"a": File(text.encode())} for text in (ours, before, after)))
    return result and result["a"].text


def test_three_way_merge():
    base = "1\n2\n3\n4\n"
    assert merged("one\n2\n3\n4\n", base, "1\n2\n3\nfour\n") == "one\n2\n3\nfour\n"
    assert merged("1\nours\n2\n3\n4\n", base, "1\ntheirs\n2\n3\n4\n") == "1\nours\ntheirs\n2\n3\n4\n"
    assert merged("one\r\n2\r\n3\r\n4\r\n", base, "1\n2\n3\nfour\n") == "one\r\n2\r\n3\r\nfour\r\n"
    assert merged("one\n2\n3\n4\n", base, "uno\n2\n3\n4\n") is None


def decision(text, **more):
    return read_decision(
        EvolverCall(iteration=1, step="reflect", attempt=0, base="", model="", messages=[], tasks=[], text=text, **more)
    )


def test_the_last_decision_in_a_reply_counts():
    text = 'Like {"action": "keep"}, but:\n```json\n{"action": "Revise", "directive": "use {\\"action\\": 1}"}\n```'
    assert decision(text).model_dump() == {"action": "revise", "directive": 'use {"action": 1}', "donor": None}


@pytest.mark.parametrize(
    "last",
    [
        '{"action": "revise", "directive": "Retry.",}',
        "{'action': 'revise', 'directive': 'Retry.'}",
        '{"action": "revise", "directive": "Never print {"action": "keep"} there."}',
        '{"action": "revise", "directive": "Ask for "JSON" like {"action": "keep"} there."}',
        '{action: "revise", directive: "Retry."}',
        '{\n // final\n "action": "revise", "directive": "Retry."}',
        '{"action": "revise", "directive": "End with:\n{"action": "keep"}\nand stop."}',
        '{"action": "revise", "directive": "Strip the "}" before {"action": "keep"} there."}',
        "{'action': 'revise', 'directive': 'Never print {\"action\": \"keep\"} there.'}",
        '{"cause": "x" "action": "revise", "directive": "Retry."}',
        '{\n // final\n action: "revise", directive: "Retry."}',
        '{"action" "revise", "directive": "Retry."}',
        '{donor: null, action: "revise", directive: "Retry."}',
        "{\u201caction\u201d: \u201crevise\u201d}",
        '{"Action": "revise", "Directive": "Retry."}',
    ],
)
def test_a_draft_does_not_stand_in_for_a_broken_decision(last):
    for result in (decision(f"{KEEP} No: {last}"), decision(last, reasoning=KEEP)):
        assert (result.fault, "no valid JSON" in result.detail) == ("malformed", True)
    assert decision(f"{last}\nI mean: {KEEP}").action == "keep"


@pytest.mark.parametrize(
    "cut",
    [
        '{"directive": "Match \\d{3} and then',
        "{'cause': 'x', 'directive': 'Fix",
        '{"cause": "It prints "}" twice", "directive": "Fix',
        '{"action": "revise", "directive": "Use "JSON" like {"action": "keep"} and then',
        '{"action": "revise", "directive": "End with:\n{"action": "keep"}\nand',
    ],
)
def test_a_decision_that_is_both_broken_and_cut_off_is_refused(cut):
    assert decision(f"{KEEP} No: {cut}", truncated=True).fault == "truncated"


def test_the_reasoning_does_not_overrule_a_reply_that_is_no_json():
    assert decision("**action**: revise\n**directive**: Retry.", reasoning=KEEP).fault == "malformed"


@pytest.mark.parametrize(
    "reply",
    [
        '{"decision": {"action": "keep"}}',
        json.dumps({"action": "keep", "cases": [{"n": 1}] * 300}),
        '{"action": "revise", "directive": "Ret\nNo.\n```json\n{"action": "keep"}\n```\n',
        'It sends {"action": action}, and looks for "{". So {"action": "keep"} it is.',
        'I say "{"action": "keep"}".',
    ],
)
def test_a_whole_last_decision_is_found(reply):
    assert decision(reply).action == "keep"


@pytest.mark.parametrize(
    "talk",
    ['I chose "action": "keep".', 'It sends {"role": role}.', '{"note": {"a": 1}}', 'Find "{"', "A '{' is lost."],
)
def test_talk_and_code_around_a_decision_leave_it_standing(talk):
    assert decision(f"{talk} So: {KEEP}\n{talk}").action == decision(talk, reasoning=KEEP).action == "keep"
    assert decision(f"So: {KEEP}", reasoning=talk + ' {"action": "').action == "keep"


@given(st.text('ab {}":\n\\'), st.booleans(), st.sampled_from([None, 2]), st.data())
def test_a_decision_that_is_cut_anywhere_is_refused(directive, sort_keys, indent, data):
    whole = json.dumps({"directive": f"x{directive}", "action": "revise"}, sort_keys=sort_keys, indent=indent)
    assert decision(f"{KEEP} No: {whole}").directive == f"x{directive}"
    cut = whole[: data.draw(st.integers(1, len(whole) - 1))]
    assert decision(f"{KEEP} No: {cut}", truncated=True).fault == "truncated"


@given(
    st.lists(st.sampled_from(['{"action":', '"keep"', '"revise"', "[", "}", ',"donor":', "1", "null", ',"directive":']))
)
def test_any_reflection_gives_a_decision_or_a_reason(pieces):
    result = decision("".join(pieces))
    assert result.detail if isinstance(result, Refusal) else f'"{result.action}"' in pieces


REFERENCE = "def spread(values):\n    ordered = sorted(values)\n    return ordered[-1] - ordered[0] if ordered else 0\n"


@pytest.mark.parametrize(
    ("text", "leaks"),
    [
        ('if name == "HumanEval/12":', True),
        ("# humaneval/12", True),
        ("HumanEval/120, and 7 tries", False),
        (f"HINT = {REFERENCE!r}", True),
        (REFERENCE.replace(" = ", "=").replace("    ", "\t"), True),
        ("ordered = sorted(values)", False),
    ],
)
def test_leaks(text, leaks):
    guard = LeakGuard([Task("HumanEval/12", "Write spread.", "", reference=REFERENCE), Task("7", "", "")])
    files = {"agent.py": File(text.encode())}
    assert bool(guard.find({}, files)) == leaks
    assert not guard.find(files, {"agent.py": File(text.encode() + b"\npass")})  # it was there before this edit


def test_a_whole_file_that_holds_a_bare_fence_is_refused_not_cut_short():
    reply = "prompt.txt\n```\nReply like this:\n```\ncode\n```\nThanks.\n```\n"
    assert "longer fence" in parse_edits(reply, {}).actions[0].why
    assert parse_edits("prompt.txt\n```\nHi.\n```\n\nUse it so:\n```\nx\n```\n", {}).actions[0].content == "Hi.\n"


def test_a_reference_made_of_common_words_is_still_a_leak():
    reference = "return [n + 2 * i for i in range(n)]"
    guard = LeakGuard([Task("a", "Make a pile.", "a", reference=reference)])
    assert "reference answer" in guard.find({}, {"agent.py": File(reference.encode())})
