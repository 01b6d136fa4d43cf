"""A run folder of each format opens whole, and goes on. Add an archive for a new format, and never remake an old one.

Each holds a `world` after two iterations against the scripted server, less its report.
"""

import json
import shutil
from pathlib import Path

import pytest

import evo2
from evo2.store.database import FORMAT
from evo2.store.run import RunStore
from support.campaign import append, by_role


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, toy):
    shutil.unpack_archive(Path(__file__).parent / f"stored/format-{request.param}.tar.xz", toy.folder)
    return toy


def test_all_of_it_is_read(stored):
    result = evo2.read_run(stored.out)
    assert [(node.id, node.parent, node.score) for node in result.nodes] == [
        ("seed", None, 0),
        ("1a", "seed", 0),
        ("1b", "1a", 1),
    ]
    assert (result.iterations[0].decision.action, bool(result.iterations[1].refusal)) == ("revise", True)
    assert (result.best, result.verdict.gain, result.verdict.shown, result.usage.executor_calls) == ("1b", 1, True, 20)
    with RunStore(stored.out) as run:
        traces = [run.trace(trial) for node in result.nodes for trial in run.trials(node.harness)]
    assert [[len(call.request["messages"]) for call in trace.calls] for trace in traces] == [[1, 3]] * len(traces)
    assert len(traces) > 20
    for what in ("harness", "exchanges", "sft", "library", "atif", "bundle"):
        evo2.export_run(stored.out, what, stored.folder / "exports" / what)
    assert "# é" in (stored.folder / "exports/harness/agent.py").read_text()
    assert evo2.verify_bundle(stored.folder / "exports/bundle", regrade=False).ok


def test_it_goes_on_and_its_replies_are_replayed(stored):
    before = evo2.read_run(stored.out)
    stored.server.script = by_role(proposer=append("a = 1"))
    result = stored.search(f"executor.base_url={json.dumps(stored.server.url)}", "search.iterations=3")
    assert ([node.id for node in result.nodes], result.nodes[:3]) == (["seed", "1a", "1b", "3a"], before.nodes)
    assert (stored.server.asked(), result.usage.executor_calls) == ([], 20)
