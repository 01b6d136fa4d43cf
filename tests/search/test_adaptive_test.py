"""Stopping the test early, and sampling its tasks by an outcome table."""

from collections import Counter
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evo2
from evo2.core.episode import Task
from evo2.evaluate.comparison import Outcomes
from evo2.evaluate.outcome_table import OutcomeTable, read_outcomes
from evo2.search.weighted_sample import sample_by_dispute
from evo2.suites import load_suite
from evo2.suites.split import split_tasks
from support.simulated_verdicts import Design, judge, pairs_apart, simulate


def outcomes(scores):
    return Outcomes({str(number): float(score) for number, score in enumerate(scores)})


def table_of(scores):
    systems, tasks = (list(map(str, range(size))) for size in np.shape(scores))
    return OutcomeTable(systems, tasks, np.array(scores, dtype=float))


def test_a_large_gain_stops_the_test_with_a_stricter_interval():
    before, after = outcomes([0] * 120), outcomes([number % 4 > 0 for number in range(120)])
    early, whole = judge(before, after, stop_early=True), judge(before, after)
    assert (early.shown, early.stopped_early, early.tasks, early.level) == (True, True, 20, 1 - 0.01 / 3)
    assert (whole.shown, whole.stopped_early, whole.tasks, whole.level) == (True, False, 120, 0.95)
    assert early.low < whole.low < 0.75 < early.high


@pytest.mark.parametrize(("gained", "rules"), [(10, {}), (0, {}), (120, {"top_two": True})])
def test_otherwise_every_task_runs_and_the_checks_leave_no_mark(gained, rules):
    before, after = outcomes([0] * 120), outcomes([number < gained for number in range(120)])
    assert judge(before, after, stop_early=True, **rules) == judge(before, after, **rules)


def test_weights_give_the_suite_s_figures():
    weights = {str(number): 1 if number < 10 else 9 for number in range(20)}
    verdict = judge(outcomes([0] * 10 + [1] * 10), outcomes([1] * 20), weights=weights)
    assert (verdict.gain, verdict.seed_score, verdict.p) == pytest.approx((0.1, 0.9, 2 / 2**10))
    assert verdict.low < 0.1 < verdict.high


def test_disputed_tasks_are_drawn_more_often_and_the_weights_undo_that():
    table = table_of([[1] * 30 + [row % 2] * 10 for row in range(10)])
    pool, random = [Task(name, "", name) for name in table.tasks], np.random.default_rng(0)
    samples = [sample_by_dispute(pool, 12, table, {}, random) for _ in range(500)]
    drawn = Counter(int(task) >= 30 for sample in samples for task in sample)
    assert drawn[True] / 10 > 3 * drawn[False] / 30
    shares = [fmean([int(task) >= 30 for task in sample], list(sample.values())) for sample in samples]
    assert fmean(shares) == pytest.approx(0.25, abs=0.03)


def test_the_systems_that_score_like_the_seed_harness_decide():
    weak = [[0] * 20 + [row % 2] * 20 + [0] * 20 for row in range(10)]
    table = table_of(weak + [[1] * 40 + [row % 2] * 20 for row in range(10)])
    pool = [Task(name, "", name) for name in table.tasks[20:]]

    def hard_ones(level):
        drawn = sample_by_dispute(pool, 20, table, outcomes([level] * 20).scores, np.random.default_rng(0))
        return sum(int(task) >= 40 for task in drawn)

    assert hard_ones(0) < 7 < 13 < hard_ones(1)


def test_wins_on_disputed_tasks_do_not_outweigh_the_settled_ones_that_were_not_drawn():
    weights = {str(number): 1 if number < 60 else 4 for number in range(100)}
    few, many = (
        judge(outcomes([0] * 100), outcomes([n < won for n in range(100)]), weights=weights) for won in (11, 13)
    )
    assert (few.p < 0.001, few.shown, many.shown) == (True, False, True)


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from([0, 0.5, 1, np.nan])), min_size=2, max_size=30), st.data())
def test_a_sample_has_its_size_and_whole_groups_whatever_the_table(columns, data):
    table = table_of([[score for _, score in columns], [1] * len(columns)])
    pool = [Task(str(number + 1), "", str(group)) for number, (group, _) in enumerate(columns)]
    count = data.draw(st.integers(1, len(pool) - 1))
    weights = sample_by_dispute(pool, count, table, {"0": 1}, np.random.default_rng(0))
    assert (len(weights), all(1 <= weight < 1e4 for weight in weights.values())) == (count, True)
    inside, outside = ({task.group for task in pool if (task.id in weights) == side} for side in (True, False))
    assert len(inside & outside) <= 1
    assert weights == sample_by_dispute(pool[::-1], count, table, {"0": 1}, np.random.default_rng(0))


@pytest.mark.slow
def test_real_systems_that_are_equal_are_seldom_told_apart(data):
    table = read_outcomes(data / "swebench_outcomes/resolved.csv")
    pairs = np.random.default_rng(0).choice(pairs_apart(table, 0, 0), 100)
    verdicts = [simulate(table, pair, table.scores[pair], Design(systems=24), seed) for seed, pair in enumerate(pairs)]
    assert fmean(verdict.shown for verdict in verdicts) <= 0.05
    assert fmean(verdict.low <= 0 <= verdict.high for verdict in verdicts) >= 0.95


def winner_s_tasks(toy):
    with evo2.open_run(toy.out) as run:
        return {trial.task for trial in run.trials("1a", "test")}


def from_bundle(toy):
    evo2.export_run(toy.out, "bundle", toy.folder / "bundle")
    checked = evo2.verify_bundle(toy.folder / "bundle", regrade=False)
    assert checked.problems == []
    return checked.verdict.model_copy(update={"seed_tokens": 15, "winner_tokens": 15})


def test_a_search_stops_its_test_early_and_can_be_asked_for_the_rest(toy, monkeypatch):
    monkeypatch.setattr("evo2.search.verdict.FIRST_CHECK", 8)
    toy.tasks(14)
    split = "tasks.split={search: 1, select: 1, test: 12}"
    verdict = toy.search(split).verdict
    assert (verdict.shown, verdict.stopped_early, verdict.tasks, len(winner_s_tasks(toy))) == (True, True, 8, 8)
    assert from_bundle(toy) == verdict
    whole = toy.search(split, "search.adaptive_test=false").verdict
    assert (whole.shown, whole.stopped_early, whole.tasks, whole.looks) == (True, False, 12, 1)
    assert toy.search(split, "budget.tokens=9999").verdict == whole


def test_a_search_draws_its_test_tasks_by_the_table_and_keeps_them(toy):
    toy.tasks(60)
    sets = ["tasks.split={search: 1, select: 1, test: 6}", "search.racing.outcomes=table.csv"]
    config = toy.campaign(*sets).tasks
    tasks = load_suite(config).tasks
    settled = {task for side in split_tasks(tasks, config, 0).ids().values() for task in side}
    scores = [[0.5 if task.id in settled else row % 2 for task in tasks] for row in range(20)]
    table = OutcomeTable(list(map(str, range(20))), [task.id for task in tasks], np.array(scores, dtype=float))
    (toy.folder / "table.csv").write_text(table.as_csv())
    verdict, drawn = toy.search(*sets).verdict, winner_s_tasks(toy)
    assert (verdict.weighted, len(drawn), len(drawn - settled) >= 5, from_bundle(toy)) == (True, 6, True, verdict)
    toy.server.requests.clear()
    assert toy.search(sets[0], "budget.tokens=9999").verdict == verdict
    assert (winner_s_tasks(toy), toy.server.requests) == (drawn, [])
