"""Consolidation, and Experience over a run: what it learns from, and when."""

import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evo2
from evo2.core.experience import Experience, ExperienceEntry, PendingNotes, read_experience
from evo2.core.records import BpeJournal
from evo2.train.agent.consolidation import MalformedReply, apply_reply, consolidation_prompts
from support.campaign import solution
from support.fake_openai import chat_reply, error

NOTING = """\
from evo2_bpe import Workspace
from evo2_sdk import chat, load_task

task, workspace = load_task(), Workspace()
known = ""
if "recall" in workspace.verbs:
    known = workspace.act("recall adding")
    workspace.act(f"note {task['entry_point']} adds")
workspace.found("sum", task["entry_point"])
open("solution.py", "w").write(chat([{"role": "user", "content": task["instruction"] + known}]))
"""
ADD = {"op": "add", "category": "general", "title": "Adding", "text": "Use the plus sign."}
STORE = Experience(
    entries=[
        ExperienceEntry(id=f"e{n}", category="general", title=f"Skill {n}", text="Old.", uses=1 + (n != 7))
        for n in range(1, 81)
    ],
    pending={"heat": PendingNotes(notes=["one", "two", "three"])},
    added=80,
)


def edits(*listed):
    return f"Here are my edits.\n```json\n{json.dumps({'edits': listed})}\n```"


@pytest.fixture
def learner(toy):
    toy.harness(NOTING)
    toy.tasks(6)
    toy.settings["tasks"]["split"] = {"search": 3, "test": 2}
    toy.settings["bpe"] = {"consolidator": {"model": "tidy", "base_url": toy.server.url, "retries": 0}}
    toy.settings["agent"] = {"batch": 1}
    toy.config.write_text(json.dumps(toy.settings))
    return toy


def script(*consolidations):
    """The executor is right only once Experience tells it how."""
    replies = list(consolidations)

    def reply(request):
        if request.role != "consolidator":
            return solution(request, right="plus sign" in request.prompt)
        found = replies.pop(0) if replies else edits({"op": "skip"})
        return found() if callable(found) else found

    return reply


def test_edits_apply_and_a_full_category_evicts_the_least_used_and_then_the_oldest():
    reply = edits(
        ADD,
        {**ADD, "title": "Second"},
        {**ADD, "title": "Third"},
        {**ADD, "category": "mistake"},
        {"op": "update", "id": "e2", "text": "New."},
        {"op": "remove", "id": "e3"},
        {"op": "skip"},
    )
    store, counts = apply_reply(STORE, "heat", reply, 2)
    entries = {entry.id: entry for entry in store.entries}
    assert counts == {"add": 4, "update": 1, "remove": 1, "skip": 1, "evict": 2}
    assert {entry.id for entry in STORE.entries} - entries.keys() == {"e3", "e7", "e1"}
    assert (entries["e2"].title, entries["e2"].text, entries["e2"].uses, entries["e81"].uses) == (
        "Skill 2",
        "New.",
        2,
        1,
    )
    assert (store.sizes["general"], store.sizes["mistake"], store.pending["heat"].notes) == (80, 1, ["three"])


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ("I would add a skill.", "no JSON object"),
        (edits(ADD)[:-12], "no JSON object"),
        (edits(ADD, {"op": "remove", "id": "e99"}), "no entry e99"),
        (edits({**ADD, "title": "skill 5"}), "two entries would have the title"),
        (edits({**ADD, "category": "places"}), "category"),
        (edits({**ADD, "text": "x" * 601}), "text"),
        (edits({"op": "skip"}) + edits(ADD)[:-12], "no JSON object"),
        (next(consolidation_prompts(STORE, "heat"))[0], "repeats the prompt"),
        (edits({"op": "update", "id": "e1", "new_text": "New."}), "no `title` or `text`"),
        (edits({"op": "merge"}), "op"),
        (edits("add"), "form"),
    ],
)
def test_a_malformed_reply_says_why(reply, why):
    with pytest.raises(MalformedReply, match=why):
        apply_reply(STORE, "heat", reply, 50)


