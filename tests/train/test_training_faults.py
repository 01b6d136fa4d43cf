"""Training that must be refused, must stop, or must leave the last good adapter in use."""

import json
import shutil

import pytest

import evo2
from evo2.core.adapters import SETTINGS, WEIGHTS
from evo2.evaluate.context import RunContext
from evo2.train import checkpoints
from evo2.train.student import Student, single_prompt
from support.campaign import ToyCampaign, by_role, costing
from support.fake_openai import FakeOpenAI, chat_reply, error
from support.fake_vllm import FakeVllm
from support.tiny_model import (
    GOOD,
    HARMLESS,
    KEPT,
    NEEDS,
    UNAPPLIED,
    run_teacher_searches,
    save_tiny_model,
    use_tiny_model,
)

pytest.importorskip("peft", reason=NEEDS)

THINKING = (
    "{% for m in messages %}{{ m.role }} {{ m.content }}{{ '<end>' if m.role == 'assistant' else ' ' }}{% endfor %}"
    "{% if add_generation_prompt %}assistant <think>\n{{ '\n</think>\n\n' if enable_thinking is false }}{% endif %}"
)
"""As in Qwen3.5, the served prompt is no prefix of a finished conversation."""


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A campaign with a tiny model whose weights cannot be loaded, and the teacher's runs."""
    server = FakeOpenAI()
    toy = ToyCampaign(tmp_path_factory.mktemp("taught"), server)
    use_tiny_model(toy, save_tiny_model(toy.folder / "tiny-model"))
    (toy.folder / "tiny-model/model.safetensors").unlink()
    run_teacher_searches(toy)
    yield toy
    server.close()


