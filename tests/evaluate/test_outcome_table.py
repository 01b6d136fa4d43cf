"""Outcome tables with the titles, notes and remarks that people add in a spreadsheet."""

import pytest

import evo2
from evo2.evaluate.outcome_table import read_outcomes

TABLE = "system,a,b\nx,1,0.5\ny,,0\n"
SAVED = {
    "a title": "Results, as of May; final\n\n" + TABLE,
    "a title padded by the spreadsheet": "Results;;\nBy:;Ann;\n;;\nsystem;a;b\nx;1;0,5\ny;;0\n",
    "a sep line": "\ufeffsep=|\r\nsystem|a|b\r\nx|1|0,5\r\ny||0\r\n",
    "remarks last": 'system,a,b,notes\nx,1,0.5,"slow, but good"\ny,,0\n',
    "remarks first": "system,model,a,b\nx,large,1,0.5\ny,7,,0\n",
    "names last, under a row of units": "a,b,system\n-,-,\n1,0.5,x\n,0,y\n",
    "a failed look-up": "system,a,b\nx,1,0.5\ny,#N/A,0\n",
    "remarks with no heading": "system,a,b\nx,1,0.5,rerun\ny,,0\n",
    "a margin, a spacer and a note": ",system,a,,b\n,x,100%,,50%\n,y,,,0%\n\nFrom our runs\n",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_what_surrounds_the_scores_is_passed_over(tmp_path, content):
    (tmp_path / "t.csv").write_text(content)
    assert read_outcomes(tmp_path / "t.csv").as_csv() == TABLE


def test_task_ids_that_look_like_scores_are_still_the_header(tmp_path):
    (tmp_path / "t.csv").write_text("Results\nsystem,0,1,2\nx,1,0,1\n")
    assert read_outcomes(tmp_path / "t.csv").as_csv() == "system,0,1,2\nx,1,0,1\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Title\nsystem,a,b\nx,1,oops\ny,0,1\n", "line 3: b has 'oops'"),
        ("system,a,b\nx,pass,fail\n", "line 2: a has 'pass'"),
        ("system,a,b\nx,1,0,1\n", "line 2 has 3 scores for 2 tasks"),
    ],
)
def test_a_mistake_is_not_taken_for_a_remark(tmp_path, content, cause):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(evo2.BadInput, match=cause):
        read_outcomes(tmp_path / "t.csv")
