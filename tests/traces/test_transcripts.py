"""Traces as text for the evolver, and the causes of their failures. Nothing runs in a sandbox here."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evo2.core.files import text_files
from evo2.core.harness import Harness
from evo2.core.records import Cost, ModelCall, Trace, TraceAction, Trial
from evo2.search.draft import split_aims
from evo2.search.prompting.evidence import Evaluation
from evo2.search.prompting.source_files import file_list, rank_files, select_files
from evo2.traces.failures import failure_cause
from evo2.traces.timeline import timeline
from evo2.traces.transcript import full_text, shorten, transcript_entries, without_shared_opening
from support.campaign import tool_call_reply
from support.fake_openai import chat_reply
from support.traces import real_episodes, trace_of

SYSTEM = "\n".join(f"Rule {n}: work with care, and check what you change." for n in range(20))


def episode(turns, task="Fix it.", **fields):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": task}]
    for reply, result in turns:
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": result}]
    return trace_of(messages, **fields)


def browsing(count):
    return [(f"Let me read. {'Hm. ' * 100}cat file{n}.py", f"# file{n}\n" + "x = 1\n" * 400) for n in range(count)]


def test_every_turn_of_real_episodes_is_in_the_evidence_and_has_a_line_in_the_briefing(data):
    runs = [each["messages"] for each in real_episodes(data)]
    assert len(runs) == 60
    for messages in runs:
        transcript = transcript_entries(trace := trace_of(messages))
        full, short = full_text(transcript), shorten(transcript, 60_000)
        last_reply = max(at for at, message in enumerate(messages) if message["role"] == "assistant")
        assert all((message["content"] or "").strip() in full for message in messages[: last_reply + 1])
        assert all(f"Call {n + 1}, reply" in short for n in range(len(trace.calls)))
        assert len(short) <= 60_000


def test_errors_edits_and_the_parting_call_stay_whole_while_other_turns_get_a_line():
    turns = browsing(50)
    error = "Traceback (most recent call last):\n" + "  frame\n" * 100 + "KeyError: 'path'"
    edit = "Now the fix.\n" + "# because\n" * 80 + "sed -i s/a/b/ file.py"
    turns[20], turns[30] = ("python run.py", error), (edit, "")
    text = shorten(transcript_entries(episode(turns)), 25_000, key_calls=[41])
    assert (error in text, edit in text, turns[40][0] in text, turns[10][0] in text) == (True, True, True, False)
    assert all(f"cat file{n}.py" in text for n in range(50) if n not in (20, 30))


@given(st.lists(st.tuples(st.text(max_size=300), st.text(max_size=300)), max_size=20), st.integers(100, 5000))
def test_a_transcript_keeps_to_its_room(turns, chars):
    assert len(shorten(transcript_entries(episode(turns)), chars)) <= chars + 40


def test_a_shared_system_prompt_is_shown_once():
    shown = set()
    first, second = (
        full_text(without_shared_opening(transcript_entries(episode(browsing(1), task)), shown)) for task in "AB"
    )
    assert (SYSTEM in first, "Rule 7" in second) == (True, False)
    assert "[20 lines as in the trial above]\n\n=== call 1, user ===\nB" in second


def test_a_history_in_one_growing_message_is_shown_once():
    steps = [f"Step {n}: {'result ' * 60}" for n in range(30)]
    requests = [{"messages": [{"role": "user", "content": "\n".join(steps[:n])}]} for n in range(1, 31)]
    text = full_text(
        transcript_entries(
            Trace(calls=[ModelCall(key="", request=each, response=chat_reply("ok")) for each in requests])
        )
    )
    assert [text.count(f"Step {n}:") for n in range(30)] == [1] * 30


def test_a_native_tool_call_reads_as_its_command():
    call = ModelCall(key="", request={"messages": []}, response=tool_call_reply("bash", command='echo  "a"\nls'))
    assert full_text(transcript_entries(Trace(calls=[call]))) == '=== call 1, reply ===\n[bash] echo  "a"\nls\n'


def test_an_earlier_message_that_the_harness_changed_is_marked():
    trace = episode([("one", "long output"), ("two", "next"), ("three", "")])
    trace.calls[2].request["messages"][3] = {"role": "user", "content": "(elided)"}
    assert "call 3, user (changed, earlier in the history) ===\n(elided)\n\n=== call 3, user ===" in full_text(
        transcript_entries(trace)
    )


def commands(*lines, status=0):
    return [TraceAction(kind="command", input=line, status=status, after=n + 1) for n, line in enumerate(lines)]


@pytest.mark.parametrize(
    ("trace", "fields", "cause"),
    [
        (episode(browsing(5), changes={"a.py": None}), {}, "the tests fail"),
        (episode([("a", "Command timed out"), ("b", "")]), {}, "a command timed out; the tests fail"),
        (episode(browsing(5), changes={}), {}, "it changed no file"),
        (episode(browsing(1), patch=""), {}, "it changed no file, and stopped within 3 calls"),
        (episode(browsing(4), actions=commands("a", "b", "b", "b")), {}, "it repeated one action; the tests fail"),
        (episode(browsing(5), actions=commands("t", "a", "t", "b", "t")), {}, "the tests fail"),
        (episode(browsing(3), actions=commands(*"abc", status=1)), {}, "most of its commands failed; the tests fail"),
        (
            episode(browsing(1), output="Traceback\nKeyError: 3"),
            {"outcome": "crashed", "note": "exit status 1"},
            "the harness crashed: exit status 1, after KeyError",
        ),
    ],
)
def test_failures_with_the_same_feedback_are_told_apart_by_how_the_episode_went(trace, fields, cause):
    fields = {"outcome": "finished", "feedback": "the tests fail", "calls": len(trace.calls), **fields}
    assert failure_cause(Trial(harness="", task="", score=0, **fields), trace, timeline(trace)) == cause


@pytest.mark.parametrize(
    ("reason", "aims"),
    [
        ("Why.\nAims: a-1, b/2.", ["a-1", "b/2"]),
        ("**Aims:** `a-12`\nWhy.", ["a-12"]),
        ("Why.\nAims: b_2", ["b/2"]),
        ("Why.\n- aim: two words", ["two words"]),
    ],
)
def test_aims_are_whole_task_ids(reason, aims):
    ids = {task: task for task in ["a-1", "a-12", "b/2", "2", "two words"]} | {"b_2": "b/2"}
    assert split_aims(reason, ids) == ("Why.", aims)


def test_source_that_starts_the_agent_or_ran_comes_first_and_every_file_is_named():
    texts = {f"lib/util{n}.py": "x = 1\n" for n in range(300)}
    texts |= {"agent/__main__.py": "go()\n" * 50, "agent/loop.py": "step()\n" * 300, "agent/huge.py": "y = 2\n" * 9000}
    texts |= {"prompts.yaml": f"system: |\n{SYSTEM}", "harness.toml": 'command = "python -m agent"'}
    texts |= {"unused.yaml": SYSTEM[:600] + "#" * 2000}
    harness = Harness.from_files(text_files(texts))
    ran = {"agent/loop.py": 200, "agent/huge.py": 500, "lib/util7.py": 1}
    evaluation = Evaluation(0, 1, 0, 0, Cost(), 0, None, [], 0, [], [], ran, SYSTEM)
    source = select_files(harness, rank_files(harness, "", evaluation), 4000)
    shown = [file.path for file in source if file.text]
    assert [path for path in shown if path != "unused.yaml"] == [
        "harness.toml",
        "agent/__main__.py",
        "prompts.yaml",
        "agent/loop.py",
        "lib/util7.py",
    ]
    names = file_list(source, 9000)
    assert names.startswith("agent/huge.py (500 lines ran)\nin lib/: ")
    assert all(path.removeprefix("lib/") in names for path in texts.keys() - set(shown))
