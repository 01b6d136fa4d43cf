"""`evo2 compare`, with scripted evolvers and real trials."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evo2
from evo2.core.adapters import CARD, AdapterCard
from evo2.core.harness import load_harness
from evo2.evaluate.stats import mean_interval
from support.adapters import stub
from support.campaign import AGENT, by_role
from support.tiny_model import GOOD, HARMLESS, UNAPPLIED


def test_evolvers_are_set_side_by_side_and_a_second_start_pays_nothing(toy):
    toy.tasks(5)
    toy.harness(AGENT + "# Another parent.\n")
    (toy.folder / "agent").rename(toy.folder / "other")
    toy.harness()

    def proposer(request):
        return GOOD if request.body["model"] == "<b>strong" else UNAPPLIED if "Another" in request.prompt else HARMLESS

    toy.server.script = by_role(proposer=proposer)
    evolvers = {name: {"model": name, "base_url": toy.server.url} for name in ("weak", "<b>strong")}
    sets = ["tasks.split={search: 1, test: 2}", "train.reward.tasks=2"]
    sets += [f"compare={json.dumps({'evolvers': evolvers, 'parents': ['agent', 'oth*'], 'samples': 1})}"]
    process = toy.start("compare", *sets)
    result = json.loads(process.communicate()[0])
    assert (process.returncode, result["parents"]) == (0, 2)
    figures = ("valid", "harmless", "better", "reward", "held_out_gain")
    weak = [0.5, 0.5, 0, -0.25, 0]
    assert [[each[key]["mean"] for key in figures] for each in result["standings"]] == [weak, [1] * 5]
    assert result["standings"][1]["reward_over_previous"]["mean"] == 1.25
    assert result["standings"][1]["valid"]["low"] < 0.5
    assert "&lt;b&gt;strong" in (toy.out / "report.html").read_text()

    asked = len(toy.server.requests)
    assert evo2.run_compare(toy.campaign(*sets), toy.out).model_dump()["standings"] == result["standings"]
    assert len(toy.server.requests) == asked
    with pytest.raises(evo2.BadInput, match=r"made with another setting for compare\.evolvers\.weak"):
        evo2.run_compare(toy.campaign(*sets, "compare.evolvers.weak.model=else", "sandbox.max_calls=999"), toy.out)
    assert evo2.read_run(toy.out).stopped == "done"


def test_a_parent_that_was_trained_on_is_refused(toy):
    adapter = stub(toy.folder / "adapter")
    card = AdapterCard(model="standin", harnesses=[load_harness(str(toy.folder / "agent")).digest])
    (adapter.folder / CARD).write_text(card.model_dump_json())
    with pytest.raises(evo2.BadInput, match="was a parent in training"):
        evo2.run_compare(toy.campaign("evolver={model: standin, adapter: adapter}"), toy.out)
    with pytest.raises(evo2.BadInput, match="nothing to compare"):
        evo2.run_compare(toy.campaign(), toy.out)


@settings(max_examples=25)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_a_share_lies_in_its_interval_which_is_never_a_point(shares):
    found = mean_interval([[share] for share in shares], [1], 0, (0, 1))
    assert 0 <= found.low <= found.mean <= found.high <= 1 + 1e-9
    assert found.mean == pytest.approx(sum(shares) / len(shares))
    assert found.high - found.low > 0.01


def test_the_interval_covers_a_share_whose_replies_go_together_by_parent():
    rng, covered = random.Random(0), 0
    for _ in range(100):
        chances = [rng.betavariate(1.4, 0.6) for _ in range(20)]
        shares = [[sum(rng.random() < chance for _ in range(4)) / 4] for chance in chances]
        found = mean_interval(shares, [1], 0, (0, 1))
        covered += found.low <= 0.7 <= found.high
    assert covered >= 90
