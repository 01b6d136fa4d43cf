"""`evo2 search`: seed, iterate, select, test.

In one iteration, loop.py calls a Method (methods/evo2.py by default). That asks an Evolver for an edit (evolver/),
which is checked and added to the tree as a variant (draft.py), and then has the variant scored (racing/scorer.py).
"""

import contextlib
from collections.abc import Callable, Collection
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.core.errors import BudgetReached, Saturated
from evo2.core.progress import ProgressCallback
from evo2.search.added import waiting_variants
from evo2.search.added_scoring import score_added
from evo2.search.context import SearchContext
from evo2.search.inputs import SearchInputs
from evo2.search.looks import inherit_looks, other_looks
from evo2.search.loop import run_iterations
from evo2.search.methods import load_method
from evo2.search.reserve import BudgetReserve
from evo2.search.seed import check_budget_is_enough, score_seed
from evo2.search.verdict_step import has_tasks_left, run_test
from evo2.search.weighted_sample import stored_weights
from evo2.search.winner import ranking_settings, reject_finalists, select_winner
from evo2.store.run import DATABASE, RunStore
from evo2.store.state import Ending

Iterate = Callable[[BudgetReserve], None]
"""Runs the iterations. Co-evolution passes one that also trains the evolver between them."""


def search(campaign: Campaign, out: Path, on_progress: ProgressCallback | None, rivals: Collection[Path] = ()) -> None:
    """Run or resume a search. `rivals` are runs in `replay_from` that it is compared with, and does not build on."""
    inputs, method = SearchInputs.load(campaign), load_method(campaign.search)
    with SearchContext.open(inputs, out, "search", on_progress) as context:
        method.bind(context)
        iterations = method.max_iterations or campaign.search.iterations
        search_to_verdict(context, lambda reserve: run_iterations(context, method, reserve, iterations), rivals=rivals)


def search_to_verdict(
    context: SearchContext, iterate: Iterate, also: object = None, rivals: Collection[Path] = ()
) -> None:
    """Take the four steps, unless the run has ended before under the same settings. `also` is one more setting."""
    state = context.run.state
    inherit_looks(context.run, context.campaign, rivals)
    settings = _settings_that_reopen(context, also)
    has_more = waiting_variants(context.run) or has_tasks_left(context)
    if (ending := state.ending) and ending.asked == settings and not has_more:
        state.warnings = ending.warnings
    else:
        with context.run.db.transaction():
            state.earlier_verdicts += filter(None, [state.verdict])
            state.verdict, state.ending = None, None
        context.evolver_model.start(context.inputs.adapter)
        stopped, because = _run_steps(context, iterate)
        state.ending = ending = Ending(asked=settings, stopped=stopped, because=because, warnings=state.warnings)
    context.end_run(ending.stopped, ending.because)


def _run_steps(context: SearchContext, iterate: Iterate) -> tuple[str, str]:
    """Seed, iterate, select, test. Returns why the search stopped, as a word and as a sentence."""
    reserve, because = BudgetReserve(context), ""
    try:
        check_budget_is_enough(context)
        score_seed(context, whole=False)
        while True:
            stopped, because = _iterate(context, iterate, reserve)
            ranking = select_winner(context, reserve)
            # If the seed harness wins, what was held back for the test is free for more iterations.
            if not (stopped == "budget" and context.split.test and reject_finalists(context, ranking)):
                break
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
        stopped, because = "iterations", f"all {len(context.run.iterations())} iterations are done"
        if controls := context.tree.controls():
            because = f"the control is made: {controls[0].reason}"
    except Saturated as sentence:
        stopped, because = "saturated", str(sentence)
    except BudgetReached as cap:
        done = sum(iteration.done for iteration in context.run.iterations())
        stopped, because = "budget", f"{cap} ended the search after {done} of {wanted} iterations"
    with contextlib.suppress(BudgetReached):
        reserve.hold_for_closing()
        score_added(context)
        context.scorer.close_race()
    return stopped, because


def _settings_that_reopen(context: SearchContext, also: object) -> list[object]:
    """A finished search goes on if any of these changes. The list is stored, so its layout must stay."""
    config, skipped = context.config, context.run.state.skipped_test
    tuning = ranking_settings(config, "variants", "saturation")
    split = context.split if stored_weights(context.run) else context.inputs.split
    looks = sorted(other_looks(context.run, split.test))
    optional = [also, tuning, (skipped or looks) and {"skipped_test": skipped, "other_looks": looks}]
    budget = context.campaign.budget.model_dump()
    return [config.iterations, config.finalists, config.report, budget, *filter(None, optional)]


def check_search(campaign: Campaign, out: Path) -> None:
    """Raise any error that a first start of this search would raise before it spends anything."""
    inputs, method = SearchInputs.load(campaign), load_method(campaign.search)
    if (out / DATABASE).exists():
        with RunStore(out) as run:
            if run.has_paid():
                return
    with SearchContext.open(inputs, out, "search") as context:
        method.bind(context)
        context.evolver_model.start(None)
        check_budget_is_enough(context)
        context.end_run("interrupted", "it has not begun")
