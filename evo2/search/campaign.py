"""`evo2 search`: the seed, the iterations, the finals."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evo2.core.config import Campaign, ModelConfig
from evo2.core.episode import Task
from evo2.core.errors import BadInput, BudgetReached, one_line
from evo2.core.records import SEED, Node, Trial, Usage
from evo2.evaluate.evaluator import task_scores
from evo2.evaluate.findings import Findings
from evo2.evaluate.inputs import Inputs
from evo2.evaluate.progress import Watcher
from evo2.evaluate.session import open_session
from evo2.models import open_model
from evo2.models.model import Model
from evo2.search.context import Context
from evo2.search.edits.merge import merge
from evo2.search.estimate import budget_warning, first_call
from evo2.search.library import load_strategies, unspoiled
from evo2.search.loop import run_iterations
from evo2.search.prompting import Prompts
from evo2.search.reserve import Reserve
from evo2.search.selection import decide, finalists
from evo2.search.strategy import Strategy
from evo2.store.run import Run
from evo2.suites.split import Split, split_tasks

DIVERGENCE_TASKS = 8
FEWEST_TEST_GROUPS = 6
"""With fewer, even a win on every one has a p-value over 0.05."""


@dataclass(frozen=True)
class Plan:
    """A search's inputs, checked."""

    inputs: Inputs
    split: Split
    strategies: list[Strategy]
    prompts: Prompts
    warnings: list[str]

    @classmethod
    def load(cls, campaign: Campaign) -> "Plan":
        inputs = Inputs.load(campaign)
        inputs.check_model(campaign.evolver_model, campaign.evolver_section)
        split = split_tasks(inputs.suite.tasks, campaign.tasks.split, campaign.seed)
        if not split.search:
            raise BadInput("tasks.split.search is 0, so there is nothing to search on; raise it")
        given = load_strategies(campaign.search)
        strategies = unspoiled(given, inputs.suite.tasks, split.select + split.test)
        fitting = (merge(inputs.harness.files, strategy.before, strategy.after) for strategy in strategies)
        if campaign.search.edits == "adopt" and not any(fitting):
            raise BadInput("search.edits is adopt, but no library patch fits this harness; set search.edits=any")
        warnings = []
        if left_out := len(given) - len(strategies):
            warnings.append(f"{left_out} library entries are left out: this campaign's held-out tasks shaped them")
        if (groups := len({task.group for task in split.test})) < FEWEST_TEST_GROUPS:
            warnings.append(f"{groups} unrelated test tasks are too few to show any gain; raise tasks.split.test")
        return cls(inputs, split, strategies, Prompts(campaign.search.prompts), warnings)


def search(campaign: Campaign, out: Path, watcher: Watcher | None) -> None:
    plan = Plan.load(campaign)
    with (
        contextlib.closing(open_model(campaign.evolver_model, campaign.evolver_section, campaign.folder)) as evolver,
        open_session(plan.inputs, out, "search", watcher) as session,
    ):
        run = session.run
        split, skipping = _without_unfit(plan, run)
        carried = {task for strategy in plan.strategies for task in strategy.about.tasks}
        seen = {*run.get("tasks_seen", []), *carried, *(task.id for task in plan.split.search)}
        run.set(split=split.ids(), tasks_seen=sorted(seen))
        asked = [
            campaign.search.iterations,
            campaign.search.finalists,
            campaign.search.report,
            campaign.budget.model_dump(),
        ]
        if (ending := run.get("ending")) and ending["asked"] == asked:
            run.set(warnings=ending["warnings"])
            session.end(ending["stopped"], ending["because"])
            return
        if verdict := run.get("verdict"):
            run.set(verdict=None, earlier_verdicts=[*run.get("earlier_verdicts", []), verdict])
        run.set(ending=None)
        _check_early(evolver, campaign.evolver_model)
        for warning in plan.warnings + skipping:
            session.warn(warning)
        stopped, because = _search(Context(session, split, plan.strategies, plan.prompts, evolver))
        run.set(ending={"asked": asked, "stopped": stopped, "because": because, "warnings": run.get("warnings")})
        session.end(stopped, because)


