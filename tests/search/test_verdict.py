"""Splits, statistics, the choice of a winner, and the parent pool."""

import random
from collections import Counter
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evo2.config.search import PoolConfig
from evo2.config.tasks import SplitSizes
from evo2.core.episode import Task
from evo2.core.errors import BadInput
from evo2.core.records import Node
from evo2.evaluate.stats import paired_gain
from evo2.search.methods.parent_pool import draw_parent, members
from evo2.search.objective import Score
from evo2.search.selection import finalists, rank_finalists
from evo2.search.verdict import VerdictRules, judge_winner
from evo2.suites.split import Split, random_split
from support.simulated_searches import as_outcomes, claimed


def gain_of(pairs, group_size=1):
    before, after = ({str(at): pair[side] for at, pair in enumerate(pairs)} for side in (0, 1))
    return paired_gain(before, after, {task: str(int(task) // group_size) for task in before}, seed=0)


def node(name, score, tokens=0):
    return Node(id=name, harness=name, commit="", score=score, tokens_per_task=tokens)


def decide(seed, entrants, split, score, earlier_winners, **options):
    ranking = rank_finalists(seed, entrants, split.select, score, Score())
    return judge_winner(ranking, split.test, as_outcomes(score), VerdictRules(0, earlier_winners, **options))


def test_equal_variants_are_called_better_in_at_most_5_percent_of_400_searches():
    assert claimed(test=50) <= 0.05
    assert claimed(test=50, group=5) <= 0.05


def test_a_true_gain_is_usually_found_when_replay_pairs_the_luck():
    assert claimed(test=200, better=30, replay=True) > 0.7


def test_worked_example():
    result = gain_of([(0, 1)] * 9 + [(1, 0)] + [(1, 1)] * 10)
    assert result.gain == pytest.approx(0.4)
    assert result.p == pytest.approx(2 * (1 + 10) / 2**10)
    assert 0 < result.low < 0.4 < result.high < 0.7


def test_unequal_differences_get_the_exact_sign_flip_p():
    assert gain_of([(0, 0.5), (0, 0.25), (0, 1), (0.1, 0)]).p == pytest.approx(2 * 2 / 2**4)


def test_related_tasks_count_once():
    pairs = [(0, 1)] * 12 + [(0, 0)] * 12
    assert gain_of(pairs).p < 0.001
    assert gain_of(pairs, group_size=6).p == 0.5
    assert gain_of(pairs, group_size=6).low < gain_of(pairs).low


def test_no_difference_is_not_certainty():
    result = gain_of([(1, 1)] * 20)
    assert result.low < 0 < result.high
    assert result.p == 1


def test_the_interval_covers_the_true_gain():
    rng = random.Random(0)
    results = [gain_of([(rng.random() < 0.4, rng.random() < 0.5) for _ in range(60)]) for _ in range(300)]
    assert 0.92 <= fmean(result.low <= 0.1 <= result.high for result in results) <= 0.985


@settings(max_examples=40)
@given(st.lists(st.tuples(*[st.sampled_from([0, 0.25, 1])] * 2), min_size=1, max_size=12), st.integers(1, 3))
def test_swapping_sides_mirrors_the_result(pairs, group_size):
    result, mirror = gain_of(pairs, group_size), gain_of([pair[::-1] for pair in pairs], group_size)
    assert -1 <= result.low <= result.gain <= result.high <= 1
    assert (mirror.gain, mirror.p) == pytest.approx((-result.gain, result.p))
    assert mirror.low == pytest.approx(-result.high, abs=0.08)


def test_select_tasks_choose_and_only_the_winner_meets_the_test_tasks():
    nodes = [node("seed", 0.3), node("lucky", 0.9), node("good", 0.6), node("worse", 0.2), node("open", None)]
    truth, asked = {"seed": 0, "lucky": 0, "good": 1}, []

    def score(side, field, tasks):
        asked.append((side, [each.id for each in field]))
        return [{task.id: truth[each.id] for task in tasks} for each in field]

    split = Split([], [Task("s", "", "s")], [Task(str(n), "", str(n)) for n in range(6)])
    assert decide(nodes[0], finalists(nodes, 3, Score()), split, score, []).shown
    assert asked == [("select", ["seed", "lucky", "good"]), ("test", ["seed", "good"])]
    assert not decide(nodes[0], finalists(nodes, 3, Score()), split, score, ["lucky"]).shown  # p is 1/32, the bar 1/40


@given(st.lists(st.integers(0, 15), min_size=3, max_size=60), st.integers(0, 5))
def test_a_split_keeps_groups_on_one_side_whatever_the_order(groups, seed):
    tasks = [Task(f"t{at}", "", str(group)) for at, group in enumerate(groups)]
    split = random_split(tasks, None, seed)
    sides = [{task.group for task in side} for side in (split.search, split.select, split.test)]
    assert sum(map(len, sides)) == len(set().union(*sides))
    assert split.search
    assert split == random_split(tasks[::-1], None, seed)


def test_a_split_has_the_sizes_asked_for_or_is_refused():
    tasks = [Task(str(n), "", str(n // 2)) for n in range(20)]
    split = random_split(tasks, SplitSizes(search=3, select=4, test=9), 0)
    assert [len(ids) for ids in split.ids().values()] == [3, 4, 9]
    with pytest.raises(BadInput, match="asks for 21 tasks, and the suite has 20"):
        random_split(tasks, SplitSizes(search=21), 0)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("paper", {"seed": 0.2, "weak": 0.8 * 0.45 / 0.6, "strong": 0.8 * 0.15 / 0.6}),
        ("score", {"seed": 0.2, "weak": 0.8 * 0.1 / 1.15, "strong": 0.8 * 1.05 / 1.15}),
    ],
)
def test_parents_are_drawn_by_the_rule(rule, expected):
    levels, rng = [[node("seed", 0.2)], [node("weak", 0.1), node("strong", 0.4), node("open", None)]], random.Random(0)
    drawn = Counter(draw_parent(levels, PoolConfig(rule=rule), Score().value, rng).id for _ in range(5000))
    assert {name: count / 5000 for name, count in drawn.items()} == pytest.approx(expected, abs=0.02)


def test_the_pool_keeps_the_best_of_each_depth_and_some_others():
    levels = [[node("seed", 0)], [node(str(n), n / 10) for n in range(6)], [node("deep", 0)]]
    pools = [
        [each.id for each in members(levels, PoolConfig(), Score().value, random.Random(seed))] for seed in range(40)
    ]
    assert all(pool[:2] == ["5", "4"] and pool[3:] == ["deep"] for pool in pools)
    assert {pool[2] for pool in pools} == {"0", "1", "2", "3"}


def test_the_better_of_the_top_two_is_chosen_on_the_test_tasks():
    tasks = [Task(str(number), "", str(number)) for number in range(3)]
    nodes = [Node(id=name, harness="", commit="", score=0.5) for name in ("seed", "first", "second")]
    table = {"select": {"seed": 0, "first": 1, "second": 0.5}, "test": {"seed": 0, "first": 0.5, "second": 1}}

    def score(side, field, tasks):
        return [{task.id: table[side][node.id] for task in tasks} for node in field]

    split = Split(*([task] for task in tasks))
    winners = [decide(nodes[0], nodes[1:], split, score, [], top_two=two).winner for two in (False, True)]
    assert winners == ["first", "second"]
