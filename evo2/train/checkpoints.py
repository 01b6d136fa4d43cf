"""A run's adapters. Each stage ends by promoting one, so a stage that fails leaves the one before in use."""

import contextlib
import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from evo2.core.adapters import ADAPTERS, Adapter, AdapterCard, promote, promoted, read_adapter
from evo2.core.text import Json, digest
from evo2.evaluate.context import RunContext
from evo2.store.state import check_unchanged
from evo2.train.jobs import OPTIMISER, Stage, TrainBatch, TrainJob, TrainRow
from evo2.train.records import WarmStart
from evo2.train.student import Student, Tokens
from evo2.train.trainer_process import TrainerProcess

SFT = "sft"


class CheckpointManager:
    def __init__(
        self,
        context: RunContext,
        student: Student,
        start: Adapter | None,
        stack: contextlib.ExitStack,
        load: Callable[[Adapter], object],
    ) -> None:
        """`load` raises unless an adapter takes effect where the model is served."""
        self._context, self._student, self._start, self._stack, self._load = context, student, start, stack, load
        self._run, self._campaign = context.run, context.campaign
        self.folder = self._run.folder.absolute() / ADAPTERS
        self._learner: TrainerProcess | None = None

    def claim(self, *, has_sampled: bool, more: Json | None = None) -> None:
        """Begin, or make sure that the weights so far were trained with these settings. `more` are GRPO's."""
        train, section = self._campaign.train, self._student.section
        for_weights = {
            f"{section}.adapter": self._start and self._start.id,
            "chat template": digest(self._student.card.probe_prompt),
            "train.model": self._student.model,
            **{f"train.{key}": getattr(train, key) for key in ("rank", "modules")},
        }
        now = (
            for_weights
            | {f"train.grpo.{key}": getattr(train.grpo, key) for key in ("steps", "group", "temperature")}
            | (more or {})
        )
        fixed = now if has_sampled else for_weights if any(self.folder.glob("*")) else {}
        fix = f"choose a new --out, with any adapter that this run promoted in {section}.adapter"
        check_unchanged(self._run.folder, {k: v for k, v in self._run.state.training.items() if k in fixed}, now, fix)
        self._run.state.training = now
        sft = train.sft.model_dump(include={"epochs", "batch", "learning_rate"})
        if not (self.folder / SFT).exists():
            self._run.state.sft = sft
        elif train.sft.epochs and self._run.state.sft not in ({}, sft):
            self._context.warn("the warm start is done, so the change to train.sft does nothing; use a new --out")
        self.folder.mkdir(exist_ok=True)
        for left in [*self.folder.glob(".partial-*"), *self._run.folder.glob("logs/.work-*")]:
            shutil.rmtree(left, ignore_errors=True)

    def in_use(self) -> Adapter | None:
        return read_adapter(self._run.folder) if promoted(self._run.folder) else self._start

    def warm_start(self, tokens: Sequence[Tokens], summary: WarmStart, harnesses: set[str]) -> None:
        context, config, to = self._context, self._campaign.train, self.folder / SFT
        if not to.exists():
            context.log(f"Warm start on {sum(summary.examples.values())} examples, {len(tokens)} rows")
            self._run.save_record("warm start", summary)
            partial = self.folder / f".sft-{digest(tokens, config.sft.model_dump())[:8]}-"
            saves = sorted(self.folder.glob(f"{partial.name}*"))
            saved = int(saves[-1].name.removeprefix(partial.name)) if saves else 0
            rows = [TrainRow(prompt=prompt, reply=reply) for prompt, reply in tokens]
            order = TrainBatch(rows=rows, card=self._card(harnesses), to=to, metrics={})
            with TrainerProcess(self._job("sft", saves[-1] if saves else None, partial=partial)) as learner:
                context.begin("sft", lambda: (max(saved, learner.progress()), math.ceil(len(rows) / config.sft.batch)))
                learner.train(order, context.budget.check_time)
            context.begin("")
        for save in self.folder.glob(".sft-*"):
            shutil.rmtree(save)
        card = read_adapter(to).card
        self._run.save_record("warm start", summary.model_copy(update={"losses": card.losses if card else []}))
        self.promote(SFT)

    def step_name(self, number: int) -> str:
        return f"step-{number:04}"

    def update(
        self, stage: Stage, number: int, newest: str | None, rows: list[TrainRow], metrics: Mapping[str, float]
    ) -> None:
        """One step of GRPO, from the `newest` step's adapter and optimiser."""
        if not self._learner:
            sft = self.folder / SFT
            reference = sft if sft.exists() else self._start.folder.absolute() if self._start else None
            job = self._job(stage, self.folder / newest if newest else None, reference=reference)
            self._learner = self._stack.enter_context(TrainerProcess(job))
        to = self.folder / self.step_name(number)
        order = TrainBatch(rows=rows, card=self._card(set()), to=to, metrics={**metrics, "evo2/step": number})
        self._learner.train(order, self._context.budget.check_time)

    def progress(self) -> int:
        return self._learner.progress() if self._learner else 0

    def promote(self, name: str) -> None:
        if name not in promoted(self._run.folder):
            self._load(read_adapter(self.folder / name))
            promote(self._run.folder, name)
            self._context.log(f"Promoted the adapter {name}")

    def prune(self, newest: str | None) -> None:
        """What is left is each promoted adapter, and the newest one with its optimiser."""
        for folder in self.folder.glob("step-*"):
            if folder.name != newest:
                (folder / OPTIMISER).unlink(missing_ok=True)
                if folder.name not in promoted(self._run.folder):
                    shutil.rmtree(folder)

    def _job(
        self, stage: Stage, resume: Path | None, partial: Path | None = None, reference: Path | None = None
    ) -> TrainJob:
        campaign, in_use = self._campaign, self.in_use()
        return TrainJob(
            stage=stage,
            model=self._student.model,
            config=campaign.train,
            max_tokens=self._student.max_tokens,
            seed=campaign.seed,
            start=resume or (in_use.folder.absolute() if in_use else None),
            resumes=resume is not None,
            partial=partial,
            logs=self.folder.with_name("logs"),
            groups=campaign.agent.batch,
            kl=campaign.agent.kl,
            reference=reference,
        )

    def _card(self, harnesses: set[str]) -> AdapterCard:
        before = ((adapter := self.in_use()) and adapter.card) or self._student.card
        seen = {*harnesses, *before.harnesses, *(node.harness for node in self._run.nodes())}
        tasks = {*before.tasks, *self._run.state.tasks_seen}
        return self._student.card.model_copy(update={"tasks": sorted(tasks), "harnesses": sorted(seen)})
