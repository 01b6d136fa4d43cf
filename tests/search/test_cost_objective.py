"""Cost as the objective: the ranking of variants, the verdict, and a whole search."""

import json
import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evo2
from evo2.config.search import SaturationConfig, SearchConfig
from evo2.core.records import Node, Trial
from evo2.evaluate.comparison import Outcomes, cost_saving
from evo2.evaluate.stats import groups_for_margin
from evo2.report.summary import summary, verdict_claim
from evo2.search.objective import Cheapness
from evo2.search.progress_metrics import saturation
from support.bundles import forge
from support.campaign import AGENT, block, by_role, solution
from support.simulated_verdicts import judge

THRICE = AGENT.replace("reply = chat", "for _ in range(3):\n    reply = chat")


def node(name, score, tokens, usd=None):
    return Node(id=name, harness=name, commit="", score=score, tokens_per_task=tokens, usd_per_task=usd)


def beside(seed):
    return Cheapness(SearchConfig(margin=0.05)).relative_to(lambda: seed)


def outcomes(scores, tokens):
    return Outcomes(
        {str(n): score for n, score in enumerate(scores)}, dict.fromkeys(map(str, range(len(scores))), tokens)
    )


@given(st.integers(0, 100), st.integers(0, 100), st.integers(1, 2000))
def test_a_variant_is_ahead_exactly_when_it_is_cheaper_and_within_half_the_margin(before, after, tokens):
    seed = node("seed", before / 100, 1000)
    value = beside(seed).value
    assert (value(node("1a", after / 100, tokens)) > value(seed)) == (tokens < 1000 and before - after < 2.5)
    assert (
        value(node("1a", after / 100, tokens)) <= value(node("1a", 1, tokens)) == value(node("1a", seed.score, tokens))
    )


def test_dollars_count_where_there_is_a_price():
    seed = node("seed", 0.5, 1000, usd=0.1)
    lost_its_cache, smaller_model = node("1a", 0.5, 500, usd=0.2), node("2a", 0.5, 2000, usd=0.05)
    assert sorted([smaller_model, seed, lost_its_cache], key=beside(seed).value) == [
        lost_its_cache,
        seed,
        smaller_model,
    ]

    def trials(tokens, *dollars):
        common = {"harness": "", "outcome": "finished", "score": 1, "tokens": tokens}
        return Outcomes.of(Trial(task=str(n), usd=usd, **common) for n, usd in enumerate(dollars))

    priced = cost_saving(trials(100, 1, 1), trials(50, 2, 2), {"0": "0", "1": "1"}, 0)
    partly = cost_saving(trials(100, 1, 1), trials(50, 2, 0), {"0": "0", "1": "1"}, 0)
    assert (priced.unit, priced.saving, partly.unit, partly.saving) == ("usd", -1, "tokens", 0.5)


def test_a_search_is_saturated_when_it_stops_saving_and_not_by_a_full_score():
    nodes, config = [node("seed", 1, 1000), node("1a", 1, 500), node("2a", 1, 250)], SaturationConfig(variants=2)
    assert saturation(nodes, config)
    assert not saturation(nodes, config, beside(nodes[0]))
    nodes += [node("3a", 1, 245), node("4a", 0.5, 10)]
    assert saturation(nodes, config, beside(nodes[0])) == "2 variants have saved under 1% of the cost since 2a"


@pytest.mark.parametrize(
    ("count", "lost", "tokens", "claim"),
    [
        (80, 0, 10, "cheaper by 90%, and no worse than the margin of 5 points"),
        (60, 0, 10, "not shown; it is cheaper by 90%, but may be worse by more than the margin of 5 points"),
        (80, 2, 10, "not shown; it is cheaper by 90%, but may be worse by more than the margin of 5 points"),
        (80, 0, 100, "not shown to be cheaper"),
        (80, 0, 200, "not shown to be cheaper"),
    ],
)
def test_the_verdict_needs_both_halves(count, lost, tokens, claim):
    verdict = judge(outcomes([1] * count, 100), outcomes([0] * lost + [1] * (count - lost), tokens), margin=0.05)
    assert (verdict_claim(verdict), verdict.shown, verdict.low > -0.05) == (
        claim,
        claim.startswith("cheaper"),
        (count, lost) == (80, 0),
    )


def test_equal_scores_give_the_clopper_pearson_bound_and_a_second_look_raises_the_bar():
    sides = outcomes([1] * 80, 100), outcomes([1] * 80, 10)
    assert judge(*sides, margin=0.05).low == pytest.approx(0.025 ** (1 / 80) - 1, abs=0.003)
    assert not judge(*sides, margin=0.05, earlier_winners=["1a"]).shown
    assert (groups_for_margin(0.05), groups_for_margin(0.1)) == (72, 36)


def test_a_loss_of_just_the_margin_is_seldom_called_no_worse():
    rng, before = random.Random(0), outcomes([1] * 20, 100)
    afters = [outcomes([rng.random() > 0.2 for _ in range(20)], 10) for _ in range(100)]
    assert fmean(judge(before, after, margin=0.2).shown for after in afters) <= 0.05


def test_a_search_finds_the_saving_and_its_bundle_holds(toy):
    toy.tasks(9)
    toy.harness(THRICE)
    toy.server.script = by_role(executor=solution, proposer=block("for _ in range(3):", "for _ in range(1):"))
    sets = ["tasks.split={search: 1, select: 1, test: 7}", "executor.price={input: 1000, output: 1000}"]
    result = toy.search(*sets, "search.objective=cost", "search.margin=0.5", "search.goal=Keep {{ it }} short.")
    assert (result.verdict.shown, result.best, result.saturation, result.warnings) == (True, "1a", "", [])
    assert "cheaper by 67%, and no worse than the margin of 50 points" in summary(result)
    assert "100.0%     33%  written" in summary(result)
    assert "A task costs $0.0150 against $0.0450" in summary(result)
    (proposal,), (review,) = toy.server.asked("proposer"), toy.server.asked("reflector")
    for request in (proposal, review):
        assert "The objective is cost" in request.prompt
        assert "Keep {{ it }} short." in request.prompt
    assert "Passed (3 calls, 45 tokens)" in proposal.prompt
    assert "from 45 to 15 tokens, and from $0.045 to $0.015" in review.prompt

    evo2.export_run(toy.out, "bundle", bundle := toy.folder / "bundle")
    checked = evo2.verify_bundle(bundle, regrade=False)
    assert (checked.problems, checked.verdict.shown, checked.verdict.cost) == ([], True, result.verdict.cost)

    def overstate(text):
        about = json.loads(text)
        about["verdict"]["cost"]["saving"] = 0.9
        return json.dumps(about)

    forge(bundle, "about.json", overstate)
    assert "its cost saving is 0.9" in evo2.verify_bundle(bundle, regrade=False).problems[0]

    narrower = toy.search(*sets, "search.objective=cost")
    assert (narrower.verdict.shown, narrower.verdict.margin, narrower.verdict.looks) == (False, 0.05, 2)
    assert "raise tasks.split.test to 72" in narrower.warnings[0]


def test_an_evolver_is_not_trained_for_cost(toy):
    with pytest.raises(evo2.BadInput, match="not on cost"):
        evo2.run_compare(toy.campaign("search.objective=cost"), toy.out)
