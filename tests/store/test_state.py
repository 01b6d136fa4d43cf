"""Typed run state."""

import pytest

from evo2.core.errors import BadInput
from evo2.core.records import Verdict
from evo2.store.run import RunStore
from evo2.store.state import check_unchanged


@pytest.fixture
def run(tmp_path):
    with RunStore(tmp_path, writable=True) as run:
        yield run


def test_a_reader_sees_each_value_at_once_and_with_its_type(run):
    verdict, shown = Verdict(gain=0.5, note="half a pair \ud800"), [{"instruction": "\ud800"}]
    run.state.verdict, run.state.shown_tasks, run.state.warnings = verdict, shown, ["\ud800"]
    run.state.served_models["scope"] = ["name"]
    with RunStore(run.folder) as reader:
        state = reader.state
        assert (state.verdict, state.shown_tasks, state.warnings) == (verdict, shown, ["\ud800"])
        assert (state.served_models["scope"], state.served_models["other"]) == (["name"], [])


def test_a_default_is_not_shared_between_reads(run):
    run.state.warnings.append("lost")
    run.state.identity["lost"] = True
    assert (run.state.warnings, run.state.identity, run.state.split.test) == ([], {}, [])


def test_a_failed_transaction_undoes_the_ones_inside_it(run):
    with pytest.raises(ZeroDivisionError), run.db.transaction():
        run.state.end("budget", "budget.usd")
        raise ZeroDivisionError
    assert (run.state.stopped, run.state.stopped_because) == (None, "")


@pytest.mark.parametrize("text", ["{", '"many"'])
def test_a_damaged_value_is_bad_input(run, text):
    run.db.rows("REPLACE INTO meta VALUES ('looks', ?)", text)
    with pytest.raises(BadInput, match="no usable 'looks'"):
        _ = run.state.looks


def test_a_changed_setting_is_named_with_its_old_value_unless_that_is_a_hash(tmp_path):
    check_unchanged(tmp_path, {"seed": 1}, {"seed": 1, "added later": 2})
    with pytest.raises(BadInput, match=r"another seed \(it was 1\); change that back"):
        check_unchanged(tmp_path, {"seed": 1}, {"seed": 2})
    with pytest.raises(BadInput, match="other tasks; change that back"):
        check_unchanged(tmp_path, {"tasks": "a" * 20}, {})
