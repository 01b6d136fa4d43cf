"""The agent's rollouts: batches of search tasks, which Experience learns from, and evaluations on the test tasks."""

import contextlib
from collections.abc import Iterator, Sequence

from evo2.config.campaign import seeded_rng
from evo2.config.models import ModelConfig
from evo2.core.adapters import Adapter
from evo2.core.episode import Task
from evo2.core.errors import BadInput
from evo2.core.records import Interval
from evo2.core.text import Json, digest
from evo2.evaluate.breakdown import by_kind
from evo2.evaluate.context import RunContext
from evo2.evaluate.evaluator import task_scores
from evo2.evaluate.hidden_paths import open_confined
from evo2.evaluate.stats import paired_gain
from evo2.evaluate.trial.bpe import workspace_file
from evo2.models.base import ModelProvider
from evo2.models.replay import CachedModel, model_identity
from evo2.search.inputs import note_seen
from evo2.search.prompting.evolver_model import prompt_room
from evo2.store.state import SplitIds, check_unchanged
from evo2.suites.split import Split
from evo2.train.agent.episodes import PlayedEpisode, episode_stats, read_episode
from evo2.train.agent.experience_updater import ExperienceUpdater
from evo2.train.agent.records import BatchStage, EpisodeBatch, EvalStage, HeldOutEval

REPEATS_PER_SLOT = 1000
"""A task's trials are told apart by their repeat number. Each batch and each evaluation has a slot of such numbers."""


