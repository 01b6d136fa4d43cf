"""The model behind racing, and its choice of trials. Nothing runs in a sandbox here."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from evo2.evaluate.outcome_table import read_outcomes
from evo2.search.racing.difficulty import DifficultyPrior
from evo2.search.racing.race import Entrant, Race
from support import simulated_races, system_pools

GAP = np.nan


def race(rows, parents=None, table=(), costs=None, last=None, **settings):
    """`last` has more fields of the last entrant."""
    scores = np.array(rows, dtype=float)
    prior = DifficultyPrior.from_table(np.array(table, dtype=float).reshape(-1, scores.shape[1]), 0.5)
    *parents, parent = parents or [None] * len(scores)
    entrants = [*map(Entrant, parents), Entrant(parent, **last or {})]
    return Race(scores, entrants, prior, np.array(costs or [1.0] * scores.shape[1]), **settings)


REPLAYING = {"repeated": 1, "paid": 0}


@st.composite
def fields(draw):
    tasks, variants = draw(st.integers(1, 12)), draw(st.integers(1, 6))
    row = st.lists(st.sampled_from([0, 1, 0.5, GAP]), min_size=tasks, max_size=tasks)
    parents = [draw(st.sampled_from([None, *range(child)])) for child in range(variants)]
    return draw(st.lists(row, min_size=variants, max_size=variants)), parents


@given(fields(), st.booleans())
def test_a_score_lies_within_what_is_still_possible_and_no_trial_is_planned_twice(field, replays):
    state = race(*field, last=REPLAYING if replays else None)
    known, open_ones = np.nansum(state.scores, axis=1), np.isnan(state.scores).sum(axis=1)
    means, low, high = (each * state.scores.shape[1] for each in state.search_scores)
    assert np.all(np.diff([known, low, means, high, known + open_ones], axis=0) > -1e-9)
    assert np.all((state.model.expected >= 0) & (state.model.expected <= 1))
    busy = state.next_trials(2)
    cells = busy + state.next_trials(5, busy)
    assert len(set(cells)) == len(cells)
    assert all(np.isnan(state.scores[cell]) for cell in cells)
    assert min(state.risk, state.new_edit_rate(0)) >= 0


def test_a_high_mean_on_easy_tasks_does_not_beat_a_lower_one_on_hard_tasks():
    seed = [1] * 10 + [0] * 10
    on_easy = [1] * 6 + [0] * 2 + [GAP] * 12
    on_hard = [GAP] * 12 + [1] * 3 + [0] * 5
    state = race([seed, on_easy, on_hard], [None, 0, 0])
    seed_score, easy, hard = state.search_scores[0]
    assert (seed_score, easy + 0.05 < hard, state.leader) == (0.5, True, 2)


def test_many_good_children_do_not_make_the_seed_harness_look_as_good():
    children = np.random.default_rng(0).random((20, 40)) < np.linspace(0.25, 0.95, 40)
    seed = np.where(np.arange(40) % 5 == 0, np.arange(40) >= 25, GAP)
    expected = race([seed, *children], [None] + [0] * 20).model.expected
    assert expected[0] < np.median(expected[1:]) - 0.08


def test_a_child_of_a_seed_that_fails_everything_is_judged_mostly_by_its_own_tasks():
    means, _, _ = race([[0] * 64, [1] * 6 + [0] * 2 + [GAP] * 56], [None, 0]).search_scores
    assert 0.4 < means[1] < 0.75


def test_a_child_that_replays_its_parent_scores_the_same_and_one_more_pass_makes_it_the_leader():
    parent = [1] * 12 + [0] * 4 + [1] * 8 + [0] * 40
    copy = race([parent, parent[:16] + [GAP] * 48], [None, 0], last=REPLAYING)
    assert (abs(np.diff(copy.search_scores[0])[0]) < 0.01, copy.leader) == (True, 0)
    assert race([parent, [1] * 13 + parent[13:]], [None, 0], last=REPLAYING).leader == 1


def test_only_the_tasks_that_a_replayed_parent_ran_are_free():
    rows = [[1, 0, 1, 0, GAP, GAP], [1, 0] + [GAP] * 4]
    assert race(rows, [None, 0], last=REPLAYING).free_trials(1) == [(1, 2), (1, 3)]
    assert race(rows, [None, 0], last={"repeated": 1, "paid": 0.2}).free_trials(1) == []
    assert race(rows, [None, 0]).free_trials(1) == []


def test_of_tasks_that_tell_as_much_the_cheap_ones_go_first():
    state = race([[1, 0] * 3, [0, 1] * 3, [GAP] * 6], [None, 0, 0], costs=[9, 9, 1, 9, 2, 9])
    assert state.first_trials(2, 2) == [(2, 2), (2, 4)]


def test_an_edit_that_starts_badly_is_worth_less_than_a_new_one_and_a_close_one_more():
    table = [[(task + system) % 2 for task in range(40)] for system in range(8)]

    def is_run_again(opening):
        state = race([[1, 0] * 20, opening + [GAP] * 36], [None, 0], table)
        return bool(state.next_trials(8, bar=state.new_edit_rate(0)))

    assert [is_run_again(opening) for opening in ([0, 0, 0, 0], [1, 1, 1, 0])] == [False, True]


def test_the_tasks_that_others_disagree_on_go_first():
    table = [[1, 0, n % 2, 1, 0, n < 3] for n in range(6)]
    newcomer = [GAP] * 6
    assert {task for _, task in race([newcomer], table=table).first_trials(0, 2)} == {2, 5}
    assert {task for _, task in race([*table, newcomer]).first_trials(6, 2)} == {2, 5}


def test_an_opening_prefers_the_tasks_that_the_parent_ran():
    state = race([[1, 0] * 5, [GAP] * 6 + [1, 0, 1, 0], [GAP] * 10], [None, 0, 1])
    assert {task for _, task in state.first_trials(2, 3)} < {6, 7, 8, 9}


def test_half_of_an_opening_is_the_failures_that_the_edit_aims_at():
    rows, aims = [[1] * 6 + [0] * 26, [GAP] * 32], range(20, 27)
    tasks = [task for _, task in race(rows, [None, 0], last={"aims": aims}).first_trials(1, 4)]
    assert [task in aims for task in tasks] == [True, True, False, False]


def test_an_edit_with_many_aims_is_also_tried_on_a_task_that_no_variant_has_passed():
    rows = [[0] * 12, [1] * 8 + [0] * 4, [GAP] * 12]
    tasks = [task for _, task in race(rows, [None, 0, 0], last={"aims": range(12)}).first_trials(2, 4)]
    assert [task >= 8 for task in tasks].count(True) >= 1


def test_a_large_gain_is_estimated_near_its_size_and_its_interval_holds_it():
    error, held = simulated_races.measure("takes 41% to 78%", 16, 40)
    assert (error < 0.1, held > 0.8) == (True, True)


def test_close_contenders_get_the_trials_and_the_hopeless_none():
    rest = [GAP] * 40
    state = race([[0] * 12 + rest, [1, 1, 0] * 4 + rest, [0, 1, 1] * 4 + rest, [0] * 11 + [1] + rest])
    cells = state.next_trials(8)
    assert {variant for variant, _ in cells} == {1, 2}
    assert len({task for _, task in cells}) <= 5  # they share tasks


def test_the_objective_decides_between_equals():
    penalties = [0.1, 0], [0, 0.1]
    assert [race([[1, 0], [0, 1]], objective=lambda scores, by=by: scores - by).leader for by in penalties] == [1, 0]


def test_on_real_systems_racing_picks_better_than_equal_tasks_do(data):
    scores = read_outcomes(data / "swebench_outcomes/resolved.csv").scores
    rows = [system_pools.losses(scores, 1, number) for number in range(25)]
    equal, racing, informed = (
        sum(row[rule, 400] for row in rows) for rule in ("equal tasks", "racing", "racing, table")
    )
    assert max(racing, informed) < equal
