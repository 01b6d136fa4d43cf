"""Diffs as the viewer marks them."""

import difflib

from hypothesis import given
from hypothesis import strategies as st

from evo2.core.records import ModelCall
from evo2.report.viewer.diffs import MAX_DIFF_LINES, parse_diff, request_diff

LINES = st.lists(st.sampled_from(["a", "b", "", "-- a", "++ b", "@@ -1", "(note)", "diff --git a/a b/a"]), max_size=12)


def call(*texts, **settings):
    messages = [{"role": "user", "content": text} for text in texts]
    return ModelCall(key="", request={"messages": messages, **settings}, response={})


def test_changed_lines_that_look_like_headers_are_still_changes():
    header = "diff --git a/a b.sql b/a b.sql\nindex 1..2 100644\n--- a/a b.sql\n+++ b/a b.sql\n@@ -1 +1 @@\n"
    diff = parse_diff(header + "--- old\n+++ new\n")
    assert diff.lines == [("file", "a b.sql"), ("hunk", "@@ -1 +1 @@"), ("removed", "--- old"), ("added", "+++ new")]
    assert not diff.clipped
    assert parse_diff(header + "+" + "x" * 100_000).clipped
    assert len(parse_diff(header + "+x\n" * 50_000).lines) == MAX_DIFF_LINES


@given(LINES, LINES)
def test_a_diff_with_no_git_header_names_its_file_and_counts_its_lines(old, new):
    patch = "\n".join(difflib.unified_diff(old, new, "a/x.py", "b/x.py", lineterm="", n=20))
    diff = parse_diff(patch)
    assert diff.added - diff.removed == len(new) - len(old)
    assert [text for kind, text in diff.lines if kind == "file"] == ["x.py"] * (old != new)


def test_a_patch_that_is_no_diff_is_shown_as_it_is():
    assert parse_diff("I could not\n-do it").lines == [("same", "I could not"), ("same", "-do it")]


@given(LINES, LINES)
def test_two_requests_differ_in_their_diff_exactly_if_they_differ(old, new):
    diff = request_diff(call("shared", *old, "end"), call("shared", *new, "end"))
    assert (bool(diff.lines), diff.added - diff.removed) == (old != new, 2 * (len(new) - len(old)))


def test_a_request_s_settings_and_tools_are_compared():
    diff = request_diff(
        call("x", temperature=0, tools=[{"name": "a"}]), call("x", temperature=1, tools=[{"name": "b"}])
    )
    changed = [text.replace(" ", "") for kind, text in diff.lines if kind in ("file", "added", "removed")]
    assert changed == ["settings", "-temperature:0", "+temperature:1", '-"name":"a"', '+"name":"b"']