def test_the_last_list_of_edits_counts_whatever_stands_around_it():
    last = json.dumps({"why": "New.", "edits": [{**ADD, "text": 'Never write {"edits": [] by hand.'}]})
    assert apply_reply(STORE, "heat", f"{edits({'op': 'skip'})} Or rather: {last} Done.", 1)[1]["add"] == 1


FIELDS = {"op": ["add", "update", "remove", "skip"], "id": ["e1", "e81"], "category": ["general", "task"]}
EDIT = st.fixed_dictionaries(
    {key: st.sampled_from(FIELDS[key]) for key in FIELDS}, optional={"title": st.text(), "text": st.text()}
)


@given(st.lists(EDIT, max_size=4))
def test_no_reply_breaks_the_store(listed):
    try:
        store, _ = apply_reply(STORE, "heat", edits(*listed), 1)
    except MalformedReply:
        return
    assert max(Experience.model_validate_json(store.model_dump_json()).sizes.values()) <= 80
    assert len({entry.id for entry in store.entries}) == len(store.entries)


def test_the_least_used_place_is_evicted():
    store = Experience().after(BpeJournal(found=[(f"thing {n}", "shelf") for n in range(80)]))
    store = store.after(BpeJournal(recalled=["thing 0"], found=[("mug", "desk")]))
    assert (len(store.priors), "thing 0" in store.priors, "thing 1" in store.priors) == (80, True, False)


def test_a_wrong_key_pauses_the_run_and_a_run_can_be_given_more_tasks(learner):
    learner.server.script = script(error(401, "wrong key"), edits(ADD))
    with pytest.raises(evo2.Outage, match="check the key"):
        evo2.learn_experience(learner.campaign("agent={batch: 3, teacher_tasks: 1}"), learner.out)
    result = evo2.learn_experience(learner.campaign("agent.batch=3"), learner.out)
    assert [(len(batch.tasks), batch.play.success) for batch in result.batches] == [(1, 0), (2, 1)]
    with pytest.raises(evo2.BadInput, match="has played more"):
        evo2.learn_experience(learner.campaign("agent={batch: 3, teacher_tasks: 1}"), learner.out)


def test_a_failed_consolidation_keeps_the_notes_and_the_store_and_a_later_one_takes_them(learner):
    learner.server.script = script(error(503, "down"), edits(ADD, {"op": "remove", "id": "e9"}), edits(ADD))
    result = evo2.learn_experience(learner.campaign(), learner.out)
    assert [request.prompt.count(' adds"\n') for request in learner.server.asked("consolidator")] == [1, 2, 3]
    assert [sizes["general"] for sizes in result.experience_sizes] == [0, 0, 0, 1]
    assert (result.stopped, len(result.failed_consolidations), result.usage.consolidator_tokens) == ("done", 2, 30)
    store = read_experience(learner.out)
    assert (store.pending, len(store.tasks), len(store.priors["sum"].places)) == ({}, 3, 3)
    assert evo2.learn_experience(learner.campaign(), learner.out).usage.tokens == result.usage.tokens

    # An evaluation reads the store, and leaves it as it was.
    before, given = (learner.out / "experience.json").read_bytes(), f"bpe.experience={learner.out}"
    tested = evo2.run_eval(learner.campaign(given), learner.folder / "with", split="test")
    ablated = evo2.run_eval(learner.campaign(given, "bpe.stores=[belief]"), learner.folder / "without", split="test")
    assert (tested.score, tested.warnings, ablated.score) == (1, [], 0)
    assert (learner.out / "experience.json").read_bytes() == before
    assert [pair.score for pair in evo2.audit_runs([tested.run, ablated.run]).pairs] == [1, 0]
    evo2.export_run(tested.run, "bundle", learner.folder / "bundle")
    assert store.id in (learner.folder / "bundle/about.json").read_text()
    assert len(learner.server.asked("consolidator")) == 3
    with pytest.raises(evo2.BadInput, match=r"made with another bpe\.experience"):
        evo2.run_eval(learner.campaign(), learner.folder / "with", split="test")
    assert "flatters" in evo2.run_eval(learner.campaign(given), learner.folder / "with", split="search").warnings[0]
    off = evo2.run_eval(learner.campaign(given, "bpe.mode=none"), learner.folder / "off", split="search")
    assert (off.score, off.warnings) == (0, [])
    with pytest.raises(evo2.BadInput, match=r"bpe\.experience has learnt from"):
        learner.search(given, "tasks.split={search: 1, test: 5}", out=learner.folder / "spoiled")


