"""Where an agent plays: batches of search tasks, from which Experience learns, and exams, from which nothing does."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Literal

from evo2.config.campaign import seeded_rng
from evo2.config.models import ModelConfig
from evo2.core.episode import Task
from evo2.core.errors import BadInput
from evo2.core.records import Interval
from evo2.core.text import Json
from evo2.evaluate.breakdown import by_kind
from evo2.evaluate.context import RunContext
from evo2.evaluate.evaluator import task_scores
from evo2.evaluate.hidden_paths import open_confined
from evo2.evaluate.stats import paired_gain
from evo2.evaluate.trial.bpe import workspace_file
from evo2.models.base import ModelProvider
from evo2.models.replay import CachedModel
from evo2.search.inputs import note_seen
from evo2.search.prompting.evolver_model import prompt_room
from evo2.store.state import SplitIds
from evo2.suites.split import Split
from evo2.train.agent.episodes import PlayedEpisode, episode_stats, read_episode
from evo2.train.agent.experience_updater import ExperienceUpdater
from evo2.train.agent.records import EpisodeBatch, HeldOutEval

SLOT = 1000
"""Trials of one task are told apart by their repeat number. Each exam and each batch has so many of its own."""


class RolloutRunner:
    def __init__(self, context: RunContext, split: Split, stack: contextlib.ExitStack) -> None:
        self.context, self.split, self._run, self._stack = context, split, context.run, stack
        self._campaign, self._tasks = context.campaign, {task.id: task for task in split.search}
        consolidator, room = None, 0
        if config := self._campaign.bpe.consolidator:
            model = self._open(config, "bpe.consolidator")
            consolidator = context.cached_model(config, model, "consolidator")
            stack.callback(consolidator.unload)
            room = prompt_room(config, config.context_tokens or model.context_tokens())
        self.keeper = stack.enter_context(contextlib.closing(ExperienceUpdater(context, consolidator, room)))
        note_seen(self._run, [*context.inputs.experience_tasks, *self.keeper.inherited, *self._tasks])
        self._run.state.split = SplitIds(**split.ids())

    @contextlib.contextmanager
    def player(self, config: ModelConfig, forced: Json | None = None) -> Iterator[CachedModel]:
        """The executor with some adapter, or the teacher."""
        is_teacher = config is self._campaign.agent.teacher
        model = self._open(config, "agent.teacher") if is_teacher else self.context.models[0]
        executor = self.context.cached_model(config, model, forced=forced)
        try:
            yield executor
        finally:
            executor.unload()

    def learn(self) -> list[EpisodeBatch]:
        """The teacher, or else the executor, plays each of its tasks, a batch at a time."""
        config, tasks = self._campaign.agent, self.drawn("learn")[: self._campaign.agent.teacher_tasks]
        batches, played = list[EpisodeBatch](), 0
        with self.player(config.teacher or self._campaign.executor) as player:
            # A stored batch may be short, if the run has been given more tasks since.
            while played < len(tasks):
                batch = self.begin(len(batches) + 1, "learn", tasks[played : played + config.batch])
                if not batch.play:
                    batch = batch.model_copy(update={"play": episode_stats(self.play(batch, player))})
                batches.append(self.finish(batch))
                played += len(batch.tasks)
        if any(each.stage == "learn" for each in self._run.records(EpisodeBatch, "batch")[len(batches) :]):
            raise BadInput(f"{self._run.folder} has played more than agent.teacher_tasks; raise it again")
        return batches

    def drawn(self, *purpose: object) -> list[Task]:
        return seeded_rng(self._campaign, "agent", *purpose).sample(self.split.search, len(self.split.search))

    def begin(self, number: int, stage: Literal["learn", "grpo"], tasks: Sequence[Task], step: int = 0) -> EpisodeBatch:
        """Its Experience is fixed before its first episode, and stays so through a resume."""
        if not (batch := self._run.record(EpisodeBatch, f"batch/{number}")):
            version = self.keeper.newest(wait=not self._campaign.bpe.background)
            batch = EpisodeBatch(
                number=number, stage=stage, step=step, tasks=[task.id for task in tasks], experience=version
            )
            self._run.save_record(f"batch/{number}", batch)
        return batch

    def play(self, batch: EpisodeBatch, player: CachedModel) -> list[PlayedEpisode]:
        """Task by task."""
        self.context.begin(f"step {batch.step}" if batch.step else f"batch {batch.number}")
        self._fit(player, batch.experience)
        return self.episodes(batch)

    def episodes(self, batch: EpisodeBatch) -> list[PlayedEpisode]:
        """Those of a finished batch are only read."""
        count = self._campaign.train.grpo.group if batch.stage == "grpo" else None
        return self._score([self._tasks[name] for name in batch.tasks], batch.number, count)

    def finish(self, batch: EpisodeBatch) -> EpisodeBatch:
        if batch != self._run.record(EpisodeBatch, key := f"batch/{batch.number}") and (play := batch.play):
            self._run.save_record(key, batch)
            what = f"Step {batch.step}" if batch.step else f"Batch {batch.number}"
            self.context.log(
                f"{what}: {play.success:.0%} of {play.episodes} episodes, {play.harness_calls:.1f} harness calls each"
            )
        self.keeper.give(batch.number, lambda: self.episodes(batch))
        return batch

    def examine(
        self, stage: Literal["untrained", "sft", "grpo"], config: ModelConfig, version: int, steps: int = 0
    ) -> None:
        """The keeper never hears of these episodes."""
        tests, slots = self.split.test, self._run.state.exam_slots
        slot = (stage != "untrained") + steps
        if not tests or slots.get(stage) == slot:
            return
        self.context.begin(f"{stage} exam")
        with self.player(config) as player:
            self._fit(player, version)
            episodes = self._score(tests, slot, None)
        trials = [each.trial for each in episodes]
        exam = HeldOutEval(
            stage=stage, play=episode_stats(episodes), by_kind=by_kind(trials, {task.id: task.kind for task in tests})
        )
        if earlier := [each for name, each in slots.items() if name != stage]:
            before = task_scores(each.trial for each in self._score(tests, max(earlier), None))
            found = paired_gain(
                before, task_scores(trials), {task.id: task.group for task in tests}, self._campaign.seed
            )
            exam = exam.model_copy(
                update={"gain": Interval(mean=found.gain, low=found.low, high=found.high), "p": found.p}
            )
        if stage in slots:
            self.context.log("This run was extended after its last exam, and has looked at the test tasks again")
        self._run.save_record(f"exam/{stage}", exam)
        with self._run.db.transaction():
            self._run.state.exam_slots = {**slots, stage: slot}
            self._run.state.looks = self._run.state.looks + (stage == "grpo")
        self.context.log(f"Exam, {stage}: {exam.play.success:.1%} of {len(tests)} test tasks")

    def _fit(self, player: CachedModel, version: int) -> None:
        self.context.executor = player
        self.context.bpe = workspace_file(self._campaign.bpe, self.keeper.store(version))

    def _score(self, tasks: Sequence[Task], slot: int, count: int | None) -> list[PlayedEpisode]:
        pairs = [(self.context.inputs.harness, task) for task in tasks]
        groups = self.context.evaluator.score_pairs(pairs, slot * SLOT, count)
        limit = self._campaign.sandbox.max_calls
        return [read_episode(trial, self._run.trace(trial), limit) for group in groups for trial in group]

    def _open(self, config: ModelConfig, name: str) -> ModelProvider:
        model = open_confined(self.context.inputs, config, name, self._run.folder)
        return self._stack.enter_context(contextlib.closing(model))
