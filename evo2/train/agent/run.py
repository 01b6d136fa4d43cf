"""`evo2 agent learn`, `train` and `train-consolidator`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.core.adapters import Adapter, promoted, read_adapter
from evo2.core.errors import BadInput
from evo2.core.progress import ProgressCallback
from evo2.evaluate.context import RunContext
from evo2.evaluate.inputs import RunInputs
from evo2.models import open_model
from evo2.search.inputs import check_adapter
from evo2.store.run import RunStore
from evo2.suites.base import unfiltered
from evo2.suites.split import NO_SEARCH_TASKS, Split, split_tasks
from evo2.train.agent.grpo import AgentTrainer
from evo2.train.agent.records import Consolidation
from evo2.train.agent.rollouts import REPEATS_PER_SLOT, RolloutRunner
from evo2.train.agent.sft_examples import agent_sft_dataset, from_consolidations, from_episodes
from evo2.train.checkpoints import SFT, CheckpointManager
from evo2.train.common import check_has_stage, record_ending
from evo2.train.student import Student


def learn(campaign: Campaign, out: Path, on_progress: ProgressCallback | None) -> None:
    inputs, split = _load_inputs(campaign)
    if not campaign.bpe.has_experience:
        raise BadInput("bpe.mode or bpe.stores switches Experience off, so there is nothing to learn")
    with _open_run(inputs, out, "agent learn", on_progress) as (context, models):
        rollouts = RolloutRunner(context, split, models)
        rollouts.learn()
        rollouts.experience.consolidate_pending()


def train_agent(campaign: Campaign, out: Path, on_progress: ProgressCallback | None) -> None:
    """Collect the teacher's episodes, then run SFT and GRPO, with an evaluation at the start and after each."""
    config, agent = campaign.train, campaign.agent
    if config.sft.epochs and not agent.teacher:
        raise BadInput("the warm start learns from a teacher's episodes; add agent.teacher, or set train.sft.epochs=0")
    check_has_stage(config)
    inputs, split = _load_inputs(campaign)
    if config.grpo.rounds and agent.batch > len(split.search):
        raise BadInput(f"agent.batch is {agent.batch}, and there are {len(split.search)} search tasks; lower it")
    student = Student(campaign, campaign.executor, "executor")
    with _open_run(inputs, out, "agent train", on_progress) as (context, models):
        rollouts = RolloutRunner(context, split, models)

        def load(adapter: Adapter) -> None:
            with rollouts.policy(adapter) as policy:
                policy.load()

        checkpoints, has_sampled = CheckpointManager(context, student, load), bool(rollouts.stored_batches("grpo"))
        fixed = {f"agent.{key}": agent.model_dump()[key] for key in ("kl", "reward", "teacher_tasks")}
        checkpoints.prepare(has_sampled=has_sampled, grpo_settings=fixed)
        _check_teacher_may_continue(rollouts)
        batches = rollouts.learn() if agent.teacher else []
        rollouts.experience.version(wait=True)
        dataset = None
        if agent.teacher and config.sft.epochs and not (promoted(out) or has_sampled):
            episodes = (each for batch in batches for each in rollouts.episodes(batch))
            turns = from_episodes(episodes, agent.teacher.model or "command")
            dataset = agent_sft_dataset(student, campaign, turns, "turn")
        rollouts.evaluate("untrained", student.adapter, len(batches))
        if dataset:
            checkpoints.warm_start(dataset)
        if SFT in promoted(out):
            rollouts.evaluate("sft", checkpoints.adapter(SFT), len(batches))
        trainer = AgentTrainer(rollouts, checkpoints, len(batches))
        for number in range(1, config.grpo.rounds + 1):
            trainer.run_round(number)
        version, steps = rollouts.experience.version(wait=True), config.grpo.rounds * config.grpo.steps
        if trainer.latest and version == len(batches) + steps:
            rollouts.evaluate("grpo", checkpoints.adapter(), version, steps)


def train_consolidator(campaign: Campaign, out: Path, on_progress: ProgressCallback | None) -> None:
    if not (config := campaign.bpe.consolidator):
        raise BadInput("name the model to be trained in bpe.consolidator")
    if not campaign.train.runs or not campaign.train.sft.epochs:
        raise BadInput("name runs of `evo2 agent` to learn from, and keep train.sft.epochs above 0")
    records, seen = list[Consolidation](), set[str]()
    for path in campaign.train.runs:
        with RunStore(path) as run:
            records += run.records(Consolidation, "consolidation")
            seen.update(run.state.tasks_seen)
    student = Student(campaign, config, "bpe.consolidator")
    dataset = agent_sft_dataset(student, campaign, from_consolidations(records), "consolidation")
    with _open_run(RunInputs.load(campaign), out, "agent train-consolidator", on_progress) as (context, models):
        model = models.enter_context(contextlib.closing(open_model(config, "bpe.consolidator", campaign.folder)))
        adapters = model.adapters()
        checkpoints = CheckpointManager(context, student, lambda adapter: adapters.unload(adapters.load(adapter)))
        checkpoints.prepare(has_sampled=False)
        if not promoted(out):
            context.run.state.tasks_seen = sorted(seen)
            checkpoints.warm_start(dataset)


def _check_teacher_may_continue(rollouts: RolloutRunner) -> None:
    """Refuse more teacher episodes that SFT would miss, or that would give a later evaluation more Experience."""
    context, run, agent = rollouts.context, rollouts.context.run, rollouts.context.campaign.agent
    done = sum(len(batch.tasks) for batch in rollouts.stored_batches("learn"))
    if not agent.teacher or done >= len(rollouts.split.search[: agent.teacher_tasks]):
        return
    tests = {task.id for task in rollouts.split.test}
    if promoted(run.folder) or any(trial.task in tests for trial in run.trials(context.inputs.harness.digest)):
        raise BadInput(
            f"{run.folder} is past its teacher's episodes; set agent.teacher_tasks={done} again, "
            "or choose a new --out and name this run in replay_from"
        )


def _load_inputs(campaign: Campaign) -> tuple[RunInputs, Split]:
    """Load the inputs, with every check that can be made before a run folder exists."""
    inputs = RunInputs.load(campaign)
    split = split_tasks(inputs.suite.tasks, campaign.tasks, campaign.seed)
    if not split.search:
        raise BadInput(NO_SEARCH_TASKS)
    if campaign.tasks.repeats > REPEATS_PER_SLOT:
        raise BadInput(f"tasks.repeats is over the limit of {REPEATS_PER_SLOT} for an agent's run; lower it")
    inputs.check_held_out(barred := split.barred(unfiltered(inputs.suite).tasks))
    for name, config in (("agent.teacher", campaign.agent.teacher), ("bpe.consolidator", campaign.bpe.consolidator)):
        if config:
            inputs.check_model(config, name)
            if config.adapter:
                check_adapter(read_adapter(config.adapter), barred)
    return inputs, split


@contextlib.contextmanager
def _open_run(
    inputs: RunInputs, out: Path, command: str, on_progress: ProgressCallback | None
) -> Iterator[tuple[RunContext, contextlib.ExitStack]]:
    """Give the context, and a stack for models that close after it has waited for calls in flight and stored them."""
    with (
        contextlib.ExitStack() as models,
        RunContext.open(inputs, out, command, on_progress) as context,
        record_ending(context, goal="the end", done="all is done"),
    ):
        yield context, models
