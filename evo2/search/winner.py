"""The third step of a search: the select tasks choose a winner among the finalists."""

from collections.abc import Sequence
from itertools import takewhile

from evo2.config.search import SearchConfig
from evo2.core.episode import Task
from evo2.core.errors import BudgetReached
from evo2.core.records import SEED, Node, Usage
from evo2.core.text import Json
from evo2.evaluate.evaluator import task_scores
from evo2.search.context import SearchContext
from evo2.search.methods.test_time_scaling import tries_of
from evo2.search.reserve import BudgetReserve
from evo2.search.selection import FIRST_ROUND, Ranking, finalists, rank_finalists
from evo2.store.state import Finalists


def ranking_settings(config: SearchConfig, *more: str) -> Json:
    """Return the settings that rank variants, and any `more`, where they are not the default. The result is stored."""
    names = {"racing", "token_price", "objective", "margin", *more}
    if config.racing.first == 8:  # stored runs leave it out, as it was their default
        config = config.model_copy(update={"racing": config.racing.model_copy(update={"first": None})})
    return config.model_dump(mode="json", include=names, exclude_defaults=True)


def select_winner(context: SearchContext, reserve: BudgetReserve) -> Ranking:
    """Rank the finalists on the select tasks. They are chosen before any such task runs, and a resume keeps them.

    A race among them may spend all that the test does not need. If that runs out, it ends with the tasks done so far.
    """
    state, tree, select = context.run.state, context.tree, context.split.select
    context.budget.held_back = Usage()
    context.limit_factors.update((node.harness, tries_of(tree.harness(node))) for node in tree.controls())
    _choose_finalists(context, reserve)
    entrants, last_round = [tree[node_id] for node_id in state.finals.entrants], list[Node]()

    def score(side: str, nodes: Sequence[Node], tasks: Sequence[Task]) -> list[dict[str, float]]:
        last_round[:] = nodes
        context.begin_phase(side)
        context.log(f"Running {', '.join(node.id for node in nodes)} on {len(tasks)} {side} tasks")
        # The first round is held even if the test must then wait for a larger budget.
        is_optional = state.finals.raced is not None and tasks[0].id != select[0].id
        context.budget.held_back = reserve.for_test(entrants) if is_optional else Usage()
        try:
            return list(map(task_scores, context.evaluator.score_all(list(map(tree.harness, nodes)), tasks)))
        finally:
            context.budget.held_back = Usage()

    def is_done(task: Task) -> bool:
        trials = [trial for node in last_round for trial in context.run.trials(node.harness, task.id)]
        return sum(trial.score is not None for trial in trials) >= len(last_round) * context.campaign.tasks.repeats

    try:
        return rank_finalists(tree[SEED], entrants, select, score, context.objective, state.finals.raced)
    except BudgetReached:
        done = len(list(takewhile(is_done, select)))
        if state.finals.raced is None or done < min(FIRST_ROUND, len(select)):
            raise
    state.finals = state.finals.model_copy(update={"raced": done})
    return rank_finalists(tree[SEED], entrants, select, score, context.objective, done)


def reject_finalists(context: SearchContext, ranking: Ranking) -> bool:
    """If there were finalists and the seed harness beat them, bar them from leading, and return True."""
    winner, *losers = ranking.best_first
    if winner.id != SEED or not losers:
        return False
    context.log(f"The seed harness beat {', '.join(node.id for node in losers)}, so the search goes on")
    with context.tree.lock, context.run.db.transaction():
        for node in losers:
            context.tree.save(context.tree[node.id].model_copy(update={"rejected": True}))
        context.run.state.finals = Finalists()
    return True


def _choose_finalists(context: SearchContext, reserve: BudgetReserve) -> None:
    """Store as many finalists as the budget can judge, unless what they were chosen by is unchanged."""
    state, tree, config, controls = context.run.state, context.tree, context.config, context.tree.controls()
    ranked_by = ranking_settings(config)
    basis = [len(tree.scored()) + len(controls), config.finalists, *filter(None, [ranked_by])]
    if state.finals.state != basis:
        entrants = controls or finalists(tree.nodes(), config.finalists, context.objective)
        while len(entrants) > 1 and context.budget.cap_reached(reserve.for_finals(entrants, least=True)):
            entrants.pop()
        raced = len(context.split.select) if reserve.races_finalists else None
        state.finals = Finalists(state=basis, entrants=[node.id for node in entrants], raced=raced)
