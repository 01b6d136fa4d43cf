"""The last two steps of a search: the select tasks choose a winner, and the test tasks give its verdict."""

from collections.abc import Sequence

from evo2.core.episode import Task
from evo2.core.records import SEED, Node, Trial, Usage
from evo2.evaluate.evaluator import task_scores
from evo2.search.context import SearchContext
from evo2.search.methods.test_time_scaling import tries_of
from evo2.search.reserve import BudgetReserve
from evo2.search.selection import Ranking, finalists, rank_finalists
from evo2.search.verdict_step import run_test as run_test
from evo2.store.state import Finalists

RANKING_SETTINGS = {"racing", "token_price", "objective", "margin"}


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


def _run_trials(context: SearchContext, side: str, nodes: Sequence[Node], tasks: Sequence[Task]) -> list[list[Trial]]:
    context.begin_phase(side)
    context.log(f"Running {', '.join(node.id for node in nodes)} on {len(tasks)} {side} tasks")
    return context.evaluator.score_all(list(map(context.tree.harness, nodes)), tasks)
