"""The model behind racing, and its choice of trials. Nothing runs in a sandbox here."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from evo2.evaluate.outcome_table import read_outcomes
from evo2.search.racing.race import Race
from evo2.search.racing.rasch import DifficultyPrior
from support import simulated_races, system_pools

GAP = np.nan


def race(rows, parents=None, table=(), **settings):
    scores = np.array(rows, dtype=float)
    prior = DifficultyPrior.from_table(np.array(table, dtype=float).reshape(-1, scores.shape[1]), 0.5)
    return Race(scores, parents or [None] * len(scores), prior, np.random.default_rng(0), **settings)


@st.composite
def fields(draw):
    tasks, variants = draw(st.integers(1, 12)), draw(st.integers(1, 6))
    row = st.lists(st.sampled_from([0, 1, 0.5, GAP]), min_size=tasks, max_size=tasks)
    parents = [draw(st.sampled_from([None, *range(child)])) for child in range(variants)]
    return draw(st.lists(row, min_size=variants, max_size=variants)), parents


@given(fields())
def test_a_score_lies_within_what_is_still_possible_and_no_trial_is_planned_twice(field):
    state = race(*field)
    known, open_ones = np.nansum(state.scores, axis=1), np.isnan(state.scores).sum(axis=1)
    totals = state.model.scores * state.scores.shape[1]
    assert np.all((known - 1e-9 <= totals) & (totals <= known + open_ones + 1e-9))
    low, high = state.model.low, state.model.high
    assert np.all((low - 1e-9 <= state.model.scores) & (state.model.scores <= high + 1e-9))
    assert np.allclose((high - low)[open_ones == 0], 0)
    assert np.allclose(np.diag(state.model.covariance)[open_ones == 0], 0)
    busy = state.next_trials(2)
    cells = busy + state.next_trials(5, busy)
    assert len(set(cells)) == len(cells)
    assert all(np.isnan(state.scores[cell]) for cell in cells)
    assert state.risk >= 0


def test_a_high_mean_on_easy_tasks_does_not_beat_a_lower_one_on_hard_tasks():
    seed = [1] * 10 + [0] * 10
    on_easy = [1] * 6 + [0] * 2 + [GAP] * 12
    on_hard = [GAP] * 12 + [1] * 3 + [0] * 5
    seed_score, easy, hard = race([seed, on_easy, on_hard], [None, 0, 0]).model.scores
    assert seed_score == 0.5
    assert easy + 0.05 < hard


def test_a_child_of_a_seed_that_fails_everything_is_judged_mostly_by_its_own_tasks():
    scores = race([[0] * 64, [1] * 6 + [0] * 2 + [GAP] * 56], [None, 0]).model.scores
    assert 0.5 < scores[1] < 0.75


def test_a_child_that_does_what_its_parent_does_scores_about_the_same():
    parent = [1] * 12 + [0] * 4 + [1] * 8 + [0] * 40
    others = [np.random.default_rng(n).permutation(parent) for n in range(3)]
    copy = parent[:16] + [GAP] * 48
    related, unrelated = (race([*others, parent, copy], [None] * 4 + [kin]).model for kin in (3, None))
    assert abs(related.scores[4] - related.scores[3]) < 0.04 < unrelated.scores[4] - unrelated.scores[3]


def test_the_tasks_that_others_disagree_on_go_first():
    table = [[1, 0, n % 2, 1, 0, n < 3] for n in range(6)]
    newcomer = [GAP] * 6
    assert {task for _, task in race([newcomer], table=table).first_trials(0, 2)} == {2, 5}
    assert {task for _, task in race([*table, newcomer]).first_trials(6, 2)} == {2, 5}


def test_an_opening_prefers_the_tasks_that_the_parent_ran():
    state = race([[1, 0] * 5, [GAP] * 6 + [1, 0, 1, 0], [GAP] * 10], [None, 0, 1])
    assert {task for _, task in state.first_trials(2, 3)} < {6, 7, 8, 9}


def test_an_opening_is_mostly_aimed_failures_with_a_few_passes():
    rows, aims = [[1] * 6 + [0] * 26, [GAP] * 32], range(20, 27)
    aimed, unaimed = (
        {task for _, task in race(rows, [None, 0], aims=[[], each]).first_trials(1, 8)} for each in (aims, [])
    )
    assert (len(aimed & set(aims)), sum(task < 6 for task in aimed), sum(task < 6 for task in unaimed)) == (5, 2, 2)


def test_a_large_gain_is_estimated_near_its_size_and_its_interval_holds_it():
    error, held = simulated_races.measure("takes 41% to 78%", 16, 40)
    assert (error < 0.1, held > 0.8) == (True, True)


def test_close_contenders_get_the_trials_and_the_hopeless_none():
    rest = [GAP] * 40
    state = race([[0] * 12 + rest, [1, 1, 0] * 4 + rest, [0, 1, 1] * 4 + rest, [0] * 11 + [1] + rest])
    cells = state.next_trials(8)
    assert {variant for variant, _ in cells} == {1, 2}
    assert len({task for _, task in cells}) <= 5  # they share tasks


def test_a_penalty_decides_between_equals():
    assert [race([[1, 0], [0, 1]], penalties=each).leader for each in ([0.1, 0], [0, 0.1])] == [1, 0]


def test_on_real_systems_racing_picks_better_than_equal_tasks_do(data):
    scores = read_outcomes(data / "swebench_outcomes/resolved.csv").scores
    rows = [system_pools.losses(scores, 1, number) for number in range(25)]
    equal, racing, informed = (
        sum(row[rule, 400] for row in rows) for rule in ("equal tasks", "racing", "racing, table")
    )
    assert max(racing, informed) < equal
