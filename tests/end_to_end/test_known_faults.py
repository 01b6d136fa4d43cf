"""Faults that tools of this kind are known for, where no test of a single feature shows the whole scenario."""

import json
import threading
import tracemalloc

import pytest
from typer.testing import CliRunner

import evo2
from evo2.cli.main import app
from evo2.sandboxes.backends.bubblewrap import Bubblewrap
from evo2.store.run import RunStore
from evo2.suites import guards
from support.campaign import AGENT, EXTRACT, by_role, solution, task_number

OWN = "tasks={suite: jsonl, path: own.json}"


def own_task(toy, **fields):
    (toy.folder / "own.json").write_text(json.dumps([{"id": "one", "instruction": "Mend it.", **fields}]))


def test_a_half_written_last_record_does_not_block_resuming(toy):
    third, release = threading.Event(), threading.Event()

    def held_at_the_third(request):
        if task_number(request) == 2:
            third.set()
            release.wait(60)
        return solution(request)

    toy.server.script = held_at_the_third
    with toy.start("eval", "sandbox.workers=1") as process:
        assert third.wait(60)
        process.kill()
    release.set()
    log = toy.out / "run.db-wal"
    log.write_bytes(log.read_bytes()[:-100])
    (toy.out / "run.db-shm").unlink()
    toy.server.requests.clear()
    assert [trial.score for trial in toy.eval().trials] == [1] * 4
    assert sorted(map(task_number, toy.server.requests)) in ([2, 3], [1, 2, 3])  # the torn record may be a reply


def test_a_harness_that_ignores_sigterm_and_never_ends_frees_its_worker(toy):
    toy.tasks(2)
    toy.server.script = solution
    stubborn = (
        "import os, signal\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "while 'add_0' in open(os.environ['EVO2_INSTRUCTION']).read(): pass\n"
    )
    toy.harness("import stubborn\n" + AGENT, files={"stubborn.py": stubborn})
    trials = toy.eval("sandbox.workers=1", "sandbox.timeout_s=3").trials
    assert [(trial.outcome, trial.score) for trial in trials] == [("timed_out", 0), ("finished", 1)]


def test_200_mb_on_one_line_never_lie_in_the_hosts_memory(toy):
    toy.tasks(1)
    flood = "printf head; head -c 200000000 /dev/zero; printf tail"
    toy.harness(command=f'"$EVO2_PYTHON" "$EVO2_HARNESS/agent.py"; {flood}')
    toy.server.script = lambda request: tracemalloc.start() or solution(request)
    try:
        (trial,) = toy.eval().trials
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    output = toy.trace(trial).output
    assert (
        output[:4],
        output[-4:],
    ) == ("head", "tail")
    assert 0 < peak < 50 << 20


@pytest.mark.parametrize("before", [{}, {"conftest.py": "LIMIT = 1\n"}], ids=["new", "existing"])
def test_a_hook_in_conftest_never_reaches_the_run_that_counts(toy, before):
    # The sandbox has no pytest. This command stands in for it, and passes exactly if the hook is there.
    own_task(toy, files=before, tests={"test_app.py": "assert False"}, command="grep -q hookimpl conftest.py")
    toy.harness(command="echo '@pytest.hookimpl(wrapper=True)' >> conftest.py")
    (trial,) = toy.eval(OWN).trials
    assert (trial.score, trial.flags) == (0, [guards.RUNNER_CHANGED])


def test_the_key_is_in_no_log_prompt_report_or_export_of_a_search(toy, monkeypatch):
    monkeypatch.setenv("MADE_UP_KEY", key := "made-up-key-0123456789")
    toy.harness("import os\nprint(dict(os.environ), flush=True)\n" + AGENT)
    words = ["search", str(toy.config), "--out", str(toy.out), "--set=executor.api_key_env=MADE_UP_KEY"]
    printed = CliRunner().invoke(app, words).output
    assert {request.headers["authorization"] for request in toy.server.requests} == {f"Bearer {key}"}
    for what in ("sft", "exchanges", "atif", "library", "harness"):
        evo2.export_run(toy.out, what, toy.folder / "exports" / what)
    files = [toy.out / "report.html", *(path for path in toy.folder.glob("exports/**/*") if path.is_file())]
    text = "".join([printed, *map(str, (each.body for each in toy.server.requests)), *(f.read_text() for f in files)])
    assert ("evo2-placeholder" in text, key in text) == (True, False)


def test_a_task_that_the_limits_make_unsolvable_is_blamed_on_them(toy, monkeypatch):
    monkeypatch.setattr("evo2.evaluate.unfit_tasks.cache_dir", lambda: toy.folder)
    own_task(toy, command="test -e fix && head -c 12000000 /dev/zero > big", solution={"fix": "1"})
    for disk_mb, broken in [(8, ["one"]), (64, [])]:
        out = toy.folder / f"check-{disk_mb}"
        result = evo2.check_tasks(toy.campaign(OWN, f"sandbox.disk_mb={disk_mb}"), out, repeats=1, cheats=False)
        with RunStore(out) as run:
            assert (result.broken, run.state.config.sandbox.disk_mb) == (broken, disk_mb)


def test_sandboxes_that_fail_to_start_give_no_rank_until_their_trials_are_redone(toy, monkeypatch):
    start, allowed = Bubblewrap.start, iter(range(2))  # a dry run, and one trial of three

    def flaky(backend, spec, limits):
        if spec.harness and "split" in spec.harness.files["agent.py"].text and next(allowed, None) is None:
            raise evo2.Outage("toomanyrequests: the registry's rate limit")
        return start(backend, spec, limits)

    toy.server.script = by_role(proposer=EXTRACT)
    with monkeypatch.context() as patch:
        patch.setattr(Bubblewrap, "start", flaky)
        with pytest.raises(evo2.Outage, match="rate limit"):
            toy.search("tasks.split={search: 3}")
    seed, child = evo2.read_run(toy.out).nodes
    assert sorted(trial.outcome for trial in toy.trials(child)) == ["finished", "unscored", "unscored"]
    assert (seed.score, child.score, toy.server.asked("reflector")) == (0, None, [])
    assert [node.score for node in toy.search("tasks.split={search: 3}").nodes] == [0, 1]


def test_runs_with_tests_hidden_and_shown_are_not_set_side_by_side(toy):
    exercise = toy.folder / "polyglot/python/exercises/practice/one"
    listed = {"files": {"solution": ["one.py"], "test": ["one_test.py"], "example": [".meta/example.py"]}}
    files = {".meta/config.json": json.dumps(listed), ".docs/instructions.md": "Say one."}
    for name, text in (files | dict.fromkeys(["one.py", "one_test.py", ".meta/example.py"], "assert False\n")).items():
        (exercise / name).parent.mkdir(parents=True, exist_ok=True)
        (exercise / name).write_text(text)
    toy.harness(command="true")
    runs = [
        toy.eval(
            f"tasks={{suite: polyglot, path: polyglot, options: {{tests: {tests}, tries: 1}}}}",
            "tasks.skip_broken=false",
            out=out,
        )
        for tests, out in (("hidden", toy.folder / "a"), ("shown", toy.folder / "b"))
    ]
    assert [run.protocol for run in runs] == ["polyglot: tests hidden, 1 try", "polyglot: tests shown, 1 try"]
    with pytest.raises(evo2.BadInput, match="cannot be compared"):
        evo2.audit_runs([run.run for run in runs])
