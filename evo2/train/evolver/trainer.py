"""EvoTIDE's GRPO step: one update of the evolver from groups of edits and groups of reviews."""

from collections import Counter
from collections.abc import Callable

from evo2.core.adapters import promoted
from evo2.core.errors import BadInput
from evo2.core.harness import MANIFEST
from evo2.core.records import SEED
from evo2.search.context import SearchContext
from evo2.search.edits.apply import plain_text
from evo2.search.prompting.evolver_model import prompt_room
from evo2.train.checkpoints import CheckpointManager
from evo2.train.evolver.rewards import RewardScorer
from evo2.train.evolver.rollouts import GroupSampler, group_name, reply_key
from evo2.train.evolver.sampling import sampled_segments
from evo2.train.grpo import GrpoLoop
from evo2.train.jobs import TrainRow
from evo2.train.records import RolloutGroup, TrainStep, role_metrics
from evo2.train.student import Student


class EvolverTrainer(GrpoLoop):
    def __init__(self, context: SearchContext, student: Student) -> None:
        self._context, self._run = context, context.run
        checkpoints = CheckpointManager(context, student, context.evolver_model.load)
        checkpoints.prepare(has_sampled=bool(self._run.record_keys("reply/1")))
        adapters = [step.adapter for step in self._run.records(TrainStep, "step")]
        super().__init__(context.campaign.train.grpo, checkpoints, adapters)
        self.check_prompt()
        self._scorer = RewardScorer(context)

    @property
    def can_warm_start(self) -> bool:
        return not promoted(self._run.folder) and not self._run.records(RolloutGroup, "group")

    def run_round(self, number: int, before_step: Callable[[], None] = lambda: None) -> None:
        self._context.begin_phase("grpo", lambda: (len(self.adapters), self.config.rounds * self.config.steps))
        super().run_round(number, before_step)

    def step(self, number: int) -> str | None:
        model = self._context.evolver_model
        frozen = model.load(self.checkpoints.adapter())
        policy = model.load(self.checkpoints.adapter(self.latest)) if self.latest else frozen
        model.unload(keep=[frozen, policy])
        groups, adapter = GroupSampler(self._context, self._scorer, number, policy, frozen).groups(), None
        if rows := [self._row(group, at) for group in groups if not group.flat for at in range(self.config.group)]:
            rows += [TrainRow()] * (2 * self.config.batch * self.config.group - len(rows))
            by_role = {each.role: role_metrics([g for g in groups if g.role == each.role]) for each in groups}
            metrics = {f"{role}/{key}": value for role in by_role for key, value in by_role[role] if value is not None}
            adapter = self.checkpoints.update("grpo", number, self.latest, rows, metrics)
        ids = {name: each.adapter.id if each.adapter else "" for name, each in (("policy", policy), ("frozen", frozen))}
        round_ = (number - 1) // self.config.steps + 1
        step = TrainStep(number=number, round=round_, adapter=adapter, groups=groups, **ids)
        self._run.save_record(f"step/{number}", step)
        self._context.log(f"Step {number}: " + "; ".join(map(_describe, groups)))
        return adapter

    def explain_flat_steps(self) -> str:
        steps = self._run.records(TrainStep, "step")[-self.config.flat_steps :]
        groups = [group for step in steps for group in step.groups if group.role == "proposer"]
        samples = [sample for group in groups for sample in group.samples]
        fault, count = Counter("unscored" if each.reward is None else each.fault for each in samples).most_common(1)[0]
        share = f"{count} of {len(samples)} edits"
        why = {
            None: f"{share} were valid and scored alike; raise train.grpo.temperature or train.reward.tasks",
            "unscored": f"{share} were not scored; see the warnings",
            "truncated": f"{share} were cut off; raise evolver.max_tokens",
        }.get(fault, f"{share} were refused as {fault}; warm start from the runs of a stronger evolver")
        return f"every group of the last {len(steps)} steps was flat, so nothing could be learnt: {why}, in a new --out"

    def check_prompt(self) -> None:
        """Raise BadInput if a prompt has no room for source. Scoring the seed harness adds evidence, so check again."""
        context, seed = self._context, self._context.tree[SEED]
        prompt = context.prompt_builder.proposer(0, seed).render(prompt_room(context.campaign.evolver_model))
        harness = context.tree.harness(seed)
        editable = [file for path, file in harness.files.items() if not harness.is_frozen(path) and path != MANIFEST]
        texts = [text for file in editable if (text := plain_text(file).strip())]
        if texts and not any(text in prompt for text in texts):
            raise BadInput("no file of the harness fits in a prompt beside the rest; raise evolver.context_tokens")

    def _row(self, group: RolloutGroup, index: int) -> TrainRow:
        key, sample = reply_key(group.step, group_name(group.role, group.index), index), group.samples[index]
        segments = sampled_segments(self._run, key) if sample.is_trainable else []
        return TrainRow(segments=segments, reward=sample.reward) if segments else TrainRow()


def _describe(group: RolloutGroup) -> str:
    rewards = ", ".join("-" if sample.reward is None else f"{sample.reward:+.2f}" for sample in group.samples)
    return f"{'Reflector' if group.kind == 'reflect' else f'Type {group.kind.upper()}'} on {group.base}: {rewards}"
