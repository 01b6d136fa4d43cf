"""A run's adapters. Each stage ends by promoting one, so a stage that fails leaves the one before in use."""

import math
import shutil
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from evo2.core.adapters import ADAPTERS, Adapter, AdapterCard, promote, promoted, read_adapter
from evo2.core.text import Json, digest
from evo2.evaluate.context import RunContext
from evo2.search.inputs import note_seen
from evo2.store.state import check_unchanged
from evo2.train.common import SftDataset
from evo2.train.jobs import OPTIMISER, Segment, Stage, TrainBatch, TrainJob, TrainRow
from evo2.train.student import Student
from evo2.train.trainer_process import TrainerProcess

SFT = "sft"


class CheckpointManager:
    def __init__(self, context: RunContext, student: Student, load: Callable[[Adapter], object]) -> None:
        """`load` must raise unless an adapter takes effect where the model is served."""
        self._context, self._run, self._student, self._load = context, context.run, student, load
        self.folder = self._run.folder.absolute() / ADAPTERS
        self._trainer: TrainerProcess | None = None

    def prepare(self, *, has_sampled: bool, grpo_settings: Json | None = None) -> None:
        """Store the training settings, and raise BadInput if stored weights or rollouts were made with others."""
        state, student, train = self._run.state, self._student, self._context.campaign.train
        for warning in student.plan.warnings:
            self._context.warn(warning)
        for_weights = {
            f"{student.section}.adapter": student.adapter and student.adapter.id,
            **student.prompt_settings(),
            "train.model": student.model,
            **{f"train.{key}": getattr(train, key) for key in ("rank", "modules")},
        }
        for_rollouts = {f"train.grpo.{key}": getattr(train.grpo, key) for key in ("steps", "group", "temperature")}
        now = for_weights | for_rollouts | (grpo_settings or {})
        fixed = now if has_sampled else for_weights if any(self.folder.glob("*")) else {}
        fix = f"choose a new --out, with any adapter that this run promoted in {student.section}.adapter"
        check_unchanged(self._run.folder, {key: was for key, was in state.training.items() if key in fixed}, now, fix)
        state.training = now
        sft = train.sft.model_dump(include={"epochs", "batch", "learning_rate"})
        if not (self.folder / SFT).exists():
            state.sft = sft
        elif train.sft.epochs and state.sft != sft:
            self._context.warn("the warm start is done, so the change to train.sft does nothing; use a new --out")
        self.folder.mkdir(exist_ok=True)
        for leftover in [*self.folder.glob(".partial-*"), *self._run.folder.glob("logs/.work-*")]:
            shutil.rmtree(leftover, ignore_errors=True)

    def adapter(self, name: str | None = None) -> Adapter | None:
        """Return the adapter of this name, or else the one that was promoted last, or the one training began from."""
        if name or promoted(self._run.folder):
            return read_adapter(self.folder / name if name else self._run.folder)
        return self._student.adapter

    def warm_start(self, dataset: SftDataset) -> None:
        """Run SFT, from its last checkpoint if it was interrupted, and promote the result."""
        context, config, to = self._context, self._context.campaign.train.sft, self.folder / SFT
        note_seen(self._run, dataset.tasks)
        if not to.exists():
            context.log(f"Warm start on {sum(dataset.summary.examples.values())} examples, {len(dataset.rows)} rows")
            self._run.save_record("warm start", dataset.summary)
            tokens = [each.model_dump() if isinstance(each, Segment) else each for each in dataset.rows]
            partial = self.folder / f".sft-{digest(tokens, config.model_dump())[:8]}-"
            resume = max(self.folder.glob(f"{partial.name}*"), default=None)
            saved = int(resume.name.removeprefix(partial.name)) if resume else 0
            rows = [
                TrainRow(segments=[each]) if isinstance(each, Segment) else TrainRow.single_turn(*each)
                for each in dataset.rows
            ]
            batch = TrainBatch(rows=rows, card=self._card(dataset.harnesses), to=to)
            with TrainerProcess(self._job("sft", resume, partial=partial)) as trainer:
                context.begin_phase(
                    "sft", lambda: (max(saved, trainer.progress()), math.ceil(len(rows) / config.batch))
                )
                trainer.train(batch, context.budget.check_time)
            context.begin_phase("")
        for checkpoint in self.folder.glob(".sft-*"):
            shutil.rmtree(checkpoint)
        card = read_adapter(to).card
        self._run.save_record("warm start", dataset.summary.model_copy(update={"losses": card.losses if card else []}))
        self.promote(SFT)

    def update(self, stage: Stage, step: int, latest: str | None, rows: list[TrainRow], metrics: Json) -> str:
        """Make this step's adapter from the `latest` one and its optimiser, unless it exists, and return its name."""
        if (to := self.folder / f"step-{step:04}").exists():
            return to.name
        if not self._trainer:
            campaign, start, sft = self._context.campaign, self._student.adapter, self.folder / SFT
            job = self._job(
                stage,
                self.folder / latest if latest else None,
                groups=len(rows) // campaign.train.grpo.group,
                kl=campaign.agent.kl if stage == "episodes" else 0,
                reference=sft if sft.exists() else start and start.folder.absolute(),
            )
            self._trainer = self._context.stack.enter_context(TrainerProcess(job))
        batch = TrainBatch(rows=rows, card=self._card(), to=to, metrics={**metrics, "evo2/step": step})
        self._trainer.train(batch, self._context.budget.check_time)
        return to.name

    def progress(self) -> int:
        return self._trainer.progress() if self._trainer else 0

    def promote(self, name: str) -> None:
        if name not in promoted(self._run.folder):
            self._load(read_adapter(self.folder / name))
            promote(self._run.folder, name)
            self._context.log(f"Promoted the adapter {name}")

    def prune(self, latest: str | None) -> None:
        """Delete the steps' adapters, except for the promoted ones and the `latest`, which also keeps its optimiser."""
        for folder in self.folder.glob("step-*"):
            if folder.name != latest:
                (folder / OPTIMISER).unlink(missing_ok=True)
                if folder.name not in promoted(self._run.folder):
                    shutil.rmtree(folder)

    def _job(self, stage: Stage, resume: Path | None, **fields: Any) -> TrainJob:
        in_use = self.adapter()
        return TrainJob(
            stage=stage,
            model=self._student.model,
            config=self._context.campaign.train,
            max_tokens=self._student.max_tokens,
            row_tokens=self._student.context_tokens,
            seed=self._context.campaign.seed,
            start=resume or (in_use.folder.absolute() if in_use else None),
            resumes=resume is not None,
            logs=self.folder.with_name("logs"),
            **fields,
        )

    def _card(self, harnesses: Collection[str] = ()) -> AdapterCard:
        """Return a card for the next adapter, which lists every task and harness that has shaped it."""
        before = ((adapter := self.adapter()) and adapter.card) or self._student.card
        seen = {*harnesses, *before.harnesses, *(node.harness for node in self._run.nodes())}
        tasks = {*before.tasks, *self._run.state.tasks_seen}
        return self._student.card.model_copy(update={"tasks": sorted(tasks), "harnesses": sorted(seen)})
