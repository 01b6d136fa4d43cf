"""Choosing the leader, the finalists and the winner, from given scores."""

from collections import Counter

import numpy as np

from evo2.config.search import SearchConfig
from evo2.core.episode import Task
from evo2.core.records import SEED, Node
from evo2.search.objective import Cheapness, Score
from evo2.search.selection import finalists, leader, rank_finalists
from evo2.search.winner import ranking_settings

TASKS = [Task(str(number), "", str(number)) for number in range(64)]


def variants(*expected, **fields):
    """The seed harness and its children. Each of the `fields` has a value for each."""
    fields = {"score": expected, "expected": expected} | fields
    names = [SEED, *(f"{number}a" for number in range(1, len(expected)))]
    return [
        Node(id=name, harness="", commit="", **{key: each[at] for key, each in fields.items()})
        for at, name in enumerate(names)
    ]


def race(nodes, chances, seed=0, raced=64, objective=None):
    """Returns the winner's id, and how many select tasks each ran."""
    passes, ran = np.random.default_rng(seed).random((len(nodes), len(TASKS))) < np.array(chances)[:, None], Counter()

    def score(side, some, tasks):
        ran.update({node.id: len(tasks) for node in some})
        return [{task.id: float(passes[nodes.index(node), int(task.id)]) for task in tasks} for node in some]

    return rank_finalists(nodes[0], nodes[1:], TASKS, score, objective or Score(), raced).best_first[0].id, ran


def test_a_variant_that_only_ties_the_seed_harness_is_no_finalist():
    nodes = variants(0.2, 0.2, 0.3, 0.1, expected=[None] * 4)
    assert [node.id for node in finalists(nodes, 3, Score())] == ["2a"]
    assert leader(nodes[:2], Score()).id == SEED


def test_a_slight_lead_in_a_race_does_not_unseat_the_seed_harness():
    assert [leader(variants(0.5, expected), Score()).id for expected in (0.515, 0.53)] == [SEED, "1a"]


def test_the_leader_goes_by_the_expected_score_among_those_still_in_the_race():
    assert leader(variants(0.4, None, 0.45, 0.5, score=[0.4, 0.9, 0.7, 0.5]), Score()).id == "3a"


def test_under_the_cost_objective_a_cheaper_tie_leads_and_wins():
    nodes, cost = (
        variants(0.99, 0.98, score=[1, 1], tokens_per_task=[1000, 100]),
        Cheapness(SearchConfig(objective="cost")),
    )
    assert (leader(nodes, cost).id, race(nodes, [1, 1], objective=cost)[0]) == ("1a", "1a")


def test_under_the_cost_objective_a_lead_in_score_does_a_cheaper_variant_no_harm():
    cost = Cheapness(SearchConfig(objective="cost"))
    tied, ahead = (variants(0.5, expected, tokens_per_task=[1000, 100]) for expected in (0.5, 0.6))
    assert all(race(tied, [0.5, 0.5], n, 16, cost) == race(ahead, [0.5, 0.5], n, 16, cost) for n in range(20))


def test_the_select_tasks_unseat_a_variant_that_only_fits_the_search_tasks():
    nodes = variants(0.3, 0.9, 0.55)
    winners = Counter(race(nodes, [0.3, 0.3, 0.55], seed)[0] for seed in range(40))
    assert winners["2a"] >= 30


def test_copies_of_one_finalist_do_not_make_its_one_lost_task_count_more():
    def score(side, some, tasks):
        lost = {node.id: {"1"} if node.id != SEED else set() for node in some}
        return [{task.id: float(task.id not in lost[node.id]) for task in tasks} for node in some]

    for copies in (1, 3):
        seed, *others = variants(0.35, *[0.5] * copies)
        assert rank_finalists(seed, others, TASKS, score, Score(), 8).best_first[0].id == "1a"


def test_a_clear_winner_needs_few_select_tasks_and_a_close_one_no_more_than_allowed():
    assert race(variants(0.1, 0.8), [0, 1]) == ("1a", {SEED: 4, "1a": 4})
    assert race(variants(0.5, 0.54), [1, 1], raced=11) == ("1a", {SEED: 11, "1a": 11})


def test_a_cheaper_variant_that_scores_far_less_loses_on_the_select_tasks():
    nodes, cost = variants(0.6, 0.59, tokens_per_task=[1000, 200]), Cheapness(SearchConfig(objective="cost"))
    winners = Counter(race(nodes, [0.7, 0.3], seed, objective=cost)[0] for seed in range(20))
    assert winners[SEED] >= 18


def test_naming_the_former_default_of_first_does_not_reopen_a_stored_search():
    assert [ranking_settings(SearchConfig(racing={"first": first})) for first in (8, 6)] == [
        {},
        {"racing": {"first": 6}},
    ]
