"""A teacher's turns as SFT rows."""

import json

import pytest

from evo2.train.agent.sft_examples import SftTurn, agent_sft_dataset
from evo2.train.student import Student
from support.tiny_model import NEEDS, save_tiny_model

pytest.importorskip("peft", reason=NEEDS)


def test_a_conversation_is_one_row_with_a_loss_only_on_the_turns_that_were_kept(toy):
    def turn(episode, *texts):
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts[:-1])]
        return SftTurn({"messages": messages}, texts[-1], "", "teacher", episode=episode)

    model = save_tiny_model(toy.folder / "tiny-model", replies=["open", "knock", "shout"])
    executor = json.dumps({"model": str(model), "context_tokens": 512, "max_tokens": 3})
    campaign = toy.campaign(f"executor={executor}", "train.sft={epochs: 1, min_examples: 1}")
    student = Student(campaign, campaign.executor, "executor")
    first, last = turn(0, "edit", "knock"), turn(0, "edit", "knock", "obey", "shout", "review", "open")
    other = turn(1, "edit", "knock", "obey", "shout", "review", "open", "edit", "open")
    dataset = agent_sft_dataset(student, campaign, [first, "it was not valid", last, other], "turn")

    first, last, other = (student.tokens(each.request, each.reply) for each in (first, last, other))
    (joined,) = (row for row in dataset.rows if row != other)
    assert (dataset.summary.examples, dataset.summary.rows) == ({"turn": 3}, 2)
    assert joined.prompt_ids + joined.completion_ids == last[0] + last[1]
    learnt = [token for token, has_loss in zip(joined.completion_ids, joined.loss_mask, strict=True) if has_loss]
    assert learnt == first[1] + last[1]
