"""`evo2 search`: the seed, the iterations, the finals."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from statistics import fmean

from evo2.config.campaign import Campaign
from evo2.core.episode import Task
from evo2.core.errors import BudgetReached, Saturated
from evo2.core.progress import ProgressCallback
from evo2.core.records import SEED, Node, Trial, Usage, Verdict
from evo2.core.text import Json
from evo2.evaluate.evaluator import task_scores
from evo2.evaluate.setup_check import check_setup
from evo2.search.context import SearchContext
from evo2.search.cost_estimate import check_budget, first_call
from evo2.search.inputs import SearchInputs, open_context
from evo2.search.looks import inherit_looks, look_key, other_looks
from evo2.search.loop import run_iterations
from evo2.search.methods.test_time_scaling import Scaling, tries_of
from evo2.search.reserve import BudgetReserve
from evo2.search.selection import decide, finalists
from evo2.store.run import DATABASE, RunStore

DIVERGENCE_TASKS = 8
RANKING = {"racing", "token_price"}
ENDING = {"variants", "saturation"}


def search(campaign: Campaign, out: Path, on_progress: ProgressCallback | None, rivals: Collection[Path] = ()) -> None:
    """`rivals` are runs in `replay_from` that it is compared with, and does not build on."""
    plan = SearchInputs.load(campaign)
    with open_context(plan, out, "search", on_progress) as context:

        def iterate(reserve: BudgetReserve) -> None:
            method = plan.method(context)
            run_iterations(context, method, reserve, 1 if isinstance(method, Scaling) else campaign.search.iterations)

        search_to_verdict(context, plan, iterate, rivals=rivals)


def check_search(campaign: Campaign, out: Path) -> None:
    """Raise what a first start would raise before it spends anything."""
    plan = SearchInputs.load(campaign)
    if (out / DATABASE).exists():
        with RunStore(out) as run:
            if run.has_paid():
                return
    with open_context(plan, out, "search", None) as context:
        context.evolver.start(None)
        _check_budget(context)
        context.session.end("interrupted", "it has not begun")


def search_to_verdict(
    context: SearchContext,
    plan: SearchInputs,
    iterate: Callable[[BudgetReserve], None],
    also: object = None,
    rivals: Collection[Path] = (),
) -> None:
    """`iterate` does all between the seed and the finals. A finished run goes on if `also` has changed."""
    session, run, config = context.session, context.run, context.config
    asked: list[object] = [config.iterations, config.finalists, config.report, session.campaign.budget.model_dump()]
    asked += [also] if also else []
    asked += filter(None, [config.model_dump(mode="json", include={*RANKING, *ENDING}, exclude_defaults=True)])
    inherit_looks(run, session.campaign, rivals)
    skipped, looks = run.get("skipped_test"), sorted(other_looks(run, plan.split.test))
    asked += [{"skipped_test": skipped, "other_looks": looks}] if skipped or looks else []
    if (ending := run.get("ending")) and ending["asked"] == asked:
        run.set(warnings=ending["warnings"])
        session.end(ending["stopped"], ending["because"])
        return
    if verdict := run.get("verdict"):
        run.set(verdict=None, earlier_verdicts=[*run.get("earlier_verdicts", []), verdict])
    run.set(ending=None)
    context.evolver.start(plan.adapter)
    stopped, because = _search(context, iterate)
    run.set(ending={"asked": asked, "stopped": stopped, "because": because, "warnings": run.get("warnings")})
    session.end(stopped, because)


def _search(context: SearchContext, iterate: Callable[[BudgetReserve], None]) -> tuple[str, str]:
    """Why it stopped, as a word and as a sentence."""
    try:
        _check_budget(context)
        score_seed(context)
    except BudgetReached as cap:
        return "budget", f"{cap} was reached before the seed was scored; raise it and run this again"
    reserve, wanted = BudgetReserve(context), context.config.iterations
    stopped, because = "iterations", f"all {wanted} iterations are done"
    try:
        iterate(reserve)
    except Saturated as sentence:
        stopped, because = "saturated", str(sentence)
    except BudgetReached as cap:
        done = sum(iteration.done for iteration in context.run.iterations())
        stopped, because = "budget", f"{cap} ended the search after {done} of {wanted} iterations"
    if stopped == "iterations" and (control := _control(context)):
        because = f"the control is made: {control[0].reason}"
    with contextlib.suppress(BudgetReached):
        reserve.hold(closing=False)
        context.scorer.close_race()
    try:
        _finals(context, reserve)
    except BudgetReached as cap:
        return "budget", f"{because}, and {cap} was reached before the verdict; raise it and run this again"
    return stopped, because


def _check_budget(context: SearchContext) -> None:
    session, harness = context.session, context.session.inputs.harness
    if not context.run.has_paid() and (session.campaign.budget.usd or session.campaign.budget.tokens):
        per_trial = first_call(
            session.campaign, session.evaluator.dry_runs(harness, context.split.search[:1])[0].missed
        )
        if warning := check_budget(session.campaign, harness, context.split, per_trial):
            session.warn(warning)


def _control(context: SearchContext) -> list[Node]:
    return [node for node in context.tree.nodes() if node.origin == "control"]


def score_seed(context: SearchContext) -> None:
    session, tasks = context.session, context.split.search
    harness = context.tree.harness(context.tree[SEED])
    check_setup(session, [*tasks, *context.split.select, *context.split.test])
    session.begin("seed")
    context.scorer.score(context.tree[SEED])
    if any(node.tasks == 0 for node in context.tree.scored()):
        context.scorer.run([])  # a raised limit has changed their trials, and parents are chosen by score
    if context.run.get("self_divergence") is None:
        again = session.evaluator.dry_runs(harness, tasks[:DIVERGENCE_TASKS])
        refused = {trial.task for trial in context.tree.trials(context.tree[SEED]) if _was_refused(context, trial)}
        diverged = [
            each.missed is not None and task.id not in refused for task, each in zip(tasks, again, strict=False)
        ]
        context.run.set(self_divergence=sum(diverged) / len(diverged))
    if share := context.run.get("self_divergence"):
        session.warn(
            f"run twice, the seed sent other requests on {share:.0%} of the tasks tried, so replay saves less; "
            "keep times, random ids and temporary paths out of its prompts"
        )


def _was_refused(context: SearchContext, trial: Trial) -> bool:
    """A refused call is not stored, so meeting it again is no divergence."""
    return any("choices" not in call.response for call in context.run.trace(trial).calls)


def _finals(context: SearchContext, reserve: BudgetReserve) -> None:
    session, run, tree = context.session, context.run, context.tree
    session.budget.held_back = Usage()
    # The field is fixed before any select task is run, and stays so through a resume.
    price = context.config.token_price
    ranking = context.config.model_dump(mode="json", include=RANKING, exclude_defaults=True)
    state = [len(tree.scored()) + len(_control(context)), context.config.finalists, *filter(None, [ranking])]
    session.rig.stretch.update((node.harness, tries_of(tree.harness(node))) for node in _control(context))
    if run.get("finals", {}).get("state") != state:
        entrants = _control(context) or finalists(tree.nodes(), context.config.finalists, price)
        while len(entrants) > 1 and session.budget.passed(reserve.for_finals(entrants)):
            entrants.pop()
        run.set(finals={"state": state, "entrants": [node.id for node in entrants]})

    tokens: dict[str | None, float] = {}

    def score(side: str, nodes: Sequence[Node], tasks: Sequence[Task]) -> list[dict[str, float]]:
        if side == "test":
            run.set(tested=sorted({*run.get("tested", []), *(node.id for node in nodes[1:])}))
        session.begin(side)
        session.log(f"Running {', '.join(node.id for node in nodes)} on {len(tasks)} {side} tasks")
        trials = session.evaluator.score_all(list(map(tree.harness, nodes)), tasks)
        if side == "test":
            tokens.update((node.id, fmean(t.tokens for t in each)) for node, each in zip(nodes, trials, strict=True))
        return list(map(task_scores, trials))

    entrants = [tree[node_id] for node_id in run.get("finals")["entrants"]]
    top_two, tested = context.config.report == "better-of-top-two", run.get("tested", [])
    others = other_looks(run, context.split.test)

    def decided(other_looks: int) -> Verdict:
        terms: Json = {"top_two": top_two, "token_price": price, "other_looks": other_looks}
        return decide(tree[SEED], entrants, context.split, score, tested, session.campaign.seed, **terms)

    verdict = decided(len(others))
    # A comparison that another run has made too, as when a campaign is replayed, is one look and not two.
    if (count := len(others - {look_key(run, node) for node in run.get("tested", [])})) < len(others):
        verdict = decided(count)
    run.set(other_looks=count)
    run.set(
        verdict=verdict.model_dump() | {"seed_tokens": tokens.get(SEED), "winner_tokens": tokens.get(verdict.winner)}
    )
