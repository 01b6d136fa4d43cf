"""A tiny model through the whole of EvoTIDE, on real TRL, with rewards from real sandboxes."""

import hashlib
import shutil
import signal
import subprocess
import time

import pytest

import evo2
from evo2.core.adapters import read_adapter
from evo2.core.records import EvolverCall
from evo2.store.run import RunStore
from support.tiny_model import GOOD, NEEDS, run_teacher_searches, save_tiny_model, use_tiny_model

pytest.importorskip("peft", reason=NEEDS)


def fingerprint(folder):
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir()}


def test_a_tiny_model_goes_through_sft_interleaved_steps_and_a_search(toy):
    model = save_tiny_model(toy.folder / "tiny-model")
    use_tiny_model(toy, model)
    sets, base, seen = [run_teacher_searches(toy), "train.report_to=[tensorboard]"], fingerprint(model), {}
    sets.append("train.grpo.resample=0")

    def note_promotion(progress):
        if progress.message.startswith("Promoted"):
            adapter = read_adapter(toy.out)
            seen[adapter.id] = fingerprint(adapter.folder)["adapter_model.safetensors"]

    result = evo2.run_train(toy.campaign(*sets), toy.out, on_progress=note_promotion)
    training, steps = result.training, result.training.steps
    assert result.stopped == "done"
    assert not any("sent other requests" in warning for warning in result.warnings)
    assert training.warm_start.examples == {"a": 2, "b": 1, "reflect": 2}
    assert training.warm_start.losses[-1] < training.warm_start.losses[0] / 2
    assert [[group.kind for group in step.groups] for step in steps] == [["a", "reflect"], ["b", "reflect"]] * 2

    # The frozen copy is the adapter that began the round, whose weights stay as they were while the policy moves.
    sft, first_round, _ = seen
    assert [step.frozen for step in steps] == [sft, sft, first_round, first_round]
    assert steps[0].policy == sft != steps[1].policy
    for name, (adapter_id, weights) in zip(training.promoted, seen.items(), strict=True):
        assert read_adapter(toy.out / "adapters" / name).id == adapter_id
        assert fingerprint(toy.out / "adapters" / name)["adapter_model.safetensors"] == weights
    with RunStore(toy.out) as run:
        for step in steps:
            for role, writer in (("proposer", step.policy), ("reflector", step.policy)):
                assert {each.adapter for each in run.records(EvolverCall, f"reply/{step.number}/{role}")} == {writer}
        played = [
            each for role in ("proposer", "reflector") for each in run.records(EvolverCall, f"reply/2/frozen-{role}")
        ]
        assert {each.adapter for each in played} == {sft}
        split = run.state.split
    assert fingerprint(model) == base
    assert {request.body["model"] for request in toy.server.asked()} == {"standin"}

    card = read_adapter(toy.out).card
    rewarded_on = {task for step in steps for group in step.groups for task in group.tasks}
    assert rewarded_on.isdisjoint(split.search)
    assert set(card.tasks) == rewarded_on | set(split.search)
    assert set(card.tasks).isdisjoint(split.select + split.test)
    assert [path for path in toy.out.rglob("*") if path.suffix in (".pt", ".pth", ".bin", ".pkl")] == []

    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(next(toy.out.glob("logs/grpo/runs/*")))).Reload()
    assert len(events.Scalars("train/reflector/reward")) == sum(bool(step.adapter) for step in steps)
    page = (toy.out / "report.html").read_text()
    assert all(title in page for title in ("Mean reward", "Valid replies", "Flat groups", "Replies cut off"))

    again = evo2.run_train(toy.campaign(*sets), toy.out)
    assert (again.training, again.usage.tokens) == (training, result.usage.tokens)

    moved = shutil.move(toy.out, toy.folder / "moved")
    # The student begins with the fix only about one time in three.
    many = ("search.iterations=24", "search.recoveries=0")
    found = toy.search(f"evolver.adapter={moved}", *many, out=toy.folder / "trained")
    assert found.verdict.gain == 1
    with RunStore(found.run) as run:
        assert {each.adapter for each in run.exchanges()} == {list(seen)[-1]}
        assert GOOD in [each.text for each in run.exchanges()]
    with pytest.raises(evo2.BadInput, match=r"was trained on \d tasks that this campaign holds out"):
        toy.search(f"evolver.adapter={moved}", "tasks.split={search: 1, test: 7}", out=toy.folder / "spoiled")


def trainers_of(folder):
    listed = subprocess.run(["ps", "-eo", "args", "-ww"], capture_output=True, text=True, check=True).stdout
    return [line for line in listed.splitlines() if "evo2.train.worker" in line and str(folder) in line]


@pytest.mark.slow
def test_coevolve_resumes_after_a_kill_with_its_optimiser(toy):
    from safetensors.torch import load_file

    use_tiny_model(toy, save_tiny_model(toy.folder / "tiny-model"))
    sets = [
        run_teacher_searches(toy),
        "search.iterations=2",
        "train.grpo={rounds: 1, steps: 3, group: 4, learning_rate: 0.001}",
    ]
    process = toy.start("coevolve", *sets)
    while not list(toy.out.glob("adapters/step-*")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
    assert trainers_of(toy.out)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    deadline = time.monotonic() + 30
    while trainers_of(toy.out):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert evo2.read_run(toy.out).training.promoted == ["sft"]

    result = evo2.run_coevolve(toy.campaign(*sets), toy.out)
    updates = [step.adapter for step in result.training.steps if step.adapter]
    assert len(result.training.steps) == 3
    assert len(updates) > 1
    state = load_file(toy.out / "adapters" / updates[-1] / "optimiser.safetensors")
    assert {int(value) for key, value in state.items() if key.endswith(":step")} == {len(updates)}
    assert result.verdict.gain == 1
    with RunStore(toy.out) as run:
        writers = {each.iteration: each.adapter for each in run.exchanges()}
        stored = len(run.exchanges()) + len(run.records(EvolverCall, "reply"))
    assert writers == {1: read_adapter(toy.out / "adapters/sft").id, 2: read_adapter(toy.out).id}
    assert result.usage.evolver_calls == stored
    assert "Flat groups" in (toy.out / "report.html").read_text()
