"""The last step of a search: the test tasks give the winner's verdict."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from evo2.core.episode import Task
from evo2.core.records import Node
from evo2.evaluate.comparison import Outcomes
from evo2.evaluate.setup_check import check_setup
from evo2.evaluate.unfit_tasks import UnfitTasks
from evo2.search.context import SearchContext
from evo2.search.looks import look_key, other_looks
from evo2.search.selection import Ranking
from evo2.search.verdict import VerdictRules, judge_winner, variants_to_test
from evo2.search.weighted_sample import KEY, WeightedSample, sample_by_dispute, stored_weights
from evo2.store.state import SplitIds

USER_NOTE = "it holds your own variant, so this is valid only if you wrote that without using the test tasks"


def run_test(context: SearchContext, ranking: Ranking) -> None:
    """Compare the winner with the seed harness, and store the verdict. The look is recorded before it is taken."""
    run, state, config = context.run, context.run.state, context.config
    top_two = config.report == "better-of-top-two"
    if tested := variants_to_test(ranking, top_two=top_two):
        _sample_test_tasks(context, ranking.seed, tested[0])
    tasks = context.split.test
    if tasks:
        state.tested = sorted({*state.tested, *(node.id for node in tested)})

    def outcomes(nodes: Sequence[Node], part: Sequence[Task]) -> list[Outcomes]:
        context.begin_phase("test")
        count = f"{len(part)} of the {len(tasks)}" if len(part) < len(tasks) else len(tasks)
        context.log(f"Running {', '.join(node.id for node in nodes)} on {count} test tasks")
        return list(map(Outcomes.of, context.evaluator.score_all(list(map(context.tree.harness, nodes)), part)))

    # A comparison that another run has made too, as when a campaign is replayed, is one look and not two.
    others = len(other_looks(run, tasks) - {look_key(run, node) for node in state.tested})
    others += _changed_claims(context, tested)
    # Tasks that have all been paid for all count, as when a finished run is reopened.
    ran = {trial.task for node in tested for trial in run.trials(node.harness) if trial.score is not None}
    stop_early = config.adaptive_test and not ran >= {task.id for task in tasks}
    rules = VerdictRules(
        context.campaign.seed, state.tested, others, top_two, config.cost_margin, stop_early, stored_weights(run)
    )
    verdict = judge_winner(ranking, tasks, outcomes, rules)
    if verdict.tasks and any(node.origin == "user" for node in context.tree.ancestry(str(verdict.winner))):
        verdict = verdict.model_copy(update={"note": "; ".join(filter(None, [verdict.note, USER_NOTE]))})
    state.other_looks, state.verdict = others, verdict


def _changed_claims(context: SearchContext, tested: Sequence[Node]) -> int:
    """Count the times that a winner was judged again under another objective or margin. Each is one more look."""
    claims = {(each.winner, each.margin) for each in context.run.state.earlier_verdicts if each.tasks}
    claims |= {(node.id, context.config.cost_margin) for node in tested}
    return len(claims) - len({winner for winner, _ in claims})


def has_tasks_left(context: SearchContext) -> bool:
    """Tell whether the test stopped early, and the campaign now asks for all of it."""
    verdict = context.run.state.verdict
    return bool(verdict and verdict.stopped_early and not context.config.adaptive_test)


def _sample_test_tasks(context: SearchContext, seed: Node, winner: Node) -> None:
    """With an outcome table, draw the test tasks anew from all that are unused, unless some have run already.

    This waits until now because the two harnesses' scores so far say which systems of the table to go by.
    """
    run, split, table = context.run, context.split, context.inputs.table
    # The tasks on which systems differ say little about cost, or about the easy tasks that a saving might break.
    is_wanted = context.config.adaptive_test and context.config.cost_margin is None
    if not (table and is_wanted and split.test) or run.state.tested or stored_weights(run):
        return
    if len(pool := _unused_tasks(context)) <= len(split.test):
        return
    known = {task.id for task in split.search + split.select}
    trials = (trial for node in (seed, winner) for trial in run.trials(node.harness))
    scores = Outcomes.of(trial for trial in trials if trial.task in known).scores
    random = np.random.default_rng(context.rng("test sample").getrandbits(64))
    weights = sample_by_dispute(pool, len(split.test), table, scores, random)
    context.split = split = dataclasses.replace(split, test=[task for task in pool if task.id in weights])
    with run.db.transaction():
        run.save_record(KEY, WeightedSample(weights=weights))
        run.state.split = SplitIds(**split.ids())
    check_setup(context, [*split.search, *split.select, *split.test])


def _unused_tasks(context: SearchContext) -> list[Task]:
    """Return the tasks that could have been test tasks, and that nothing in this run has seen or learnt from."""
    inputs, campaign, tasks = context.inputs, context.campaign, context.inputs.suite.tasks
    if campaign.tasks.split_file:
        return []
    seen = {*context.run.state.tasks_seen, *inputs.learnt_from(), *(task.id for task in inputs.split.select)}
    used_groups = {task.group for task in tasks if task.id in seen}
    pool = [task for task in [task for task in tasks if task.held_out] or tasks if task.group not in used_groups]
    unfit = UnfitTasks(campaign, inputs.suite.protocol).unfit(pool) if campaign.tasks.skip_broken else []
    return [task for task in pool if task.id not in unfit]
