"""A trace's file stores a conversation once, and gives it back whole."""

import gzip
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evo2.core.records import Call, Trace
from evo2.store import traces

MESSAGES = st.lists(st.fixed_dictionaries({"content": st.sampled_from(["a", "b", "\ud800", None])}), max_size=5)
REQUESTS = st.fixed_dictionaries({"messages": MESSAGES}, optional={"tools": st.sampled_from([None, [], [{"a": 1}]])})


def trace_of(requests):
    return Trace(calls=[Call(key=str(n), request=each, response={}) for n, each in enumerate(requests)], output="end")


@given(st.lists(REQUESTS, max_size=12))
def test_any_calls_come_back_as_they_were(tmp_path_factory, requests):
    path = tmp_path_factory.getbasetemp() / "trace"
    path.write_bytes(traces.pack(trace_of(requests)))
    assert traces.read(path) == (trace_of(requests), "")


def test_two_long_conversations_in_turn_are_each_stored_once(tmp_path):
    rng = random.Random(0)
    talks = [[{"content": rng.randbytes(2000).hex()} for _ in range(40)] for _ in range(2)]
    tools = [{"description": rng.randbytes(5000).hex()}]
    trace = trace_of({"messages": talk[:turn], "tools": tools} for turn in range(1, 41) for talk in talks)
    (tmp_path / "trace").write_bytes(packed := traces.pack(trace))
    assert len(gzip.decompress(packed)) < 1.15 * len(json.dumps([talks, tools]))
    assert traces.read(tmp_path / "trace") == (trace, "")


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
