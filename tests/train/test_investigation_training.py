"""Learning from an evolver that investigates: its turns as SFT rows, and GRPO over turns."""

import json

import pytest

import evo2
from evo2.search.context import SearchContext
from evo2.search.inputs import SearchInputs
from evo2.search.prompting.evolver_model import Policy
from evo2.search.seed import score_seed
from evo2.store.run import RunStore
from evo2.train.evolver.rewards import RewardScorer
from evo2.train.evolver.rollouts import GroupSampler
from evo2.train.evolver.sampling import sampled_segments
from evo2.train.evolver.sft_examples import TOO_MANY_TURNS, SftExamples
from evo2.train.evolver.sft_mix import evolver_sft_dataset
from evo2.train.student import Student
from support.campaign import by_role, chatty, tool_call_reply
from support.fake_openai import chat_reply
from support.tiny_model import save_tiny_model

FIX = """sed -i 's/^code = reply/code = reply.split("```")[1][6:]/' harness/agent.py"""
LOOK, MEND, ANSWER = "<bash>echo $((6 * 7))</bash>", f"<bash>{FIX}</bash>", "Keep the code."
SETS = "tasks.split={search: 1}", "search.reflector=false"


def examples_for(toy, evolver):
    with RunStore(toy.out) as run:
        (found := SftExamples()).read(run, toy.campaign(*SETS, f"evolver={json.dumps(evolver)}"))
    return found


def test_a_teachers_turns_are_learnt_as_they_would_be_served(toy, tmp_path):
    teacher = {"model": "teacher", "base_url": toy.server.url, "turns": 3}
    toy.server.script = by_role(proposer=[tool_call_reply("rm"), LOOK, tool_call_reply("bash", command=FIX), ANSWER])
    toy.search(*SETS, f"evolver={json.dumps(teacher)}")
    (example,) = examples_for(toy, teacher).examples
    served = [request.body for request in toy.server.asked("proposer")]

    def texts(request):
        return [(message["role"], message["content"] or "") for message in request["messages"]], request["tools"]

    # The first turn called a tool that does not exist, so it is only read.
    assert [texts(turn.request) for turn in example.turns] == list(map(texts, served[1:]))
    assert [(turn.reply, len(turn.tool_calls)) for turn in example.turns] == [(LOOK, 0), ("", 1), (ANSWER, 0)]
    assert examples_for(toy, teacher | {"turns": 2}).left_out == {TOO_MANY_TURNS: 1}
    assert "<<<<<<< SEARCH" in examples_for(toy, teacher | {"turns": None}).examples[0].reply

    evo2.export_run(toy.out, "sft", tmp_path / "sft")
    rows = [json.loads(line) for line in (tmp_path / "sft/train.jsonl").read_text().splitlines()]
    assert [(len(row["prompt"]), len(row["tools"])) for row in rows] == [(3, 2), (5, 2), (7, 2)]
    assert json.loads(rows[1]["completion"][0]["tool_calls"][0]["function"]["arguments"]) == {"command": FIX}

    # A student in process is given no tools, so it learns the same calls as tags.
    pytest.importorskip("peft")
    model = save_tiny_model(tmp_path / "model", replies=[LOOK, MEND, ANSWER])
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 32000}))
    evolver = {"model": str(model), "turns": 3, "context_tokens": 32000, "max_tokens": 8}
    campaign = toy.campaign(*SETS, f"evolver={json.dumps(evolver)}", "train.sft={epochs: 1, min_examples: 1}")
    student = Student(campaign, campaign.evolver, "evolver")
    (row,) = evolver_sft_dataset(student, campaign, examples_for(toy, evolver)).rows
    learnt = [token for token, has_loss in zip(row.completion_ids, row.loss_mask, strict=True) if has_loss]
    assert learnt == [5, 0, 6, 0, 7, 0]
    assert len(row.completion_ids) > len(learnt)


def test_grpo_rewards_what_the_turns_left_and_learns_only_the_sampled_tokens(toy):
    openings = [MEND, LOOK]

    def answer(request):
        if request.role == "executor":
            return chatty(request)
        messages = request.body["messages"]
        text = openings.pop() if len(messages) == 1 else ANSWER if messages[1]["content"] == MEND else LOOK
        reply, ids = chat_reply(text), {MEND: [5], LOOK: [6], ANSWER: [7]}
        prompt = [token for message in messages for token in ids.get(message["content"], [1, 1])]
        return {**reply, "prompt_token_ids": prompt, "choices": [{**reply["choices"][0], "token_ids": ids[text]}]}

    toy.tasks(2)
    toy.server.script = answer
    evolver = {"model": "student", "base_url": toy.server.url, "turns": 1}
    campaign = toy.campaign(*SETS, f"evolver={json.dumps(evolver)}", "train={grpo: {group: 2}, reward: {tasks: 1}}")
    with SearchContext.open(SearchInputs.load(campaign), toy.out, "train", None) as context:
        score_seed(context)
        (group,) = GroupSampler(context, RewardScorer(context), 1, Policy(name="policy"), Policy()).groups()
        lost, won = sorted(group.samples, key=lambda sample: sample.reward)
        assert [(each.reward, each.fault) for each in (lost, won)] == [(-0.5, "unfinished"), (1, None)]
        (segment,) = sampled_segments(context.run, won.edit)
        assert (segment.prompt_ids, segment.completion_ids, segment.loss_mask) == ([1, 1], [5, 1, 1, 7], [1, 0, 0, 1])
        assert [node.score for node in context.tree.nodes()] == [0, 1]
        assert context.run.exchanges() == []
    assert [request.body["model"] for request in toy.server.asked("proposer")] == ["policy"] * 4
