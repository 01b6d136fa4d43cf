"""The guest's JSON must agree with the host's."""

import json
import runpy

from hypothesis import given
from hypothesis import strategies as st

from evo2.core.paths import data_dir

LIGHT = runpy.run_path(str(data_dir("sandbox") / "guest/light_json.py"))
# A file name that is not UTF-8 arrives with low surrogates.
TEXT = st.text(st.characters(codec="utf-8") | st.just("\udce9"))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
)


@given(VALUES)
def test_it_reads_and_writes_what_json_does(value):
    written = json.dumps(value).encode()
    assert LIGHT["dumps"](value) == written
    assert LIGHT["loads"](written) == value
