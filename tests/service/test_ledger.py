"""The ledger only grows, from any number of processes, and shows any change."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evo2 import BadInput
from evo2.core.text import digest
from evo2.service.ledger import Ledger
from evo2.service.records import Note


def filled(path, texts):
    path.write_bytes(b"")
    ledger = Ledger(path)
    return [ledger.write(Note(text=text)) for text in texts]


@given(st.lists(st.text(max_size=9), min_size=1, max_size=3), st.integers(0, 9999))
def test_a_crash_in_mid_line_loses_only_that_line(tmp_path_factory, texts, place):
    path = tmp_path_factory.getbasetemp() / "torn.jsonl"
    notes = filled(path, texts)
    path.write_bytes(cut := path.read_bytes()[: place % (path.stat().st_size + 1)])
    added = Ledger(path).write(Note(text="later"))
    whole = sum(line.count(b'"hash": "') and line.endswith(b'"}') for line in cut.split(b"\n"))
    assert Ledger(path).all(Note) == [*notes[:whole], added]


def test_writers_side_by_side_get_a_number_each(tmp_path):
    filled(path := tmp_path / "ledger.jsonl", [])
    with ThreadPoolExecutor(4) as pool:
        written = list(pool.map(lambda number: Ledger(path).write(Note(text=str(number))), range(24)))
    assert Ledger(path).all(Note) == sorted(written, key=lambda note: note.number)
    assert {note.number for note in written} == set(range(1, 25))


def test_an_editor_s_save_changes_nothing_and_an_edit_shows(tmp_path):
    notes = filled(path := tmp_path / "ledger.jsonl", ["one", "two", "three"])
    lines = path.read_bytes().splitlines()
    path.write_bytes(b"\xef\xbb\xbf" + b"\r\n\r\n".join(lines))
    assert Ledger(path).all(Note) == notes
    for changed in ([lines[0], lines[2]], [lines[0], lines[1].replace(b"two", b"2")], [lines[0], b"{", lines[1]]):
        path.write_bytes(b"\n".join(changed))
        with pytest.raises(BadInput, match="changed at entry 2"):
            Ledger(path).entries()
    path.write_text(json.dumps({"format": 2, "hash": digest("", {"format": 2})}))
    with pytest.raises(BadInput, match="has format 2"):
        Ledger(path).entries()
