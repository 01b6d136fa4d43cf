"""`evo2 search`: seed, iterate, select, test."""

import contextlib
from collections.abc import Callable, Collection
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.core.errors import BudgetReached, Saturated
from evo2.core.progress import ProgressCallback
from evo2.search.context import SearchContext
from evo2.search.finals import RANKING_SETTINGS, run_test, select_winner
from evo2.search.inputs import SearchInputs
from evo2.search.looks import inherit_looks, other_looks
from evo2.search.loop import run_iterations
from evo2.search.methods import load_method
from evo2.search.reserve import BudgetReserve
from evo2.search.seed import check_budget_is_enough, score_seed
from evo2.store.run import DATABASE, RunStore
from evo2.store.state import Ending

Iterate = Callable[[BudgetReserve], None]
"""Grows the tree. Co-evolution gives one that also trains the evolver."""


def search(campaign: Campaign, out: Path, on_progress: ProgressCallback | None, rivals: Collection[Path] = ()) -> None:
    """`rivals` are runs in `replay_from` that this one is compared with, and does not build on."""
    inputs, method = SearchInputs.load(campaign), load_method(campaign.search)
    with SearchContext.open(inputs, out, "search", on_progress) as context:
        method.bind(context)
        iterations = method.max_iterations or campaign.search.iterations
        search_to_verdict(context, lambda reserve: run_iterations(context, method, reserve, iterations), rivals=rivals)


def _run_steps(context: SearchContext, iterate: Iterate) -> tuple[str, str]:
    """The whole search. Returns why it stopped, as a word and as a sentence."""
    reserve, because = BudgetReserve(context), ""
    try:
        check_budget_is_enough(context)
        score_seed(context)
        stopped, because = _iterate(context, iterate, reserve)
        ranking = select_winner(context, reserve)
        run_test(context, ranking)
    except BudgetReached as cap:
        if because:
            return "budget", f"{because}, and {cap} was reached before the verdict; raise it and run this again"
        return "budget", f"{cap} was reached before the seed was scored; raise it and run this again"
    return stopped, because


def _iterate(context: SearchContext, iterate: Iterate, reserve: BudgetReserve) -> tuple[str, str]:
    """Make variants until the iterations or the budget end, and then finish the race among the best."""
    wanted = context.config.iterations
    try:
        iterate(reserve)
        stopped, because = "iterations", f"all {wanted} iterations are done"
        for control in context.tree.controls():
            because = f"the control is made: {control.reason}"
    except Saturated as sentence:
        stopped, because = "saturated", str(sentence)
    except BudgetReached as cap:
        done = sum(iteration.done for iteration in context.run.iterations())
        stopped, because = "budget", f"{cap} ended the search after {done} of {wanted} iterations"
    with contextlib.suppress(BudgetReached):
        reserve.hold(closing=False)
        context.scorer.close_race()
    return stopped, because


def search_to_verdict(
    context: SearchContext, iterate: Iterate, also: object = None, rivals: Collection[Path] = ()
) -> None:
    """A finished run returns at once, unless it is asked for more, or `also` has changed."""
    run, state, config = context.run, context.run.state, context.config
    inherit_looks(run, context.campaign, rivals)
    asked: list[object] = [config.iterations, config.finalists, config.report, context.campaign.budget.model_dump()]
    optional = config.model_dump(
        mode="json", include={*RANKING_SETTINGS, "variants", "saturation"}, exclude_defaults=True
    )
    asked += filter(None, [also, optional])
    skipped, looks = state.skipped_test, sorted(other_looks(run, context.inputs.split.test))
    asked += [{"skipped_test": skipped, "other_looks": looks}] if skipped or looks else []
    if (ending := state.ending) and ending.asked == asked:
        state.warnings = ending.warnings
    else:
        with run.db.transaction():
            state.earlier_verdicts += filter(None, [state.verdict])
            state.verdict, state.ending = None, None
        context.evolver_model.start(context.inputs.adapter)
        stopped, because = _run_steps(context, iterate)
        state.ending = ending = Ending(asked=asked, stopped=stopped, because=because, warnings=state.warnings)
    context.end(ending.stopped, ending.because)


def check_search(campaign: Campaign, out: Path) -> None:
    """Raise what a first start would raise before it spends anything."""
    inputs, method = SearchInputs.load(campaign), load_method(campaign.search)
    if (out / DATABASE).exists():
        with RunStore(out) as run:
            if run.has_paid():
                return
    with SearchContext.open(inputs, out, "search") as context:
        method.bind(context)
        context.evolver_model.start(None)
        check_budget_is_enough(context)
        context.end("interrupted", "it has not begun")
