"""The stages of training. Each ends by promoting an adapter, so a stage that fails leaves the one before in use."""

import contextlib
import math
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from evo2.core.adapters import ADAPTERS, Adapter, Card, promote, promoted, read_adapter
from evo2.core.errors import BadInput, Evo2Error
from evo2.core.harness import MANIFEST
from evo2.core.records import SEED, Exchange
from evo2.core.text import digest
from evo2.core.training import Group, TrainStep, role_figures
from evo2.search.context import Context
from evo2.search.edits.apply import plain_text
from evo2.search.evolver import prompt_room
from evo2.train.groups import Rollout, reply_key
from evo2.train.jobs import OPTIMISER, Job, Order, Row
from evo2.train.learner import Learner
from evo2.train.rewards import Judge
from evo2.train.student import Course, Student

SFT = "sft"
NO_ROW = Row(prompt=[0], reply=[0])


class Flat(Evo2Error):
    """The groups have stopped teaching anything."""


class Tide:
    def __init__(self, context: Context, student: Student, start: Adapter | None, stack: contextlib.ExitStack) -> None:
        self._context, self._student, self._start, self._stack = context, student, start, stack
        self._run, self._campaign = context.run, context.session.campaign
        self._folder = self._run.folder.absolute() / ADAPTERS
        self._learner: Learner | None = None
        self._claim()
        self.check_prompt()
        self._judge = Judge(context)
        self._folder.mkdir(exist_ok=True)
        for left in [*self._folder.glob(".partial-*"), *self._run.folder.glob("logs/.work-*")]:
            shutil.rmtree(left, ignore_errors=True)

    def in_use(self) -> Adapter | None:
        return read_adapter(self._run.folder) if promoted(self._run.folder) else self._start

    @property
    def can_warm_start(self) -> bool:
        return not promoted(self._run.folder) and not self._run.records(Group, "group")

    def warm_start(self, course: Course) -> None:
        session, config, to = self._context.session, self._campaign.train, self._folder / SFT
        self._run.set(tasks_seen=sorted({*self._run.get("tasks_seen"), *course.lessons.tasks}))
        if not to.exists():
            session.tell(f"Warm start on {sum(course.summary.examples.values())} examples, {len(course.rows)} rows")
            self._run.save_record("warm start", course.summary)
            partial = self._folder / f".sft-{digest(course.rows, config.sft.model_dump())[:8]}-"
            saves = sorted(self._folder.glob(f"{partial.name}*"))
            rows = [Row(prompt=prompt, reply=reply) for prompt, reply in course.rows]
            order = Order(rows=rows, card=self._card(course.lessons.harnesses), to=to, metrics={})
            with Learner(self._job("sft", saves[-1] if saves else None, partial)) as learner:
                session.begin("sft", lambda: (learner.updates(), math.ceil(len(rows) / config.sft.batch)))
                learner.train(order, session.budget.check_time)
            session.begin("")
        for save in self._folder.glob(".sft-*"):
            shutil.rmtree(save)
        card = read_adapter(to).card
        self._run.save_record("warm start", course.summary.model_copy(update={"losses": card.losses if card else []}))
        self._promote(SFT)

    def round(self, number: int, before_step: Callable[[], None] = lambda: None) -> None:
        """Raises Flat."""
        session, config = self._context.session, self._campaign.train.grpo
        steps = self._run.records(TrainStep, "step")
        session.begin("grpo", lambda: (len(steps), config.rounds * config.steps))
        while len(steps) < number * config.steps:
            self._check_flat(steps)
            before_step()
            steps.append(step := self._step(len(steps) + 1, number, _newest(steps)))
            self._run.save_record(f"step/{step.number}", step)
            self._prune(_newest(steps))
            session.tell(f"Step {step.number}: " + "; ".join(map(_describe, step.groups)))
        if len(steps) == number * config.steps:
            self._check_flat(steps)
            if newest := _newest(steps):
                self._promote(newest)

    def _step(self, number: int, round_: int, newest: str | None) -> TrainStep:
        context, to = self._context, self._folder / f"step-{number:04}"
        frozen = context.evolver.load(self.in_use())
        policy = context.evolver.load(read_adapter(self._folder / newest)) if newest else frozen
        context.evolver.unload(keep=[frozen, policy])
        groups = Rollout(context, self._judge, number, policy, frozen).groups()
        teaches = not all(group.flat for group in groups)
        if teaches and not to.exists():
            if not self._learner:
                start = self._folder / newest if newest else None
                self._learner = self._stack.enter_context(Learner(self._job("grpo", start)))
            rows = [row for group in groups for row in self._rows(group)]
            rows += [NO_ROW] * (2 * self._campaign.train.grpo.group - len(rows))
            figures = {group.role: role_figures([group]).model_dump(exclude_none=True) for group in groups}
            metrics = {f"{role}/{name}": value for role in figures for name, value in figures[role].items()}
            order = Order(rows=rows, card=self._card(set()), to=to, metrics={**metrics, "evo2/step": number})
            self._learner.train(order, context.session.budget.check_time)
        sampled, other = (each.adapter.id if each.adapter else "" for each in (policy, frozen))
        made = to.name if teaches else None
        return TrainStep(number=number, round=round_, policy=sampled, frozen=other, adapter=made, groups=groups)

    def _rows(self, group: Group) -> list[Row]:
        rows = []
        for index, sample in enumerate(group.samples):
            reply = self._run.record(Exchange, reply_key(group.step, group.role, index))
            if reply and reply.reply_ids and sample.learnt_from:
                rows.append(Row(prompt=reply.prompt_ids, reply=reply.reply_ids, reward=sample.reward))
            else:
                rows.append(NO_ROW)
        return rows

    def _job(self, stage: Literal["sft", "grpo"], resume: Path | None, partial: Path | None = None) -> Job:
        campaign, in_use = self._campaign, self.in_use()
        return Job(
            stage=stage,
            model=self._student.model,
            config=campaign.train,
            max_tokens=campaign.evolver_model.max_tokens or 0,
            seed=campaign.seed,
            start=resume or (in_use.folder.absolute() if in_use else None),
            resumes=resume is not None,
            partial=partial,
            logs=self._folder.with_name("logs"),
        )

    def _card(self, harnesses: set[str]) -> Card:
        before = ((adapter := self.in_use()) and adapter.card) or self._student.card
        seen = {*harnesses, *before.harnesses, *(node.harness for node in self._context.tree.nodes())}
        tasks = {*before.tasks, *self._run.get("tasks_seen")}
        return self._student.card.model_copy(update={"tasks": sorted(tasks), "harnesses": sorted(seen)})

    def _promote(self, name: str) -> None:
        if name not in promoted(self._run.folder):
            self._context.evolver.load(read_adapter(self._folder / name))
            promote(self._run.folder, name)
            self._context.session.tell(f"Promoted the adapter {name}")

    def _prune(self, newest: str | None) -> None:
        """What is left is each promoted adapter, and the newest one with its optimiser."""
        for folder in self._folder.glob("step-*"):
            if folder.name != newest:
                (folder / OPTIMISER).unlink(missing_ok=True)
                if folder.name not in promoted(self._run.folder):
                    shutil.rmtree(folder)

    def _check_flat(self, steps: list[TrainStep]) -> None:
        limit = self._campaign.train.grpo.flat_steps
        if len(steps) < limit or any(step.adapter for step in steps[-limit:]):
            return
        samples = [sample for step in steps[-limit:] for sample in step.groups[0].samples]
        fault, count = Counter("unscored" if each.reward is None else each.fault for each in samples).most_common(1)[0]
        share = f"{count} of {len(samples)} edits"
        why = {
            None: f"{share} were valid and scored alike; raise train.grpo.temperature or train.reward.tasks",
            "unscored": f"{share} were not scored; see the warnings",
            "truncated": f"{share} were cut off; raise evolver.max_tokens",
        }.get(fault, f"{share} were refused as {fault}; warm start from the runs of a stronger evolver")
        raise Flat(f"every group of the last {limit} steps was flat, so nothing could be learnt: {why}, in a new --out")

    def _claim(self) -> None:
        train = self._campaign.train
        now = {
            "evolver.adapter": self._start and self._start.id,
            "chat template": digest(self._student.card.probe_prompt),
            "train.model": self._student.model,
            **{f"train.{key}": getattr(train, key) for key in ("rank", "modules")},
            **{f"train.grpo.{key}": getattr(train.grpo, key) for key in ("steps", "group", "temperature")},
        }
        has_sampled, has_weights = self._run.records(Exchange, "reply/1"), any(self._folder.glob("*"))
        for key, was in self._run.get("training", now).items():
            if was != now[key] and (has_sampled or (has_weights and not key.startswith("train.grpo"))):
                raise BadInput(
                    f"{self._run.folder} was trained with another {key} (it was {was}); change that back, "
                    "or choose a new --out, with any adapter that this run promoted in evolver.adapter"
                )
        self._run.set(training=now)

    def check_prompt(self) -> None:
        """Worth doing again once the seed is scored, as its evidence takes room from the source."""
        context, seed = self._context, self._context.tree[SEED]
        prompt = context.briefing.proposer(0, seed).prompt(prompt_room(self._campaign.evolver_model))
        harness = context.tree.harness(seed)
        editable = [file for path, file in harness.files.items() if not harness.is_frozen(path) and path != MANIFEST]
        texts = [text for file in editable if (text := plain_text(file).strip())]
        if texts and not any(text in prompt for text in texts):
            raise BadInput("no file of the harness fits in a prompt beside the rest; raise evolver.context_tokens")


def _newest(steps: list[TrainStep]) -> str | None:
    return next((step.adapter for step in reversed(steps) if step.adapter), None)


def _describe(group: Group) -> str:
    rewards = ", ".join("-" if sample.reward is None else f"{sample.reward:+.2f}" for sample in group.samples)
    return f"{'Reflector' if group.kind == 'reflect' else f'Type {group.kind.upper()}'} on {group.base}: {rewards}"
