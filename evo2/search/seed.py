"""The first step of a search: checking the setup, and scoring the seed harness on the search tasks."""

from statistics import fmean

from evo2.core.files import File
from evo2.core.harness import Harness
from evo2.core.records import SEED, Trial
from evo2.evaluate.setup_check import check_setup
from evo2.search.context import SearchContext
from evo2.search.cost_estimate import check_budget
from evo2.search.trial_cost import guessed_cost, measured_cost

DIVERGENCE_TASKS = 8


def score_seed(context: SearchContext, *, whole: bool = True) -> None:
    """Score the seed harness. Unless `whole`, a search that follows its leader runs it only as far as needed."""
    seed, split, state = context.tree[SEED], context.split, context.run.state
    check_setup(context, [*split.search, *split.select, *split.test])
    context.begin_phase("seed")
    context.scorer.score_seed(whole=whole)
    if any(node.tasks == 0 for node in context.tree.scored()):
        context.scorer.run([])  # a raised limit has changed their trials, and parents are chosen by score
    if state.self_divergence is None:
        tasks = [task for task in split.search if task.id in context.tree.outcomes(seed)][:DIVERGENCE_TASKS]
        # A harness replays itself across more volatile text than its variants may, so run a variant that acts alike.
        alike = Harness.from_files({**context.tree.harness(seed).files, ".evo2-unused": File(b"")})
        again = context.evaluator.dry_runs(alike, tasks)
        refused = {trial.task for trial in context.tree.trials(seed) if _was_refused(context, trial)}
        state.self_divergence = fmean(
            each.missed is not None and task.id not in refused for task, each in zip(tasks, again, strict=True)
        )
    if share := state.self_divergence:
        context.warn(
            f"run twice, the seed harness sent other requests on {share:.0%} of the tasks tried, so replay saves "
            "less; keep times, random ids and temporary paths out of its prompts"
        )


def check_budget_is_enough(context: SearchContext) -> None:
    """Refuse a budget that is too small for a few iterations. This is checked only before the first paid call."""
    campaign, harness = context.campaign, context.inputs.harness
    if not context.run.has_paid() and (campaign.budget.usd or campaign.budget.tokens):
        task, per_trial = context.split.search[0], measured_cost(campaign, harness.digest, context.suite.tasks)
        per_trial = per_trial or guessed_cost(campaign, task, context.evaluator.dry_runs(harness, [task])[0].missed)
        if warning := check_budget(campaign, harness, context.split, per_trial):
            context.warn(warning)


def _was_refused(context: SearchContext, trial: Trial) -> bool:
    """Tell whether the server refused a call. Such a call is not stored, so meeting it again is no divergence."""
    return any("choices" not in call.response for call in context.run.trace(trial).calls)
