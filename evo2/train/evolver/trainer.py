"""EvoTIDE: the evolver's warm start, and its rounds of interleaved GRPO."""

import contextlib
from collections import Counter
from collections.abc import Callable

from evo2.core.adapters import Adapter, promoted, read_adapter
from evo2.core.errors import BadInput
from evo2.core.harness import MANIFEST
from evo2.core.records import SEED, EvolverCall
from evo2.search.context import SearchContext
from evo2.search.edits.apply import plain_text
from evo2.search.inputs import note_seen
from evo2.search.prompting.evolver_model import prompt_room
from evo2.train.checkpoints import CheckpointManager
from evo2.train.common import ZeroAdvantageError
from evo2.train.evolver.rewards import RewardScorer
from evo2.train.evolver.rollouts import Rollout, reply_key
from evo2.train.evolver.sft_dataset import SftDataset
from evo2.train.jobs import NO_ROW, TrainRow
from evo2.train.records import RolloutGroup, TrainStep, role_metrics
from evo2.train.student import Student


class EvolverTrainer:
    def __init__(
        self, context: SearchContext, student: Student, start: Adapter | None, stack: contextlib.ExitStack
    ) -> None:
        self._context, self._run, self._campaign = context, context.run, context.campaign
        self._stages = CheckpointManager(context, student, start, stack, context.evolver_model.load)
        self._stages.claim(has_sampled=bool(self._run.records(EvolverCall, "reply/1")))
        self.check_prompt()
        self._judge = RewardScorer(context)

    def in_use(self) -> Adapter | None:
        return self._stages.in_use()

    @property
    def can_warm_start(self) -> bool:
        return not promoted(self._run.folder) and not self._run.records(RolloutGroup, "group")

    def warm_start(self, course: SftDataset) -> None:
        note_seen(self._run, course.lessons.tasks)
        self._stages.warm_start(course.rows, course.summary, course.lessons.harnesses)

    def round(self, number: int, before_step: Callable[[], None] = lambda: None) -> None:
        """Raises Flat."""
        context, config = self._context, self._campaign.train.grpo
        steps = self._run.records(TrainStep, "step")
        context.begin("grpo", lambda: (len(steps), config.rounds * config.steps))
        while len(steps) < number * config.steps:
            self._check_flat(steps)
            before_step()
            steps.append(step := self._step(len(steps) + 1, number, _newest(steps)))
            self._run.save_record(f"step/{step.number}", step)
            self._stages.prune(_newest(steps))
            context.log(f"Step {step.number}: " + "; ".join(map(_describe, step.groups)))
        if len(steps) == number * config.steps:
            self._check_flat(steps)
            if newest := _newest(steps):
                self._stages.promote(newest)

    def _step(self, number: int, round_: int, newest: str | None) -> TrainStep:
        context, to = self._context, self._stages.folder / self._stages.step_name(number)
        frozen = context.evolver_model.load(self.in_use())
        policy = context.evolver_model.load(read_adapter(to.with_name(newest))) if newest else frozen
        context.evolver_model.unload(keep=[frozen, policy])
        groups = Rollout(context, self._judge, number, policy, frozen).groups()
        teaches = not all(group.flat for group in groups)
        if teaches and not to.exists():
            rows = [row for group in groups for row in self._rows(group)]
            rows += [NO_ROW] * (2 * self._campaign.train.grpo.group - len(rows))
            figures = {group.role: role_metrics([group]).model_dump(exclude_none=True) for group in groups}
            metrics = {f"{role}/{name}": value for role in figures for name, value in figures[role].items()}
            self._stages.update("grpo", number, newest, rows, metrics)
        sampled, other = (each.adapter.id if each.adapter else "" for each in (policy, frozen))
        made = to.name if teaches else None
        return TrainStep(number=number, round=round_, policy=sampled, frozen=other, adapter=made, groups=groups)

    def _rows(self, group: RolloutGroup) -> list[TrainRow]:
        rows = []
        for index, sample in enumerate(group.samples):
            reply = self._run.record(EvolverCall, reply_key(group.step, group.role, index))
            if reply and reply.reply_ids and sample.learnt_from:
                rows.append(TrainRow(prompt=reply.prompt_ids, reply=reply.reply_ids, reward=sample.reward))
            else:
                rows.append(NO_ROW)
        return rows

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
        raise ZeroAdvantageError(
            f"every group of the last {limit} steps was flat, so nothing could be learnt: {why}, in a new --out"
        )

    def check_prompt(self) -> None:
        """Worth doing again once the seed is scored, as its evidence takes room from the source."""
        context, seed = self._context, self._context.tree[SEED]
        prompt = context.prompt_builder.proposer(0, seed).prompt(prompt_room(self._campaign.evolver_model))
        harness = context.tree.harness(seed)
        editable = [file for path, file in harness.files.items() if not harness.is_frozen(path) and path != MANIFEST]
        texts = [text for file in editable if (text := plain_text(file).strip())]
        if texts and not any(text in prompt for text in texts):
            raise BadInput("no file of the harness fits in a prompt beside the rest; raise evolver.context_tokens")


def _newest(steps: list[TrainStep]) -> str | None:
    return next((step.adapter for step in reversed(steps) if step.adapter), None)


def _describe(group: RolloutGroup) -> str:
    rewards = ", ".join("-" if sample.reward is None else f"{sample.reward:+.2f}" for sample in group.samples)
    return f"{'Reflector' if group.kind == 'reflect' else f'Type {group.kind.upper()}'} on {group.base}: {rewards}"
