"""`evo2 doctor`: check a campaign and estimate its cost, without one paid call."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator

from evo2.config.campaign import Campaign
from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.formatting import dollars
from evo2.core.records import Record
from evo2.evaluate.context import RunContext, open_executors
from evo2.evaluate.hidden_paths import open_confined
from evo2.evaluate.ignored_files import harness_for_run
from evo2.evaluate.setup_check import SetupCheck, try_sample
from evo2.evaluate.trial.run import DryRun
from evo2.models import open_encoder, open_model
from evo2.sandboxes import open_backend
from evo2.sandboxes.base import SandboxBackend
from evo2.search.cost_estimate import CostEstimate, check_budget, estimate_cost, first_call
from evo2.search.inputs import SearchInputs
from evo2.store.replies import StoredReplies
from evo2.store.run import RunStore


class Check(Record):
    name: str
    ok: bool
    detail: str
    outage: bool = False


class Checkup(Record):
    ok: bool
    checks: list[Check]
    warnings: list[str]
    estimate: CostEstimate | None


def check_campaign(campaign: Campaign | None = None) -> Checkup:
    """With no campaign, only the sandbox is checked. A campaign whose files cannot be loaded raises BadInput."""
    plan = SearchInputs.load(campaign) if campaign else None
    checks: list[Check] = []
    backends: list[SandboxBackend] = []
    starts: list[DryRun] = []
    warnings: list[str] = []

    def check(name: str, work: Callable[[], str]) -> None:
        try:
            checks.append(Check(name=name, ok=True, detail=work()))
        except (BadInput, Outage) as error:
            checks.append(Check(name=name, ok=False, detail=str(error), outage=isinstance(error, Outage)))

    def sandbox() -> str:
        backend = plan.inputs.open_backend() if plan else open_backend(SandboxConfig())
        backends.append(stack.enter_context(contextlib.closing(backend)))
        return f"{backend.name}; " + "; ".join(f"{cap}: {how}" for cap, how in backend.caps().items())

    def harness(plan: SearchInputs) -> str:
        warnings.extend(harness_for_run(plan.inputs.harness, None)[1])
        with _session(plan, backends[0]) as session:
            session.install_dependencies()
            starts.append(start := session.evaluator.dry_runs(plan.inputs.harness, plan.split.search[:1])[0])
        if not start.started and start.trial:
            raise BadInput(f"the harness does not start ({start.trial.note}): {one_line(start.output[-300:])}")
        return f"{len(plan.inputs.harness.files)} files; it " + ("calls the model" if start.missed else "makes no call")

    def tests(plan: SearchInputs) -> str:
        with _session(plan, backends[0]) as session:
            found = try_sample(session, [task for side in plan.split.sides().values() for task in side])
            warnings.extend(session.run.get("warnings", []))
        return found or "nothing to try"

    with contextlib.ExitStack() as stack:
        check("sandbox", sandbox)
        if not plan or not campaign:
            return Checkup(ok=checks[0].ok, checks=checks, warnings=[], estimate=None)
        sides = ", ".join(f"{len(tasks)} {side}" for side, tasks in plan.split.sides().items())
        check("tasks", lambda: f"{len(plan.inputs.suite.tasks)} loaded; {sides} ({plan.inputs.suite.protocol})")
        if backends:
            check("harness", lambda: harness(plan))
            if any(map(SetupCheck(campaign, plan.inputs.suite).covers, plan.inputs.suite.tasks)):
                check("tests", lambda: tests(plan))
        others = {
            "evolver": campaign.evolver_model if campaign.evolver_section == "evolver" else None,
            "agent.teacher": campaign.agent.teacher,
            "bpe.consolidator": campaign.bpe.consolidator,
        }
        for name, config in {**campaign.executors, **others, **campaign.helpers}.items():
            if config:
                model = open_encoder(config) if name == "embedder" else open_model(config, name, campaign.folder)
                if config.command and name in others:
                    model = open_confined(plan.inputs, config, name, None)
                check(name, stack.enter_context(contextlib.closing(model)).check)
    warnings, cost = [*warnings, *plan.warnings], None
    if starts and starts[0].started:
        per_trial = first_call(campaign, starts[0].missed)
        cost = estimate_cost(campaign, plan.split, per_trial, campaign.search.iterations)
        checks.append(Check(name="cost", ok=True, detail=_describe(cost)))
        try:
            warnings += filter(None, [check_budget(campaign, plan.inputs.harness, plan.split, per_trial)])
        except BadInput as error:
            checks.append(Check(name="budget", ok=False, detail=str(error)))
    return Checkup(ok=all(each.ok for each in checks), checks=checks, warnings=warnings, estimate=cost)


@contextlib.contextmanager
def _session(plan: SearchInputs, backend: SandboxBackend) -> Iterator[RunContext]:
    """With a run folder that is thrown away."""
    campaign = plan.inputs.campaign
    with (
        tempfile.TemporaryDirectory() as scratch,
        RunStore(scratch, writable=True) as run,
        open_executors(campaign) as models,
        contextlib.ExitStack() as stack,
    ):
        session = RunContext(plan.inputs, run, backend, models, StoredReplies(run), None, stack)
        try:
            yield session
        finally:
            session.stop.set()
            session.evaluator.close()


def _describe(cost: CostEstimate) -> str:
    money = "no known price" if cost.usd is None else dollars(cost.usd)
    return (
        f"up to {cost.trials:,} trials, about {cost.tokens:,} tokens, {money}, if a trial makes one call and none is "
        "replayed. For an agent that makes many, measure with `evo2 eval --split search`"
    )
