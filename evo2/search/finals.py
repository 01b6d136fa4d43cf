"""The last two steps of a search: the select tasks choose a winner, and the test tasks give its verdict."""

import functools
from collections.abc import Sequence
from statistics import fmean

from evo2.core.episode import Task
from evo2.core.records import SEED, Node, Trial, Usage
from evo2.evaluate.evaluator import task_scores
from evo2.search.context import SearchContext
from evo2.search.looks import look_key, other_looks
from evo2.search.methods.test_time_scaling import tries_of
from evo2.search.reserve import BudgetReserve
from evo2.search.selection import Ranking, finalists, judge_winner, rank_finalists
from evo2.store.state import Finalists

RANKING_SETTINGS = {"racing", "token_price", "objective"}


def select_winner(context: SearchContext, reserve: BudgetReserve) -> Ranking:
    """Rank the finalists on the select tasks. They are chosen before any such task runs, and a resume keeps them."""
    state, tree, config, controls = context.run.state, context.tree, context.config, context.tree.controls()
    context.budget.held_back = Usage()
    context.limit_factors.update((node.harness, tries_of(tree.harness(node))) for node in controls)
    ranked_by = config.model_dump(mode="json", include=RANKING_SETTINGS, exclude_defaults=True)
    basis = [len(tree.scored()) + len(controls), config.finalists, *filter(None, [ranked_by])]
    if state.finals.state != basis:
        entrants = controls or finalists(tree.nodes(), config.finalists, context.objective)
        while len(entrants) > 1 and context.budget.cap_reached(reserve.for_finals(entrants)):
            entrants.pop()
        state.finals = Finalists(state=basis, entrants=[node.id for node in entrants])

    def score(side: str, nodes: Sequence[Node], tasks: Sequence[Task]) -> list[dict[str, float]]:
        return list(map(task_scores, _run_trials(context, side, nodes, tasks)))

    entrants = [tree[node_id] for node_id in state.finals.entrants]
    return rank_finalists(tree[SEED], entrants, context.split.select, score, context.objective)


def run_test(context: SearchContext, ranking: Ranking) -> None:
    """Compare the winner with the seed harness, and store the verdict. The look is recorded before it is taken."""
    run, state, tokens = context.run, context.run.state, dict[str | None, float]()

    def score(side: str, nodes: Sequence[Node], tasks: Sequence[Task]) -> list[dict[str, float]]:
        state.tested = sorted({*state.tested, *(node.id for node in nodes[1:])})
        trials = _run_trials(context, side, nodes, tasks)
        tokens.update((node.id, fmean(t.tokens for t in each)) for node, each in zip(nodes, trials, strict=True))
        return list(map(task_scores, trials))

    top_two, others = context.config.report == "better-of-top-two", other_looks(run, context.split.test)
    decide = functools.partial(judge_winner, ranking, context.split.test, score, state.tested, context.campaign.seed)
    verdict = decide(top_two=top_two, other_looks=len(others))
    # A comparison that another run has made too, as when a campaign is replayed, is one look and not two.
    if (count := len(others - {look_key(run, node) for node in state.tested})) < len(others):
        verdict = decide(top_two=top_two, other_looks=count)
    costs = {"seed_tokens": tokens.get(SEED), "winner_tokens": tokens.get(verdict.winner)}
    state.other_looks, state.verdict = count, verdict.model_copy(update=costs)


def _run_trials(context: SearchContext, side: str, nodes: Sequence[Node], tasks: Sequence[Task]) -> list[list[Trial]]:
    context.begin_phase(side)
    context.log(f"Running {', '.join(node.id for node in nodes)} on {len(tasks)} {side} tasks")
    return context.evaluator.score_all(list(map(context.tree.harness, nodes)), tasks)
