"""`evo2 doctor`: check a campaign and estimate its cost, without one paid call."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.config.models import ModelConfig
from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.formatting import dollars
from evo2.core.records import Record
from evo2.evaluate.context import RunContext
from evo2.evaluate.hidden_paths import HiddenPaths
from evo2.evaluate.inputs import RunInputs
from evo2.evaluate.replay_check import check_replay
from evo2.evaluate.setup_check import SetupCheck, try_sample
from evo2.evaluate.trial.run import DryRun
from evo2.models import open_encoder, open_model
from evo2.models.gpus import describe_gpus, numbers
from evo2.models.providers.vllm.pool import keep_servers
from evo2.sandboxes import open_backend
from evo2.search.cost_estimate import HOW_TO_MEASURE, CostEstimate, check_budget, estimate_cost
from evo2.search.evolver.base import EVOLVERS
from evo2.search.evolver_agent import try_evolver_harness
from evo2.search.inputs import SearchInputs
from evo2.search.methods import load_method
from evo2.search.objective import load_objective
from evo2.search.trial_cost import guessed_cost, measured_cost
from evo2.train.checks import check_lora, grpo_trials, trained_model
from evo2.train.student import Student


class Check(Record):
    """One check, and what it found. It is an `outage` if it failed for a reason that may pass, such as a server."""

    name: str
    ok: bool
    detail: str
    outage: bool = False


class Checkup(Record):
    """What `check_campaign` found. It is `ok` if every check passed. `estimate` needs a harness that starts."""

    ok: bool
    checks: list[Check]
    warnings: list[str]
    estimate: CostEstimate | None


def check_campaign(campaign: Campaign | None = None) -> Checkup:
    """Check a campaign's sandbox, tasks, harness and models, and estimate its cost, with no paid call.

    If it sets up training, the GPUs, the trainer's memory and the server's LoRA support are checked too. A model's
    `engine` is started. With no campaign, only the sandbox is checked. Raises BadInput if the campaign's files
    cannot be loaded; any other failure is a check in the result.
    """
    with keep_servers(campaign) if campaign else contextlib.nullcontext():
        return _check_campaign(campaign)


def _check_campaign(campaign: Campaign | None) -> Checkup:
    inputs = SearchInputs.load(campaign) if campaign else None
    checks, starts, warnings = list[Check](), list[DryRun](), list[str]()

    def check(name: str, work: Callable[[], str]) -> bool:
        try:
            checks.append(Check(name=name, ok=True, detail=work()))
        except (BadInput, Outage) as error:
            checks.append(Check(name=name, ok=False, detail=str(error), outage=isinstance(error, Outage)))
        return checks[-1].ok

    def sandbox() -> str:
        with contextlib.closing(inputs.open_backend() if inputs else open_backend(SandboxConfig())) as backend:
            return "; ".join([backend.name, *(f"{cap}: {how}" for cap, how in backend.caps().items())])

    def harness(inputs: SearchInputs) -> str:
        with _scratch_run(inputs, warnings) as context:
            starts.append(start := context.evaluator.dry_runs(inputs.harness, inputs.split.search[:1])[0])
        if not start.started and start.trial:
            raise BadInput(f"the harness does not start ({start.trial.note}): {one_line(start.output[-300:])}")
        return f"{len(inputs.harness.files)} files; it " + ("calls the model" if start.missed else "makes no call")

    def replay(inputs: SearchInputs) -> str:
        with _scratch_run(inputs, warnings) as context:
            found = check_replay(context, inputs.split.search[0])
        warnings.extend(filter(None, [found.warning]))
        return f"two runs {'differ in' if found.warning else 'agree up to'} model call {found.calls}"

    def evolver_harness(inputs: SearchInputs) -> str:
        with _scratch_run(inputs, warnings) as context:
            return try_evolver_harness(context, inputs.split.search[0])

    def tests(inputs: SearchInputs) -> str:
        with _scratch_run(inputs, warnings) as context:
            tasks = [task for side in inputs.split.sides().values() for task in side]
            return try_sample(context, tasks) or "nothing to try"

    def training(campaign: Campaign, section: str, config: ModelConfig) -> str:
        plan = Student(campaign, config, section).plan
        warnings.extend(plan.warnings)
        return f"the {section}, by {plan.describe()}" + (f" ({numbers(plan.gpus)})" if plan.gpus else "")

    has_sandbox = check("sandbox", sandbox)
    if not inputs or not campaign:
        return Checkup(ok=has_sandbox, checks=checks, warnings=[], estimate=None)
    load_method(campaign.search)
    load_objective(campaign.search)
    EVOLVERS.create(campaign.search.evolver, "search.evolver")
    sides = ", ".join(f"{len(tasks)} {side}" for side, tasks in inputs.split.sides().items())
    check("tasks", lambda: f"{len(inputs.suite.tasks)} loaded; {sides} ({inputs.suite.protocol})")
    if has_sandbox:
        if check("harness", lambda: harness(inputs)) and starts[0].missed:
            check("replay", lambda: replay(inputs))
        if campaign.evolver_model.harness:
            check("evolver.harness", lambda: evolver_harness(inputs))
        if any(map(SetupCheck(campaign, inputs.suite).covers, inputs.suite.tasks)):
            check("tests", lambda: tests(inputs))
    others = {
        "evolver": campaign.evolver_model if campaign.evolver_section == "evolver" else None,
        "agent.teacher": campaign.agent.teacher,
        "bpe.consolidator": campaign.bpe.consolidator,
    }
    models = {name: config for name, config in (campaign.executors | others | campaign.helpers).items() if config}
    trained, reached = trained_model(campaign), True
    if trained or any(config.provider_name == "vllm" for config in models.values()):
        check("gpus", describe_gpus)
    if trained:  # before the models, so that a server is started once, with LoRA
        check("training", lambda: training(campaign, *trained))
    for name, config in models.items():
        hidden = HiddenPaths(inputs, config, None) if name in others else tuple
        model = open_encoder(config) if name == "embedder" else open_model(config, name, campaign.folder, hidden)
        with contextlib.closing(model):
            reached &= check(name, model.check)
    if trained and reached and trained[1].is_server:
        check("lora", lambda: check_lora(campaign, *trained))

    warnings, cost = list(dict.fromkeys([*warnings, *inputs.warnings])), None
    if starts and starts[0].started:
        measured = measured_cost(campaign, inputs.harness.digest, inputs.suite.tasks)
        per_trial = measured or guessed_cost(campaign, inputs.split.search[0], starts[0].missed)
        cost = estimate_cost(campaign, inputs.split, per_trial, campaign.search.iterations)
        checks.append(Check(name="cost", ok=True, detail=_describe(cost) + f". {HOW_TO_MEASURE}" * (not measured)))
        if trained and campaign.train.grpo.rounds:
            steps, trials = grpo_trials(campaign, trained[0], len(inputs.split.search))
            tokens, usd = round(trials * per_trial.likely.tokens), trials * per_trial.likely.usd
            detail = f"{steps:,} steps run up to {trials:,} more trials, of about {tokens:,} tokens"
            checks.append(Check(name="grpo", ok=True, detail=detail + (f" and {dollars(usd)}" if usd else "")))
            for cap, needed in (("tokens", tokens), ("usd", usd)):
                if (given := getattr(campaign.budget, cap)) and given < needed:
                    warnings.append(f"budget.{cap} may end GRPO early; raise it, or lower train.grpo.steps")
        try:
            warnings += filter(None, [check_budget(campaign, inputs.harness, inputs.split, per_trial)])
        except BadInput as error:
            checks.append(Check(name="budget", ok=False, detail=str(error)))
    return Checkup(ok=all(each.ok for each in checks), checks=checks, warnings=warnings, estimate=cost)


@contextlib.contextmanager
def _scratch_run(inputs: RunInputs, warnings: list[str]) -> Iterator[RunContext]:
    """Open a run that replays nothing, and whose folder is thrown away. Its warnings are added to `warnings`."""
    inputs = dataclasses.replace(inputs, campaign=inputs.campaign.model_copy(update={"replay_from": []}))
    with tempfile.TemporaryDirectory() as scratch, RunContext.open(inputs, Path(scratch), "doctor") as context:
        yield context
        warnings += context.run.state.warnings


def _describe(cost: CostEstimate) -> str:
    tokens = f"{cost.tokens:,} tokens ({cost.tokens_low:,} to {cost.tokens_high:,})"
    likely, low, high = (dollars(usd or 0) for usd in (cost.usd, cost.usd_low, cost.usd_high))
    money = "no known price" if cost.usd is None else f"{likely} ({low} to {high})"
    return f"about {cost.trials:,} trials, {tokens} and {money}, from {cost.basis}"
