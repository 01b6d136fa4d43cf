import csv
from statistics import fmean

import pytest

import evo2
from evo2.search.trial_cost import guessed_cost
from support.campaign import AGENT, block, by_role, decide
from support.fake_openai import chat_reply

PRICE = "executor.price={input: 1, output: 5, cached_input: 0.1}"
LOOPING = AGENT.replace("reply = chat(", "for turn in range(4):\n    reply = chat(").replace('"]}]', '"] + str(turn)}]')
REPOSITORY_TASK = evo2.Task("task", "Fix it.", "task", image="project")
TOOL_REQUEST = {"messages": [{"role": "user", "content": "word " * 1200}], "tools": [{"type": "function"}]}


def test_an_estimate_from_a_measured_seed_is_within_a_factor_of_two_of_the_bill(toy):
    toy.harness(LOOPING)
    toy.tasks(6)
    edits = [block("str(turn)", f"str(turn) + '{number}'") for number in range(9)]
    reply = chat_reply("pass", usage=(100_000, 500))
    reply["usage"]["prompt_tokens_details"] = {"cached_tokens": 90_000}
    toy.server.script = by_role(reply, edits, [decide("revise", "Try again."), decide("keep", "")])
    sets = ["tasks.split={search: 4, select: 1, test: 1}", "search.iterations=2", "evolver.turns=0"]
    evo2.run_eval(toy.campaign(*sets), toy.folder / "seed", split="search")  # with no price yet
    sets += [PRICE, "replay_from=[seed]"]

    estimate, paid = evo2.check_campaign(toy.campaign(*sets)).estimate, toy.search(*sets).usage
    assert estimate.basis == "402,000 tokens a trial, measured on 4 trials in seed"
    assert paid.tokens / 2 < estimate.tokens < 2 * paid.tokens
    assert paid.usd / 2 < estimate.usd < 2 * paid.usd

    asked = len(toy.server.requests)
    with pytest.raises(evo2.BadInput, match=r"too little.*measured on 4 trials"):
        toy.search(*sets, "budget.tokens=1000000", out=toy.folder / "small")
    assert len(toy.server.requests) == asked


def test_the_guess_for_an_agent_on_a_repository_fits_real_runs(toy, data):
    with (data / "trajectories" / "costs.csv").open() as file:
        real = fmean(int(row["input_tokens"]) + int(row["output_tokens"]) for row in csv.DictReader(file))
    guess = guessed_cost(toy.campaign(PRICE), REPOSITORY_TASK, TOOL_REQUEST)
    assert guess.low.tokens < real < guess.high.tokens
    assert guess.likely.tokens == pytest.approx(real, rel=0.2)
    assert guess.low.usd / guess.low.tokens < guess.likely.usd / guess.likely.tokens / 3


def test_a_guess_follows_the_kind_of_harness_and_the_trial_s_limits(toy):
    one_call = guessed_cost(toy.campaign(), REPOSITORY_TASK, {"messages": TOOL_REQUEST["messages"]})
    assert (one_call.basis, one_call.high.tokens < 3000) == ("a guess of one call a trial", True)
    limited = guessed_cost(toy.campaign("sandbox.max_calls=30"), REPOSITORY_TASK, TOOL_REQUEST)
    assert limited.basis == "a guess of 22 to 30 calls a trial"
    assert guessed_cost(toy.campaign("sandbox.max_tokens=5000"), REPOSITORY_TASK, TOOL_REQUEST).high.tokens <= 5000
