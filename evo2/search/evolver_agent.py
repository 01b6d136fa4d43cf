"""The harness that takes the evolver's seat (`evolver.harness`), installed and tied to the evolver's model."""

import contextlib
from dataclasses import dataclass

from evo2.config.campaign import Campaign
from evo2.config.sandbox import SandboxConfig
from evo2.core.episode import Task
from evo2.core.errors import BadInput, one_line
from evo2.core.harness import Harness, load_harness
from evo2.evaluate.context import RunContext
from evo2.evaluate.trial.environment import harness_environment, task_files
from evo2.gateway.gateway import CacheMiss, Gateway
from evo2.models.base import ModelProvider
from evo2.models.replay import CachedModel
from evo2.sandboxes.base import SandboxSpec
from evo2.sandboxes.dependencies import install
from evo2.sandboxes.sandbox import Sandbox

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


def agent_limits(config: SandboxConfig) -> SandboxConfig:
    """Return the agent's limits. Those that were lowered to suit the evolving harness need not suit this one."""
    usual, names = SandboxConfig(), ("disk_mb", "memory_mb", "processes", "timeout_s")
    return config.model_copy(update={name: max(getattr(config, name), getattr(usual, name)) for name in names})


def try_evolver_harness(context: RunContext, task: Task) -> str:
    """For `doctor`: install `evolver.harness`, and give it a task's text up to its first call. Raises BadInput."""
    agent = EvolverAgent.open(context, context.models[0])  # a dry run never reaches the provider
    assert agent
    task, limits = Task(task.id, task.instruction, task.group), agent_limits(context.campaign.sandbox)
    gateway = Gateway(model := agent.models["proposer"], limits, task.id, 0, dry=True)
    environment = harness_environment(task, model.config, has_dependencies=bool(agent.dependencies), coverage=False)
    spec = SandboxSpec(harness=agent.harness, dependencies=agent.dependencies)
    with contextlib.suppress(CacheMiss), Sandbox(context.backend, spec, limits, context.stop) as box:
        box.put(task_files(task, task.instruction, context.bpe))
        ran = box.run(agent.harness.command, timeout_s=limits.timeout_s, env=environment, handler=gateway.handle)
        if ran.exit_code != 0:
            cause = gateway.unsupported or ran.note or f"exit status {ran.exit_code}"
            raise BadInput(f"it does not start ({cause}): {one_line(ran.output[-300:])}")
    return f"{len(agent.harness.files)} files; it starts"
