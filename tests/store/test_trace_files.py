"""A trace's file stores a conversation once, and gives it back whole."""

import gzip
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evo2.core.records import ModelCall, Trace
from evo2.store import traces
from evo2.store.delta_encoding import DeltaEncoder, decode

MESSAGES = st.lists(st.fixed_dictionaries({"content": st.sampled_from(["a", "b", "\ud800", None])}), max_size=5)
REQUESTS = st.fixed_dictionaries({"messages": MESSAGES}, optional={"tools": st.sampled_from([None, [], [{"a": 1}]])})


def trace_of(requests):
    return Trace(
        calls=[ModelCall(key=str(n), request=each, response={}) for n, each in enumerate(requests)], output="end"
    )


@given(st.lists(REQUESTS, max_size=12))
def test_any_calls_come_back_as_they_were(tmp_path_factory, requests):
    path = tmp_path_factory.getbasetemp() / "trace"
    path.write_bytes(traces.pack(trace_of(requests)))
    assert traces.read(path) == (trace_of(requests), "")


def test_two_long_conversations_in_turn_are_each_stored_once(tmp_path):
    rng = random.Random(0)
    conversations = [[{"content": rng.randbytes(2000).hex()} for _ in range(40)] for _ in range(2)]
    tools = [{"description": rng.randbytes(5000).hex()}]
    trace = trace_of(
        {"messages": conversation[:turn], "tools": tools} for turn in range(1, 41) for conversation in conversations
    )
    (tmp_path / "trace").write_bytes(packed := traces.pack(trace))
    assert len(gzip.decompress(packed)) < 1.15 * len(json.dumps([conversations, tools]))
    assert traces.read(tmp_path / "trace") == (trace, "")


WORDS = ["def", "return", "self", '"quoted"', "é", "\ud83d", "back\\slash", "\n", "x" * 60]
HISTORIES = {
    "one growing message": lambda turns: {"messages": [{"content": "\n".join(turns)}]},
    "one growing line": lambda turns: {"messages": [{"content": [{"text": " ".join(turns).replace("\n", "")}]}]},
    "newest first": lambda turns: {"messages": [{"content": "\n".join(turns[::-1])}]},
    "a sliding window": lambda turns: {"messages": [{"content": turn} for turn in turns[:1] + turns[1:][-40:]]},
    "a step counter": lambda turns: {"messages": [{"content": turn} for turn in (f"Step {len(turns)}", *turns)]},
    "old results hidden": lambda turns: {
        "messages": [{"content": turn} for turn in ["(hidden)"] * len(turns[:-20]) + turns[-20:]]
    },
    "a field that is not messages": lambda turns: {"messages": [], "input": turns},
}


@pytest.mark.parametrize("kind", HISTORIES)
def test_a_trace_grows_with_what_is_new_however_the_history_is_sent(tmp_path, kind):
    rng = random.Random(kind)
    turns = ["".join(f"{rng.choice(WORDS)} {rng.getrandbits(32)} " for _ in range(100)) for _ in range(60)]
    trace = trace_of(HISTORIES[kind](turns[:count]) for count in range(1, 61))
    (tmp_path / "trace").write_bytes(packed := traces.pack(trace))
    assert len(gzip.decompress(packed)) < 2 * len(json.dumps(turns))
    assert traces.read(tmp_path / "trace") == (trace, "")


@pytest.mark.parametrize("seed", range(20))
def test_texts_that_are_cut_and_spliced_at_random_come_back_as_they_were(seed):
    rng, encoder, texts = random.Random(seed), DeltaEncoder(3), []
    for _ in range(15):
        parts = [" ".join(rng.choices(WORDS[: rng.randint(1, 9)], k=rng.randrange(300))) for _ in range(2)]
        parts += [old[rng.randint(0, len(old)) :][:3000] for old in rng.sample(texts, min(3, len(texts)))]
        text = "".join(rng.sample(parts, len(parts)))
        assert decode(encoder.encode(text), texts) == text
        texts.append(text)


def test_pieces_cannot_unfold_past_the_limit(tmp_path):
    calls = [{"key": "", "response": {}, "request": {"a": "x" * 100_000}}]
    calls += [{"key": "", "response": {}, "pieces": ['{"a": "', *[[0, 7, 100_000]] * 100_000, '"}']}]
    (tmp_path / "trace").write_bytes(gzip.compress(json.dumps({"calls": calls}).encode()))
    trace, note = traces.read(tmp_path / "trace", 8 << 20)
    assert (len(trace.calls), "is over 8 MB" in note) == (1, True)


@pytest.mark.parametrize("pieces", [[[1, 0, 2]], [[-1, 0, 2]], [[0, 0, 99]], [[0, "0", 2]], [[0]], ["[]"], None, [7]])
def test_a_call_with_nonsense_for_pieces_ends_what_is_read(tmp_path, pieces):
    calls = [{"key": "", "response": {}, "request": {}}, {"key": "", "response": {}, "pieces": pieces}]
    (tmp_path / "trace").write_bytes(gzip.compress(json.dumps({"calls": calls}).encode()))
    trace, note = traces.read(tmp_path / "trace")
    assert (len(trace.calls), "damaged" in note) == (1, True)


def test_a_small_file_cannot_unfold_past_the_limit(tmp_path):
    (tmp_path / "trace").write_bytes(traces.pack(trace_of([{"messages": [{"content": "x" * 100_000}]}] * 500)))
    trace, note = traces.read(tmp_path / "trace", 1 << 20)
    assert (len(trace.calls), "is over 1 MB" in note) == (11, True)


@pytest.mark.parametrize("shares", [[5, 1, []], [0, "1", []], [0, 1, ["absent"]], [0], None, [0, 1, [[]]]])
def test_a_call_that_shares_nonsense_ends_what_is_read(tmp_path, shares):
    fields = json.loads(gzip.decompress(traces.pack(trace_of([{"messages": [{"content": "a"}]}] * 2))))
    fields["calls"][1]["shares"] = shares
    (tmp_path / "trace").write_bytes(gzip.compress(json.dumps(fields).encode()))
    trace, note = traces.read(tmp_path / "trace")
    assert (len(trace.calls), "damaged" in note) == (1, True)
