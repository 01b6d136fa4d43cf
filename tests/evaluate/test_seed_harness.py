"""An upgrade may change a shipped harness. Runs that began from the old one go on."""

import shutil

import pytest

import evo2
from evo2.core import harness
from evo2.core.paths import data_dir
from support.campaign import solution


def test_a_run_resumes_with_the_copy_that_it_began_from(toy, monkeypatch):
    shutil.copytree(data_dir("harness_library") / "harnesses", toy.folder / "harnesses")
    monkeypatch.setattr(harness, "data_dir", lambda name: toy.folder)
    toy.server.script = solution
    toy.eval("harness=library:raw", "budget.tokens=20")
    (toy.folder / "harnesses/raw/agent.py").write_text("raise SystemExit(1)")
    result = toy.eval("harness=library:raw")
    assert (result.score, len(result.trials), len(toy.server.requests)) == (1, 4, 4)
    with pytest.raises(evo2.BadInput, match="another harness"):
        toy.eval("harness=library:extract")
