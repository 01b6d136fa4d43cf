"""A tiny executor through SFT and multi-turn GRPO, on real TRL and in real sandboxes."""

import json

import pytest

import evo2
from evo2.core.adapters import read_adapter
from evo2.core.experience import read_experience
from evo2.store.run import RunStore
from support.tiny_model import NEEDS, save_tiny_model

pytest.importorskip("peft", reason=NEEDS)

SKIP = '{"edits": [{"op": "skip"}]}'
SUITE = """\
import evo2

class Doors:
    protocol = "doors"

    def __init__(self, config):
        self.tasks = [evo2.Task(f"door-{n}", "obey", str(n), tools=[evo2.Tool("act", "")]) for n in range(6)]

    def play(self, task, episode):
        moves = []
        with episode.workspace():
            episode.attempt(tools={"act": lambda given: moves.append(given)})
        return evo2.Grade(float(moves[-1]["action"] == "open"), state={"moves": moves, "limit": 4})
"""
AGENT = """\
from evo2_bpe import Workspace
from evo2_sdk import chat, tool

workspace = Workspace()
for seen in ("edit", "obey review"):
    action = chat([{"role": "user", "content": seen}], temperature=0)
    tool("act", action=action, valid=action in ("open", "knock", "note shut"))
    if action == "note shut":
        workspace.act(action)
"""


@pytest.fixture
def tiny_model(toy):
    model = save_tiny_model(toy.folder / "tiny-model", replies=["open", "knock", "note shut", SKIP])
    (toy.folder / "doors.py").write_text(SUITE)
    toy.harness(AGENT)
    served = {"model": "teacher", "base_url": toy.server.url}
    toy.settings |= {
        "executor": {"model": str(model), "context_tokens": 512, "max_tokens": 3},
        "tasks": {"suite": "doors.py:Doors", "split": {"search": 4, "test": 2}},
        "bpe": {"consolidator": served},
        "agent": {"teacher": served, "batch": 2},
        "train": {
            "rank": 4,
            "sft": {"epochs": 10, "batch": 2, "learning_rate": 0.02, "min_examples": 2},
            # Sampling is seeded by the model's path, which differs in each run, so a flat step must be very unlikely.
            "grpo": {"rounds": 1, "steps": 2, "group": 6, "learning_rate": 0.001, "temperature": 2},
        },
    }
    toy.config.write_text(json.dumps(toy.settings))
    endings = ["knock"]
    toy.server.script = lambda request: (
        SKIP
        if request.role == "consolidator"
        else "note shut"
        if request.last == "edit"
        else (endings or ["open"]).pop()
    )
    return toy


def test_a_tiny_executor_learns_from_a_teacher_and_then_from_its_own_episodes(tiny_model):
    def interrupt(progress):
        if progress.message.startswith("Step 1"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evo2.train_agent(tiny_model.campaign(), tiny_model.out, on_progress=interrupt)
    result = evo2.train_agent(tiny_model.campaign(), tiny_model.out)
    untrained, sft, grpo = result.exams
    assert (result.stopped, result.warm_start.examples) == ("done", {"turn": 6})
    assert result.warm_start.left_out == {"its episode failed": 2}
    assert (untrained.play.success, sft.play.success, sft.play.valid, sft.play.calls) == (0, 1, 1, {"note": 1})
    assert (sft.gain.mean, grpo.stage) == (1, "grpo")
    assert [(batch.stage, batch.play.episodes) for batch in result.batches] == [("learn", 2)] * 2 + [("grpo", 12)] * 2
    # The harness asks for temperature 0, which would make every group flat.
    assert [batch.adapter for batch in result.batches[2:]] == ["step-0001", "step-0002"]
    assert result.batches[2].diversity == 0.5 > result.batches[3].diversity

    with RunStore(tiny_model.out) as run:
        split = run.state.split
    card = read_adapter(tiny_model.out).card
    assert (len(card.losses), card.tasks, read_experience(tiny_model.out).tasks) == (2, *[sorted(split.search)] * 2)
    page = (tiny_model.out / "report.html").read_text()
    assert all(
        title in page for title in ("After GRPO", "Success", "Harness calls an episode", "Entries in Experience")
    )
    again = evo2.train_agent(tiny_model.campaign("train.sft.epochs=11"), tiny_model.out)
    assert (result.warnings, ["train.sft does nothing" in each for each in again.warnings]) == ([], [True])
    assert (again.exams, again.usage.tokens) == (result.exams, result.usage.tokens)
    with pytest.raises(evo2.BadInput, match=r"made with another agent\.kl"):
        evo2.train_agent(tiny_model.campaign("agent.kl=0"), tiny_model.out)

    trained = f"executor.adapter={tiny_model.out}"
    assert (
        evo2.run_eval(tiny_model.campaign(trained), tiny_model.folder / "eval", split="test").score == grpo.play.success
    )
    with pytest.raises(evo2.BadInput, match=r"executor\.adapter has learnt from"):
        tiny_model.search(trained, "tasks.split={search: 1, test: 5}", out=tiny_model.folder / "spoiled")
    # What the adapter has learnt may reach a store through its notes.
    evo2.learn_experience(tiny_model.campaign(trained, "agent={teacher_tasks: 1}"), tiny_model.folder / "notes")
    assert read_experience(tiny_model.folder / "notes").tasks == card.tasks


def test_the_teacher_gets_no_more_tasks_once_an_evaluation_has_seen_its_store(tiny_model):
    def interrupt(progress):
        if progress.message.startswith("Evaluation, untrained"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evo2.train_agent(tiny_model.campaign("agent.teacher_tasks=2"), tiny_model.out, on_progress=interrupt)
    with pytest.raises(evo2.BadInput, match=r"set agent\.teacher_tasks=2 again"):
        evo2.train_agent(tiny_model.campaign(), tiny_model.out)


@pytest.mark.slow
def test_a_small_model_learns_to_consolidate_from_a_stronger_ones_replies(tiny_model):
    taught = evo2.learn_experience(tiny_model.campaign("agent.batch=1"), tiny_model.folder / "taught")
    small = {"model": str(tiny_model.folder / "tiny-model"), "context_tokens": 1024, "max_tokens": 4}
    sets = [f"bpe.consolidator={json.dumps(small)}", "agent.teacher_tasks=1"]
    assert (
        len(evo2.learn_experience(tiny_model.campaign(*sets), tiny_model.folder / "before").failed_consolidations) == 2
    )
    result = evo2.train_consolidator(tiny_model.campaign(*sets, f"train.runs=[{taught.run}]"), tiny_model.out)
    assert result.warm_start.examples == {"consolidation": 4}
    after = evo2.learn_experience(
        tiny_model.campaign(*sets, f"bpe.consolidator.adapter={tiny_model.out}"), tiny_model.folder / "after"
    )
    assert (after.consolidations, after.failed_consolidations) == (1, [])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("agent.teacher=null", "add agent.teacher"),
        ("agent.batch=5", "there are 4 search tasks"),
        ("executor.max_tokens=null", "needs executor.context_tokens and executor.max_tokens"),
        ("tasks.split={test: 2}", "no search tasks"),
    ],
)
def test_what_cannot_work_is_refused_before_a_run_is_made(tiny_model, setting, message):
    with pytest.raises(evo2.BadInput, match=message):
        evo2.train_agent(tiny_model.campaign(setting), tiny_model.out)
    assert not tiny_model.out.exists()