def served(toy, **roles):
    """Overrides that put the tiny model behind the fake server."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(toy.folder / "tiny-model")
    server = FakeVllm(by_role(**roles), lambda messages: tokenizer.encode(messages[0]["content"]))
    toy.server.script = server
    return server, ["train.model=tiny-model", "evolver.model=standin", f"evolver.base_url={toy.server.url}"]


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        (["train.sft.min_examples=16"], "the runs give 5 examples"),
        (["evolver.max_tokens=1"], "would cut most replies: the median edit in the runs has 2 tokens"),
        (["evolver.context_tokens=512", "evolver.max_tokens=500"], "prompts do not fit evolver.context_tokens"),
        (["evolver.context_tokens=4096"], "the model takes 1024"),
        (["evolver.max_tokens=null"], "needs evolver.context_tokens and evolver.max_tokens"),
        (["evolver={command: cat}"], "cannot be trained"),
        (["tasks.split={search: 1, test: 7}"], "tasks that this campaign holds out"),
        (["train.runs=[]"], "no run to learn from"),
        (["train.runs=[nowhere/*]"], "nothing matches"),
        (["train.runs=[agent]"], "is not a run folder"),
        (["evolver.params={chat_template_kwargs: [1]}"], "chat_template_kwargs.*check evolver.params"),
        (["train.model=other"], "remove train.model"),
        (["train.shard=true", "train.quantize=true"], "does not go with `quantize`"),
        (["train.grpo.group=1"], "greater than or equal to 2"),
        (["compare.evolvers={one: {modle: x}}"], "did you mean 'model'"),
    ],
)
def test_what_cannot_work_is_refused_before_the_model_loads(tiny, tmp_path, sets, message):
    with pytest.raises(evo2.BadInput, match=message):
        evo2.run_train(tiny.campaign("train.runs=[teachers/*]", *sets), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_harness_that_fills_the_window_is_refused_before_any_trial(tiny, tmp_path):
    shutil.copytree(tiny.folder / "agent", tmp_path / "agent")
    (tmp_path / "agent/__init__.py").touch()
    sets = ["train.sft.epochs=0", "evolver.context_tokens=512", "evolver.max_tokens=440", f"harness={tmp_path}/agent"]
    tmp_path /= "run"
    with pytest.raises(evo2.BadInput, match="no file of the harness fits"):
        evo2.run_train(tiny.campaign(*sets), tmp_path)
    assert evo2.read_run(tmp_path).usage.executor_calls == 0


def test_another_template_on_the_server_is_refused(tiny, tmp_path):
    server, sets = served(tiny)
    server.tokenize = lambda messages: [4, 4]
    with pytest.raises(evo2.BadInput, match="chat template differs between training and serving"):
        evo2.run_train(tiny.campaign(*sets, "train.runs=[teachers/*]"), tmp_path / "out")


@pytest.mark.parametrize(("thinks", "lead"), [(True, "Hm.\n</think>\n\n"), (False, "")])
def test_sft_has_the_served_prompt_and_learns_the_reply_and_its_end(tiny, tmp_path, thinks, lead):
    from evo2.models.base import ModelRequest
    from support.local_model import Tiny, opened

    local = Tiny(tmp_path)
    (tmp_path / "chat_template.jinja").write_text(THINKING)
    params = {"chat_template_kwargs": {"enable_thinking": thinks}}
    evolver = {"model": str(tmp_path), "context_tokens": 600, "max_tokens": 50, "params": params}
    campaign = tiny.campaign(f"evolver={json.dumps(evolver)}")
    prompt, reply = Student(campaign, campaign.evolver, "evolver").tokens(single_prompt("Edit."), "Done.", "Hm.")
    with opened(tmp_path) as model:
        body = {**params, "messages": [{"role": "user", "content": "Edit."}], "max_tokens": 1}
        assert model.complete(ModelRequest({**body, "return_token_ids": True}))["prompt_token_ids"] == prompt
    assert local.tokenizer.decode(prompt).endswith("<think>\n" if thinks else "</think>\n\n")
    assert local.tokenizer.decode(reply) == f"{lead}Done.<end>"


@pytest.mark.parametrize(
    ("reply", "why"),
    [(UNAPPLIED, "40 of 40 edits were refused as unapplied"), (chat_reply("x", "length"), "were cut off")],
)
def test_flat_groups_stop_training_with_the_reason(tiny, tmp_path, reply, why):
    _, sets = served(tiny, proposer=reply)
    result = evo2.run_train(tiny.campaign(*sets, "train.sft.epochs=0", "train.grpo.rounds=9"), tmp_path)
    assert (result.stopped, len(result.training.steps), result.training.adapter) == ("flat", 5, None)
    assert why in result.stopped_because
    assert "100% of groups flat" in (tmp_path / "report.html").read_text()


class FakeTrainer:
    """In place of the trainer: each update makes a folder with other bytes."""

    def __init__(self, job):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def progress(self):
        return 0

    def train(self, batch, check):
        batch.to.mkdir()
        (batch.to / WEIGHTS).write_text(batch.to.name)
        (batch.to / SETTINGS).write_text("{}")


def test_a_round_whose_adapter_does_nothing_leaves_the_last_good_one_in_use(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "TrainerProcess", FakeTrainer)
    server, sets = served(tiny, proposer=[HARMLESS, UNAPPLIED] * 9 + [GOOD], reflector=KEPT)
    sets += ["train.sft.epochs=0", "train.grpo={rounds: 2, steps: 1, group: 2}", "search.pool.root_chance=1"]
    server.shift = lambda folder, place: 0 if folder.endswith("0002") else 0.5
    with pytest.raises(evo2.BadInput, match="step-0002, but it changes nothing there"):
        evo2.run_train(tiny.campaign(*sets), tmp_path)
    assert (evo2.read_run(tmp_path).training.promoted, server.loaded) == (["step-0001"], {})

    server.shift = lambda folder, place: 0.5
    with pytest.raises(evo2.BadInput, match=r"another train\.rank \(it was 4\)"):
        evo2.run_train(tiny.campaign(*sets, "train.rank=8"), tmp_path)
    asked = len(tiny.server.asked("proposer"))
    assert evo2.run_train(tiny.campaign(*sets), tmp_path).training.promoted == ["step-0001", "step-0002"]
    assert len(tiny.server.asked("proposer")) == asked
    assert len(set(server.names)) == len(server.names) == 3


def test_a_budget_stops_training_and_a_larger_one_goes_on(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "TrainerProcess", FakeTrainer)
    _, sets = served(tiny, proposer=[HARMLESS, UNAPPLIED] * 9, reflector=KEPT)
    sets += ["train.sft.epochs=0", "train.grpo={rounds: 1, steps: 2, group: 2}", "search.pool.root_chance=1"]
    stopped = evo2.run_train(tiny.campaign(*sets, "budget.tokens=130"), tmp_path)
    assert (stopped.stopped, len(stopped.training.steps), stopped.training.adapter) == ("budget", 1, None)
    assert evo2.run_train(tiny.campaign(*sets), tmp_path).training.promoted == ["step-0002"]


def test_a_run_that_only_warm_started_is_not_taken_for_an_empty_one(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "TrainerProcess", FakeTrainer)
    _, sets = served(tiny)
    sets += ["train.grpo.rounds=0", f"train.runs=[teachers/*, {tmp_path}]"]
    for _ in range(2):
        assert evo2.run_train(tiny.campaign(*sets), tmp_path).training.promoted == ["sft"]
    with pytest.raises(evo2.BadInput, match="was made with another seed"):
        evo2.run_train(tiny.campaign(*sets, "seed=1"), tmp_path)


def test_a_resumed_warm_start_does_not_count_its_saved_steps_as_speed(tiny, tmp_path, monkeypatch):
    class Stopped(FakeTrainer):
        def __init__(self, job):
            job.partial.with_name(f"{job.partial.name}{7:08}").mkdir()

        def train(self, batch, check):
            raise evo2.Outage("the trainer was killed")

    class Resumed(FakeTrainer):
        done = 0

        def progress(self):
            return self.done

        def train(self, batch, check):
            for self.done in (7, 8):
                contexts[-1].log()
                shown.append((updates[-1].done, updates[-1].seconds_left is not None))
            super().train(batch, check)

    updates, shown, contexts, begin = [], [], [], RunContext.begin_phase
    monkeypatch.setattr(RunContext, "begin_phase", lambda self, *words: (contexts.append(self), begin(self, *words)))
    campaign = tiny.campaign(*served(tiny)[1], "train.grpo.rounds=0", "train.runs=[teachers/*]")
    monkeypatch.setattr(checkpoints, "TrainerProcess", Stopped)
    with pytest.raises(evo2.Outage, match="killed"):
        evo2.run_train(campaign, tmp_path)
    monkeypatch.setattr(checkpoints, "TrainerProcess", Resumed)
    evo2.run_train(campaign, tmp_path, on_progress=updates.append)
    assert shown == [(7, False), (8, True)]


def test_a_server_that_loses_the_adapter_pauses_the_run_and_costs_the_policy_nothing(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "TrainerProcess", FakeTrainer)
    server, sets = served(tiny, proposer=[HARMLESS, UNAPPLIED] * 9, reflector=KEPT)
    sets += ["train.sft.epochs=0", "train.grpo={rounds: 1, steps: 2, group: 2}", "search.pool.root_chance=1"]
    works = server.script
    server.script = lambda request: works(request) if request.body["model"] == "standin" else error(404, "no such")
    with pytest.raises(evo2.Outage, match="lost the adapter"):
        evo2.run_train(tiny.campaign(*sets), tmp_path)
    server.script = works
    # The pool would now draw another parent.
    group = evo2.run_train(tiny.campaign(*sets, "search.pool.root_chance=0"), tmp_path).training.steps[1].groups[0]
    assert (group.base, {sample.fault for sample in group.samples}) == ("seed", {None, "unapplied"})


def test_coevolve_leaves_enough_of_its_budget_for_the_verdict(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "TrainerProcess", FakeTrainer)
    server, sets = served(tiny, proposer=[GOOD] + [HARMLESS, UNAPPLIED] * 99, reflector=KEPT)
    sets += ["train.sft.epochs=0", "train.grpo={rounds: 1, steps: 50, group: 2}", "search.pool.root_chance=1"]
    server.script = costing(500, server.script)
    result = evo2.run_coevolve(tiny.campaign(*sets, "budget.tokens=8700"), tmp_path)
    assert (result.stopped, result.verdict.gain, len(result.training.steps) > 0) == ("budget", 1, True)
