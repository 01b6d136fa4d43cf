"""The BPE workspace as a harness uses it, and the host's reading of its journal."""

import importlib.util
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evo2.config.training import BpeConfig
from evo2.core.experience import Experience, ExperienceEntry, LocationPrior
from evo2.core.paths import data_dir
from evo2.evaluate.trial.bpe import read_journal, workspace_file

spec = importlib.util.spec_from_file_location("evo2_bpe", data_dir("sandbox") / "site/evo2_bpe.py")
spec.loader.exec_module(bpe := importlib.util.module_from_spec(spec))

STORE = Experience(
    entries=[
        *(
            ExperienceEntry(id=f"g{n}", category="general", title=f"Mugs {n}", text="heat " * (n > 2) + "it")
            for n in range(5)
        ),
        ExperienceEntry(id="m", category="mistake", title="Cold mug", text="Open the microwave."),
        ExperienceEntry(id="t", category="task", title="Lamps", text="Use the lamp last."),
    ],
    priors={"mug": LocationPrior(places={"a": 1, "b": 5, "c": 2, "d": 3, "e": 4})},
    tasks=["secret-task"],
)


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("EVO2_BPE", str(tmp_path / "bpe.json"))
    monkeypatch.setenv("EVO2_JOURNAL", str(tmp_path / "journal"))

    def begin(**settings):
        (tmp_path / "bpe.json").write_bytes(workspace_file(BpeConfig(**settings), STORE))
        return bpe.Workspace()

    return begin


def test_recall_gives_the_top_three_of_each_category_and_the_host_counts_them(start, tmp_path):
    workspace = start()
    lines = workspace.act("Recall [how do I heat a mug?]").splitlines()
    assert lines[0] == "mug was found at b, e, d, c"
    assert [line[:8] for line in lines[1:]] == ["Skills:", "- Mugs 3", "- Mugs 4", "- Mugs 0", "Mistakes", "- Cold m"]
    assert workspace.act("recall spoons") == "Nothing like that is remembered."
    assert workspace.act("note[mugs\nare on shelves]") == "Noted."
    workspace.found("mug", "a")
    journal = read_journal((tmp_path / "journal").read_bytes())
    assert (journal.calls, journal.notes) == ({"recall": 2, "note": 1}, ["mugs are on shelves"])
    after = STORE.after(journal)
    assert [entry.uses for entry in after.entries] == [2, 1, 1, 2, 2, 2, 1]
    assert (after.priors["mug"].uses, after.priors["mug"].places["a"]) == (2, 2)
    assert "secret-task" not in (tmp_path / "bpe.json").read_text()


def test_belief_and_progress_are_bounded_and_a_new_process_finds_them(start):
    workspace = start()
    workspace.flag("shelf 1", "visited")
    for number in range(60):
        workspace.relate(f"pen {number}", "on desk 1")
        workspace.act(f"commit goal {number % 10}")
    workspace.relate("pen 12", "held by you")
    workspace.act("recall mug")
    again = start()
    assert (len(again.belief.edges), again.act("track pen 12")) == (48, "pen 12: held by you")
    assert again.act("track [pen 11]") == "Nothing is known of pen 11. Visited: shelf 1."
    assert again.act("track world").count(";") == 48
    plan, hints = again.panels("any").splitlines()
    assert plan == "Plan: " + "".join(f"goal {n} (complete); " for n in range(2, 9)) + "goal 9 (open)"
    assert hints == "Hints: mug was found at b, e, d, c"


@pytest.mark.parametrize(
    ("settings", "verbs", "panels"),
    [
        ({}, ["track", "commit", "recall", "note"], []),
        ({"stores": ["progress", "experience"]}, ["commit", "recall", "note"], []),
        ({"stores": ["belief", "experience"]}, ["track", "recall", "note"], []),
        ({"stores": ["belief", "progress"]}, ["track", "commit"], []),
        ({"mode": "none"}, [], []),
        ({"mode": "always_on"}, [], ["Known", "Plan", "Experience"]),
        ({"mode": "always_on", "stores": ["belief"]}, [], ["Known"]),
    ],
)
def test_each_mode_and_ablation_offers_only_its_own(start, tmp_path, settings, verbs, panels):
    workspace = start(**settings)
    shown = workspace.panels("find a mug")
    assert [title for title in ("Known", "Plan", "Experience") if f"{title}: " in shown] == panels
    assert [line.split()[0] for line in workspace.guide().splitlines()] == verbs
    for verb in {"track", "commit", "recall", "note"} - set(verbs):
        with pytest.raises(ValueError, match="switched off"):
            workspace.act(f"{verb} mug")
    assert ("Cold mug" in (tmp_path / "bpe.json").read_text()) == (
        settings.get("mode") != "none" and "experience" in settings.get("stores", ["experience"])
    )


def test_other_actions_pass_through_and_an_empty_one_is_refused(start):
    assert [start().act(action) for action in ("go to shelf 1", "notebook 1", "", "tracker x")] == [None] * 4
    with pytest.raises(ValueError, match="needs some words"):
        start().act("note [ ]")


@pytest.mark.parametrize(
    ("action", "kept"),
    [
        ("note [read sys.argv[1]]", "read sys.argv[1]"),
        ("note read sys.argv[1]", "read sys.argv[1]"),
        ("note [] is empty", "[] is empty"),
        ("note [a] is not [b]", "[a] is not [b]"),
        ("note [shut].\r\n", "shut"),
        ("note [never closed", "never closed"),
        ("note one\ntwo", "one two"),
    ],
)
def test_only_the_brackets_around_an_argument_are_dropped(start, tmp_path, action, kept):
    start().act(action)
    assert read_journal((tmp_path / "journal").read_bytes()).notes == [kept]


@pytest.mark.parametrize("action", ["commit [fix it]\npytest -q", "commit fix it\npytest -q", "note [a]\nls"])
def test_a_command_after_an_action_is_not_swallowed(start, tmp_path, action):
    with pytest.raises(ValueError, match="must come alone"):
        start().act(action)
    assert not (tmp_path / "journal").exists()


WORDS = st.sampled_from(["call", "note", "found", "recalled", "track", " ", "\ud800"]) | st.text() | st.integers()


@given(st.lists(st.lists(WORDS, max_size=4).map(json.dumps).map(str.encode) | st.binary(), max_size=60))
def test_any_journal_reads_as_a_bounded_one(lines):
    journal = read_journal(b"\n".join(lines))
    assert set(journal.calls) <= {"track", "commit", "recall", "note"}
    assert all(0 < len(note) <= 600 for note in journal.notes)
    assert Experience.model_validate_json(STORE.after(journal).model_dump_json()).sizes["places"] <= 21