class RolloutRunner:
    def __init__(self, context: RunContext, split: Split, models: contextlib.ExitStack) -> None:
        """The teacher and the consolidator close with `models`. Raises BadInput if stored batches do not fit."""
        self.context, self.split, self._run, self._models = context, split, context.run, models
        self._campaign, self._tasks = context.campaign, {task.id: task for task in split.search}
        agent, bpe = self._campaign.agent, self._campaign.bpe
        teacher = agent.teacher and digest(model_identity(agent.teacher))[:12]
        now = {"agent.teacher": teacher, "agent.batch": agent.batch}
        check_unchanged(self._run.folder, self._run.state.batching if self._run.has_paid() else {}, now)
        self._run.state.batching = now
        consolidator, room = None, 0
        if config := bpe.consolidator:
            model = self._open(config, "bpe.consolidator")
            consolidator = context.cached_model(config, model, "consolidator")
            models.callback(consolidator.unload)  # the updater's thread may load it until the run has stopped
            room = prompt_room(config, config.context_tokens or model.context_tokens())
        elif bpe.has_experience:
            context.warn("there is no bpe.consolidator, so Experience learns only where things are, and the notes wait")
        self.experience = ExperienceUpdater(context, consolidator, room)
        note_seen(self._run, [*context.inputs.experience_tasks, *self.experience.inherited_tasks, *self._tasks])
        self._run.state.split = SplitIds(**split.ids())

    @contextlib.contextmanager
    def policy(self, adapter: Adapter | None, forced: Json | None = None) -> Iterator[CachedModel]:
        """Give the executor with this adapter, and with sampling settings that are `forced` on the harness."""
        config = self._campaign.executor.model_copy(update={"adapter": adapter and adapter.folder})
        policy = self.context.cached_model(config, self.context.models[0], forced=forced)
        try:
            yield policy
        finally:
            policy.unload()

    def learn(self) -> list[EpisodeBatch]:
        """Let the teacher, or else the executor, run each of its tasks once, in batches that Experience learns from."""
        config, tasks = self._campaign.agent, self.shuffled_tasks("learn")[: self._campaign.agent.teacher_tasks]
        model = self._open(config.teacher, "agent.teacher") if config.teacher else self.context.models[0]
        policy = self.context.cached_model(config.teacher or self._campaign.executor, model)
        batches, done = list[EpisodeBatch](), 0
        # A stored batch may be short, if the run has been given more tasks since.
        while done < len(tasks):
            batch = self.start_batch(len(batches) + 1, "learn", tasks[done : done + config.batch])
            if not batch.play:
                batch = batch.model_copy(update={"play": episode_stats(self.roll_out(batch, policy))})
            batches.append(self.finish_batch(batch))
            done += len(batch.tasks)
        policy.unload()
        if len(self.stored_batches("learn")) > len(batches):
            raise BadInput(f"{self._run.folder} has played more than agent.teacher_tasks; raise it again")
        return batches

    def shuffled_tasks(self, *purpose: object) -> list[Task]:
        return seeded_rng(self._campaign, "agent", *purpose).sample(self.split.search, len(self.split.search))

    def stored_batches(self, stage: BatchStage) -> list[EpisodeBatch]:
        return [batch for batch in self._run.records(EpisodeBatch, "batch") if batch.stage == stage]

    def start_batch(self, number: int, stage: BatchStage, tasks: Sequence[Task], step: int = 0) -> EpisodeBatch:
        """Store a batch before its first episode, so that it keeps its version of Experience through a resume."""
        if not (batch := self._run.record(EpisodeBatch, f"batch/{number}")):
            version, ids = self.experience.version(wait=not self._campaign.bpe.background), [task.id for task in tasks]
            batch = EpisodeBatch(number=number, stage=stage, step=step, tasks=ids, experience=version)
            self._run.save_record(f"batch/{number}", batch)
        return batch

    def roll_out(self, batch: EpisodeBatch, policy: CachedModel) -> list[PlayedEpisode]:
        self.context.begin_phase(f"step {batch.step}" if batch.step else f"batch {batch.number}")
        self._use(policy, batch.experience)
        return self.episodes(batch)

    def episodes(self, batch: EpisodeBatch) -> list[PlayedEpisode]:
        """Return a batch's episodes, task by task. Those of a finished batch are read, not run again."""
        count = self._campaign.train.grpo.group if batch.stage == "grpo" else None
        return self._score([self._tasks[name] for name in batch.tasks], batch.number, count)

    def finish_batch(self, batch: EpisodeBatch) -> EpisodeBatch:
        """Store a batch's results if they are new, and hand its episodes to Experience."""
        if batch != self._run.record(EpisodeBatch, key := f"batch/{batch.number}") and (stats := batch.play):
            self._run.save_record(key, batch)
            name = f"Step {batch.step}" if batch.step else f"Batch {batch.number}"
            calls = f"{stats.harness_calls:.1f} harness calls each"
            self.context.log(f"{name}: {stats.success:.0%} of {stats.episodes} episodes, {calls}")
        self.experience.submit(batch.number, lambda: self.episodes(batch))
        return batch

    def evaluate(self, stage: EvalStage, adapter: Adapter | None, version: int, steps: int = 0) -> None:
        """Evaluate an adapter on the test tasks, with this `version` of Experience and without updating it."""
        state, tests, slot = self._run.state, self.split.test, (stage != "untrained") + steps
        if not tests or (slots := state.exam_slots).get(stage) == slot:
            return
        self.context.begin_phase(f"{stage} evaluation")
        with self.policy(adapter) as policy:
            self._use(policy, version)
            episodes = self._score(tests, slot)
        trials, kinds = [each.trial for each in episodes], {task.id: task.kind for task in tests}
        result = HeldOutEval(stage=stage, play=episode_stats(episodes), by_kind=by_kind(trials, kinds))
        if earlier := [each for name, each in slots.items() if name != stage]:
            before = task_scores(each.trial for each in self._score(tests, max(earlier)))
            groups = {task.id: task.group for task in tests}
            test = paired_gain(before, task_scores(trials), groups, self._campaign.seed)
            gain = Interval(mean=test.gain, low=test.low, high=test.high)
            result = result.model_copy(update={"gain": gain, "p": test.p})
        if stage in slots:
            self.context.log("This run was extended after its last evaluation, and has looked at the test tasks again")
        with self._run.db.transaction():
            self._run.save_record(f"exam/{stage}", result)
            state.exam_slots, state.looks = {**slots, stage: slot}, state.looks + (stage == "grpo")
        self.context.log(f"Evaluation, {stage}: {result.play.success:.1%} of {len(tests)} test tasks")

    def _use(self, policy: CachedModel, version: int) -> None:
        self.context.executor = policy
        self.context.bpe = workspace_file(self._campaign.bpe, self.experience.store(version))

    def _score(self, tasks: Sequence[Task], slot: int, count: int | None = None) -> list[PlayedEpisode]:
        pairs, limit = [(self.context.inputs.harness, task) for task in tasks], self._campaign.sandbox.max_calls
        groups = self.context.evaluator.score_pairs(pairs, slot * REPEATS_PER_SLOT, count)
        return [read_episode(trial, self._run.trace(trial), limit) for group in groups for trial in group]

    def _open(self, config: ModelConfig, name: str) -> ModelProvider:
        model = open_confined(self.context.inputs, config, name, self._run.folder)
        return self._models.enter_context(contextlib.closing(model))