def test_notes_that_are_left_at_the_end_are_tried_again_and_an_edited_store_is_kept(learner):
    learner.server.script = script(*[chat_reply(edits({"op": "skip"}), "length")] * 2, edits(ADD))
    result = evo2.learn_experience(campaign := learner.campaign("agent.batch=3"), learner.out)
    assert ["cut off" in why for why in result.failed_consolidations] == [True, True]
    (waiting,) = read_experience(learner.out).pending.values()
    assert ("still wait" in result.warnings[0], len(waiting.notes)) == (True, 3)

    (learner.out / "experience.json").write_text('{"entries": []}')
    result = evo2.learn_experience(campaign, learner.out)
    assert (read_experience(learner.out).pending, [sizes["general"] for sizes in result.experience_sizes]) == (
        {},
        [0, 1],
    )
    (aside,), (warning,) = learner.out.glob("experience-edited-*.json"), result.warnings
    assert (aside.read_text(), aside.name in warning) == ('{"entries": []}', True)
    again = evo2.learn_experience(campaign, learner.out)
    assert (again.consolidations, again.warnings) == (3, [])


def test_a_full_store_is_shown_to_a_consolidator_whose_server_has_the_room(learner):
    entries = [
        ExperienceEntry(id=f"{category}{n}", category=category, title=f"{n:100}", text="word " * 120)
        for category in ("general", "task", "mistake")
        for n in range(80)
    ]
    (learner.folder / "full.json").write_text(Experience(entries=entries).model_dump_json())
    learner.server.script, learner.server.models = script(), [{"id": "tidy", "max_model_len": 200_000}]
    evo2.learn_experience(learner.campaign("agent.teacher_tasks=1", "bpe.experience=full.json"), learner.out)
    assert [request.prompt.count("word " * 120) for request in learner.server.asked("consolidator")] == [240]


@pytest.mark.parametrize(
    ("background", "versions", "successes"), [(False, [0, 1, 2], [0, 1, 1]), (True, [0, 0, 0], [0, 0, 0])]
)
def test_in_the_background_no_batch_waits_for_a_consolidation(learner, background, versions, successes):
    played = threading.Event()
    learner.server.script = script(lambda: (not background or played.wait(120)) and edits(ADD))
    result = evo2.learn_experience(
        learner.campaign(f"bpe.background={background}"),
        learner.out,
        on_progress=lambda progress: progress.message.startswith("Batch 3") and played.set(),
    )
    assert [batch.experience for batch in result.batches] == versions
    assert [batch.play.success for batch in result.batches] == successes
    assert (result.consolidations, result.experience_sizes[-1]["general"]) == (3, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "not an Experience store"),
        ('{"entries": [{"id": "a"}]}', "entries.0.category"),
        ('{"format": 2, "new": 1}', "has format 2"),
        (json.dumps({"entries": [{"id": "a", "category": "task", "title": "T", "text": "t"}] * 2}), "used twice"),
    ],
)
def test_a_damaged_store_is_named(tmp_path, text, message):
    (tmp_path / "experience.json").write_text(text, encoding="utf-8-sig")
    with pytest.raises(evo2.BadInput, match=message):
        read_experience(tmp_path)