def _without_unfit(plan: Plan, run: Run) -> tuple[Split, list[str]]:
    """The test tasks stay whole. What is skipped is settled at the first start, or scores would not be comparable."""
    campaign, split = plan.inputs.campaign, plan.split
    if (skipped := run.get("skipped")) is None:
        findings = Findings(campaign, plan.inputs.suite.protocol)
        skipped = findings.unfit(split.search + split.select) if campaign.tasks.skip_broken else []
    search, select = ([task for task in side if task.id not in skipped] for side in (split.search, split.select))
    if not search:
        raise BadInput("`evo2 tasks check` found every search task unfit; mend them, or set tasks.skip_broken=false")
    run.set(skipped=skipped)
    names = one_line(", ".join(skipped), 200)
    warning = f"{len(skipped)} tasks that `evo2 tasks check` found unfit are skipped: {names}"
    return Split(search, select, split.test), [warning] * bool(skipped)


def _check_early(evolver: Model, config: ModelConfig) -> None:
    """A mistake in the evolver's settings should show before the seed's trials are paid for."""
    if config.base_url:
        with contextlib.suppress(BadInput):  # some servers answer for models that they do not list
            evolver.check()
    else:
        evolver.check()


def _search(context: Context) -> tuple[str, str]:
    """Why it stopped, as a word and as a sentence."""
    try:
        _score_seed(context)
    except BudgetReached as cap:
        return "budget", f"{cap} was reached before the seed was scored; raise it and run this again"
    reserve, wanted = Reserve(context), context.config.iterations
    stopped, because = "iterations", f"all {wanted} iterations are done"
    try:
        run_iterations(context, reserve)
    except BudgetReached as cap:
        done = sum(iteration.done for iteration in context.run.iterations())
        stopped, because = "budget", f"{cap} ended the search after {done} of {wanted} iterations"
    try:
        _finals(context, reserve)
    except BudgetReached as cap:
        return "budget", f"{because}, and {cap} was reached before the verdict; raise it and run this again"
    return stopped, because


def _score_seed(context: Context) -> None:
    session, tasks = context.session, context.split.search
    harness = context.tree.harness(context.tree[SEED])
    if not context.run.has_paid() and (session.campaign.budget.usd or session.campaign.budget.tokens):
        per_trial = first_call(session.campaign, session.evaluator.dry_runs(harness, tasks[:1])[0].missed)
        if warning := budget_warning(session.campaign, context.split, per_trial):
            session.warn(warning)
    session.begin("seed")
    context.score(context.tree[SEED])
    if context.run.get("self_divergence") is None:
        again = session.evaluator.dry_runs(harness, tasks[:DIVERGENCE_TASKS])
        refused = {trial.task for trial in context.evidence.trials(context.tree[SEED]) if _was_refused(context, trial)}
        diverged = [
            each.missed is not None and task.id not in refused for task, each in zip(tasks, again, strict=False)
        ]
        context.run.set(self_divergence=sum(diverged) / len(diverged))
    if share := context.run.get("self_divergence"):
        session.warn(
            f"run twice, the seed sent other requests on {share:.0%} of the tasks tried, so replay saves less; "
            "keep times, random ids and temporary paths out of its prompts"
        )


def _was_refused(context: Context, trial: Trial) -> bool:
    """A refused call is not stored, so meeting it again is no divergence."""
    return any("choices" not in call.response for call in context.run.trace(trial).calls)


def _finals(context: Context, reserve: Reserve) -> None:
    session, run, tree = context.session, context.run, context.tree
    session.budget.held_back = Usage()
    # The field is fixed before any select task is run, and stays so through a resume.
    state = [len(tree.scored()), context.config.finalists]
    if run.get("finals", {}).get("state") != state:
        entrants = finalists(tree.nodes(), context.config.finalists)
        while len(entrants) > 1 and session.budget.passed(reserve.for_finals(entrants)):
            entrants.pop()
        run.set(finals={"state": state, "entrants": [node.id for node in entrants]})

    def score(side: str, nodes: Sequence[Node], tasks: Sequence[Task]) -> list[dict[str, float]]:
        if side == "test":
            run.set(tested=sorted({*run.get("tested", []), *(node.id for node in nodes[1:])}))
        session.begin(side)
        session.tell(f"Running {', '.join(node.id for node in nodes)} on {len(tasks)} {side} tasks")
        return list(map(task_scores, session.evaluator.score_all(list(map(tree.harness, nodes)), tasks)))

    entrants = [tree[node_id] for node_id in run.get("finals")["entrants"]]
    top_two, tested = context.config.report == "better-of-top-two", run.get("tested", [])
    verdict = decide(tree[SEED], entrants, context.split, score, tested, session.campaign.seed, top_two=top_two)
    run.set(verdict=verdict.model_dump())
