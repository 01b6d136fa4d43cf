"""The warm start's data: what is taken from a run, how it is asked again, and what is refused."""

import json
import random
import shutil
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evo2
from evo2.config.training import SftMix
from evo2.core.files import File
from evo2.core.harness import Harness
from evo2.store.run import RunStore
from evo2.train.evolver.edit_text import reply_makes, write_reply
from evo2.train.evolver.sft_examples import SftExamples
from evo2.train.evolver.sft_mix import balance
from support.campaign import AGENT, KEEP, block, by_role
from support.fake_openai import chat_reply
from support.tiny_model import GOOD, HARMLESS, KEPT, REVISE

ONLY_SEARCH = "tasks.split={search: 2}"
FIX = 'code = reply.split("```")[1][len("python") :]'


def examples(toy, *sets, student=None, **roles):
    toy.server.script = by_role(**roles)
    toy.search(ONLY_SEARCH, *sets)
    with RunStore(toy.out) as run:
        (found := SftExamples()).read(run, student and toy.campaign(*student))
    return found


def test_each_kind_is_asked_as_it_was_and_no_prompt_knows_its_answer(toy):
    found = examples(toy, "evolver.turns=0", proposer=[HARMLESS, GOOD], reflector=REVISE)
    assert {each.kind: each.reply for each in found.examples} == {"a": HARMLESS, "b": GOOD, "reflect": REVISE}
    asked = [request.prompt for request in toy.server.requests if request.role != "executor"]
    assert sorted(each.prompt for each in found.examples) == sorted(asked)


@pytest.mark.parametrize("place", [0, 1], ids=["its parent's", "its own"])
def test_a_variant_gives_no_example_if_traces_were_cleaned_away(toy, place):
    assert examples(toy, proposer=GOOD).examples
    with RunStore(toy.out) as run:
        shutil.rmtree(toy.out / "traces" / run.nodes()[place].harness)
        (found := SftExamples()).read(run, None)
    assert (found.examples, found.left_out) == ([], {"its traces were cleaned away": 1})


def test_edits_and_directives_that_did_not_help_are_left_out(toy):
    found = examples(toy, proposer=[GOOD, block(FIX, "code = ''")], reflector=REVISE)
    assert [each.kind for each in found.examples] == ["a"]
    assert found.left_out == {"later evaluation did not bear it out": 2}


@pytest.mark.parametrize(
    ("replies", "recovery"),
    [
        ([chat_reply("I will save the fence.", reasoning_content=GOOD)], "extraction"),
        ([HARMLESS + "\n" + block("absent", "x"), GOOD], "continuation"),
        ([chat_reply(f"<think>{block('code = reply', 'code = 1')}", "length"), GOOD], "retry"),
    ],
)
def test_a_recovered_edit_becomes_one_clean_reply(toy, replies, recovery):
    example = examples(toy, proposer=replies).examples[0]
    with RunStore(toy.out) as run:
        seed, child = (run.harnesses.load(node.commit) for node in run.nodes())
    assert example.recovery == [recovery]
    assert reply_makes(example.reply, seed, child)
    assert "absent" not in example.reply
    assert "code = 1" not in example.reply + example.turns[-1].reasoning


def test_an_adopted_patch_is_written_out_and_a_crossover_keeps_its_donor(toy):
    crossover = json.dumps({"action": "crossover", "directive": "Save the fence.", "donor": "extract-code"})
    sets = ["harness=library:raw", "search.builtin_strategies=true", "search.offered=1"]
    edits = [block("    return code\n\n\ndef main() -> None:", "    return code + ' '\n\n\ndef main() -> None:")]
    found = examples(toy, *sets, proposer=[*edits, "adopt extract-code"], reflector=crossover)
    _, adopted, reflection = found.examples
    assert (adopted.teacher, "adopt" in adopted.reply, "def extract_code" in adopted.reply) == ("library", False, True)
    assert "- extract-code:" in reflection.prompt


def test_an_answer_that_needs_no_donor_is_used_with_and_without_them(toy):
    found = examples(toy, toy.library(), proposer=GOOD, reflector=KEEP)
    reflections = [each for each in found.examples if each.kind == "reflect"]
    assert [("# Donors" in each.prompt, each.reply) for each in reflections] == [(True, KEPT), (False, KEPT)]


def test_a_smaller_student_is_asked_in_its_own_context(toy):
    found = examples(toy, student=["evolver={model: small, context_tokens: 1000, max_tokens: 100}"])
    assert len(found.examples[0].prompt) <= 3 * 900 < len(toy.server.asked("proposer")[0].prompt)
    assert AGENT.strip() in found.examples[0].prompt


def test_the_export_is_conversational_and_holds_nothing_held_out(toy, tmp_path):
    toy.tasks(6)
    toy.search("tasks.split={search: 2, select: 2, test: 2}")
    (toy.folder / "tasks.jsonl").rename(tmp_path / "away")
    evo2.export_run(toy.out, "sft", tmp_path / "sft")
    text = (tmp_path / "sft/train.jsonl").read_text()
    rows = [json.loads(line) for line in text.splitlines()]
    assert sorted(row["kind"] for row in rows) == ["a", "reflect"]
    assert {(row["prompt"][0]["role"], row["completion"][0]["role"]) for row in rows} == {("user", "assistant")}
    with RunStore(toy.out) as run:
        split = run.state.split
    assert rows[0]["tasks"] == sorted(split.search)
    assert not [task for task in split.select + split.test if task.removeprefix("starter/") in text]
    (tmp_path / "away").rename(toy.folder / "tasks.jsonl")
    with pytest.raises(evo2.BadInput, match="tasks that this campaign holds out"):
        evo2.export_run(toy.out, "sft", tmp_path / "b", student=toy.campaign("tasks.split={search: 1, test: 5}"))
    assert not (tmp_path / "b").exists()


def test_a_run_with_no_edit_that_helped_exports_nothing(toy, tmp_path):
    examples(toy, proposer="No idea.")
    with pytest.raises(evo2.BadInput, match="1 left out as it made no variant"):
        evo2.export_run(toy.out, "sft", tmp_path / "sft")


LINES = st.lists(st.sampled_from(["x = 1", "x = 1", "  y", "", "=======", "```", "delete a.py"]), min_size=1)


@given(old=LINES, new=LINES, other=st.none() | LINES)
def test_any_change_of_text_is_rewritten_as_actions_that_make_it(old, new, other):
    def harness(**files):
        texts = {f"{name}.py": "\n".join([*lines, "end\n"]) for name, lines in files.items() if lines}
        return Harness.from_files({k: File(v.encode()) for k, v in {**texts, "harness.toml": "command='x'"}.items()})

    before, after = harness(a=old, gone=["z"]), harness(a=new, b=other)
    assert reply_makes(write_reply("Why.", before, after), before, after)


@given(st.lists(st.sampled_from(["a", "b", "reflect"]), min_size=1), st.integers(1, 4), st.integers(0, 9))
def test_balancing_evens_out_the_kinds_and_their_examples(kinds, epochs, seed):
    order = balance(kinds, SftMix(), epochs, random.Random(seed))
    given_, drawn, uses = Counter(kinds), Counter(kinds[index] for index in order), Counter(order)
    for kind, count in given_.items():
        assert drawn[kind] == pytest.approx(epochs * min(len(kinds) / len(given_), 3 * count), abs=1)
        own = [uses[index] for index, each in enumerate(kinds) if each == kind]
        assert max(own) - min(own) <= 1
