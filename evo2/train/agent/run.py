"""`evo2 agent learn`, `train` and `train-consolidator`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.config.models import ModelConfig
from evo2.core.adapters import Adapter, promoted, read_adapter
from evo2.core.errors import BadInput
from evo2.core.progress import ProgressCallback
from evo2.core.text import Json, digest
from evo2.evaluate.context import RunContext
from evo2.evaluate.inputs import RunInputs
from evo2.models import open_model
from evo2.models.replay import model_identity
from evo2.search.inputs import check_adapter
from evo2.store.run import RunStore
from evo2.store.state import check_unchanged
from evo2.suites.base import unfiltered
from evo2.suites.split import NO_SEARCH_TASKS, Split, split_tasks
from evo2.train.agent.grpo import Grpo, with_adapter
from evo2.train.agent.records import Consolidation, EpisodeBatch
from evo2.train.agent.rollouts import SLOT, RolloutRunner
from evo2.train.agent.sft_examples import agent_sft_dataset, from_consolidations, from_episodes
from evo2.train.checkpoints import SFT, CheckpointManager
from evo2.train.common import check_has_stage, ending
from evo2.train.student import Student

NO_CONSOLIDATOR = "there is no bpe.consolidator, so Experience learns only where things are, and the notes wait"


def learn(campaign: Campaign, out: Path, on_progress: ProgressCallback | None) -> None:
    inputs, split = _prepare(campaign)
    if not campaign.bpe.has_experience:
        raise BadInput("bpe.mode or bpe.stores switches Experience off, so there is nothing to learn")
    with _context(inputs, out, "agent learn", on_progress) as (context, stack):
        arena = _arena(context, split, stack)
        arena.learn()
        arena.keeper.catch_up()


def train_agent(campaign: Campaign, out: Path, on_progress: ProgressCallback | None) -> None:
    config, agent = campaign.train, campaign.agent
    if config.sft.epochs and not agent.teacher:
        raise BadInput("the warm start learns from a teacher's episodes; add agent.teacher, or set train.sft.epochs=0")
    check_has_stage(config)
    inputs, split = _prepare(campaign)
    if config.grpo.rounds and agent.batch > len(split.search):
        raise BadInput(f"agent.batch is {agent.batch}, and there are {len(split.search)} search tasks; lower it")
    executor = campaign.executor
    student, start = Student(campaign, executor, "executor"), _adapter(executor)
    with _context(inputs, out, "agent train", on_progress) as (context, stack):
        arena = _arena(context, split, stack)

        def load(adapter: Adapter) -> None:
            with arena.player(with_adapter(executor, adapter)) as player:
                player.load()

        stages = CheckpointManager(context, student, start, stack, load)
        has_sampled = any(batch.stage == "grpo" for batch in context.run.records(EpisodeBatch, "batch"))
        terms = {
            "agent.kl": agent.kl,
            "agent.reward": agent.reward.model_dump(),
            "agent.teacher_tasks": agent.teacher_tasks,
        }
        stages.claim(has_sampled=has_sampled, more=terms)
        _check_teaching_is_open(context, split)
        taught = arena.learn() if agent.teacher else []
        arena.keeper.newest(wait=True)
        warm_start = None
        if agent.teacher and config.sft.epochs and not (promoted(out) or has_sampled):
            episodes = (each for batch in taught for each in arena.episodes(batch))
            warm_start = agent_sft_dataset(
                student, campaign, from_episodes(episodes, agent.teacher.model or "command"), "turn"
            )
        arena.examine("untrained", executor, len(taught))
        if warm_start:
            stages.warm_start(*warm_start, set())
        if SFT in promoted(out):
            arena.examine("sft", with_adapter(executor, read_adapter(stages.folder / SFT)), len(taught))
        (grpo := Grpo(arena, stages, len(taught) + 1)).run()
        version, steps = arena.keeper.newest(wait=True), config.grpo.rounds * config.grpo.steps
        if grpo.newest and version == len(taught) + steps:
            arena.examine("grpo", with_adapter(executor, stages.in_use()), version, steps)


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
    rows, summary = agent_sft_dataset(student, campaign, from_consolidations(records), "consolidation")
    with _context(RunInputs.load(campaign), out, "agent train-consolidator", on_progress) as (context, stack):
        model = stack.enter_context(contextlib.closing(open_model(config, "bpe.consolidator", campaign.folder)))
        stages = CheckpointManager(
            context, student, _adapter(config), stack, lambda made: model.adapters().unload(model.adapters().load(made))
        )
        stages.claim(has_sampled=False, more={})
        if not promoted(out):
            context.run.state.tasks_seen = sorted(seen)
            stages.warm_start(rows, summary, set())


def _check_teaching_is_open(context: RunContext, split: Split) -> None:
    """More episodes would miss a finished warm start, and give one exam a larger store than the one before."""
    run, agent, tests = context.run, context.campaign.agent, {task.id for task in split.test}
    played = sum(len(batch.tasks) for batch in run.records(EpisodeBatch, "batch") if batch.stage == "learn")
    if not agent.teacher or played >= len(split.search[: agent.teacher_tasks]):
        return
    if promoted(run.folder) or any(trial.task in tests for trial in run.trials(context.inputs.harness.digest)):
        raise BadInput(
            f"{run.folder} is past its teacher's episodes; set agent.teacher_tasks={played} again, "
            "or choose a new --out and name this run in replay_from"
        )


def _adapter(config: ModelConfig) -> Adapter | None:
    return read_adapter(config.adapter) if config.adapter else None


def _prepare(campaign: Campaign) -> tuple[RunInputs, Split]:
    """All that can be refused before a run folder is made."""
    inputs = RunInputs.load(campaign)
    split = split_tasks(inputs.suite.tasks, campaign.tasks, campaign.seed)
    if not split.search:
        raise BadInput(NO_SEARCH_TASKS)
    if campaign.tasks.repeats > SLOT:
        raise BadInput(f"tasks.repeats is over the limit of {SLOT} for an agent's run; lower it")
    inputs.check_held_out(barred := split.barred(unfiltered(inputs.suite).tasks))
    for name, config in (("agent.teacher", campaign.agent.teacher), ("bpe.consolidator", campaign.bpe.consolidator)):
        if config:
            inputs.check_model(config, name)
            if adapter := _adapter(config):
                check_adapter(adapter, barred)
    return inputs, split


@contextlib.contextmanager
def _context(
    inputs: RunInputs, out: Path, command: str, on_progress: ProgressCallback | None
) -> Iterator[tuple[RunContext, contextlib.ExitStack]]:
    # The session ends first, so that it can wait for a consolidation that is in flight, and store it.
    with (
        contextlib.ExitStack() as stack,
        RunContext.open(inputs, out, command, on_progress) as context,
        ending(context, goal="the end", done="all is done"),
    ):
        yield context, stack


def _arena(context: RunContext, split: Split, stack: contextlib.ExitStack) -> RolloutRunner:
    """Stored batches fix who played them, and how they were cut."""
    run, campaign = context.run, context.campaign
    teacher = campaign.agent.teacher
    now: Json = {"agent.teacher": teacher and digest(model_identity(teacher))[:12], "agent.batch": campaign.agent.batch}
    check_unchanged(run.folder, run.state.batching if run.has_paid() else {}, now)
    run.state.batching = now
    if not campaign.bpe.consolidator and campaign.bpe.has_experience:
        context.warn(NO_CONSOLIDATOR)
    return RolloutRunner(context, split, stack)
