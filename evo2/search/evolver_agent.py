"""The harness that takes the evolver's seat (`evolver.harness`), installed and tied to the evolver's model."""

from dataclasses import dataclass

from evo2.config.campaign import Campaign
from evo2.core.episode import Task
from evo2.core.errors import BadInput, one_line
from evo2.core.harness import Harness, load_harness
from evo2.evaluate.context import RunContext
from evo2.models.base import ModelProvider
from evo2.models.replay import CachedModel
from evo2.sandboxes.dependencies import install

ROLES = ("proposer", "reflector")


@dataclass(frozen=True)
class EvolverAgent:
    """A harness, the store of its dependencies, and the model that answers it in each role."""

    harness: Harness
    dependencies: str | None
    models: dict[str, CachedModel]

    @classmethod
    def open(cls, context: RunContext, model: ModelProvider) -> "EvolverAgent | None":
        """Install the campaign's `evolver.harness`, if it has one. Raises BadInput if it cannot be used."""
        campaign = context.campaign
        if not (harness := load_evolver_harness(campaign)):
            return None
        store = install(harness, context.backend, campaign.sandbox, None, context.stop, context.log)
        shared = campaign.evolver_model, model, context.replies, context.budget, campaign.seed
        models = {role: CachedModel(*shared, payer="evolver", role=role) for role in ROLES}
        for each in models.values():
            context.stack.callback(each.unload)
        return cls(harness, store, models)


def load_evolver_harness(campaign: Campaign) -> Harness | None:
    """Load `evolver.harness`. Raises BadInput if it is missing, or if another setting rules it out."""
    config = campaign.evolver_model
    if not config.harness:
        return None
    if config.command:
        raise BadInput("evolver.harness needs a model to call, and evolver.command is none; remove one of the two")
    if config.turns == 0:
        raise BadInput("evolver.turns is 0, which allows evolver.harness no work; set it to null, or to 20 or more")
    try:
        return load_harness(config.harness)
    except BadInput as error:
        raise BadInput(f"evolver.harness: {error}") from None


def try_evolver_harness(context: RunContext, task: Task) -> str:
    """For `doctor`: install `evolver.harness` and run it on a task up to its first model call. Raises BadInput."""
    harness = load_evolver_harness(context.campaign)
    assert harness
    context.dependencies = install(harness, context.backend, context.campaign.sandbox, None, context.stop, context.log)
    (start,) = context.evaluator.dry_runs(harness, [task])
    if not start.started and start.trial:
        raise BadInput(f"it does not start ({start.trial.note}): {one_line(start.output[-300:])}")
    return f"{len(harness.files)} files; it starts"
