"""The records that training and comparing evolvers store."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from evo2.core.records import Decision, EditFault, Interval, Record

ExampleKind = Literal["a", "b", "reflect"]
Role = Literal["proposer", "reflector"]


class ScoredReply(Record):
    """One sampled reply's reward."""

    reward: float | None
    """None if an outage left it unscored."""
    fault: EditFault | Literal["invalid_crossover"] | None = None
    gain: float | None = None
    """The paired change of score that it led to, if an edit was scored."""
    decision: Decision | None = None
    edit: str = ""
    """The key of the reply that holds the edit: its own, or for a Reflector the frozen copy's."""
    changed_tasks: list[str] = []
    """The reward tasks whose score the edit changed."""

    @property
    def is_trainable(self) -> bool:
        return self.reward is not None and self.fault != "truncated"


class RolloutGroup(Record):
    """The replies that were sampled for one prompt about the variant `base`."""

    step: int
    kind: ExampleKind
    base: str
    index: int = 0
    """Its place among the step's groups of the same role."""
    decision: Decision | None = None
    """The Reflector's decision that a Type B prompt asked the Proposer to carry out."""
    donors: bool = False
    tasks: list[str] = []
    samples: list[ScoredReply] = []

    @property
    def role(self) -> Role:
        return "reflector" if self.kind == "reflect" else "proposer"

    @property
    def flat(self) -> bool:
        """Whether no reply did better than another, so that there is nothing to learn."""
        return len({round(sample.reward or 0, 9) for sample in self.samples if sample.is_trainable}) < 2


class RoleMetrics(Record):
    """One role's means over some groups. Unscored replies count in none of them."""

    reward: float | None
    valid: float | None
    truncated: float | None
    flat: float


def role_metrics(groups: Sequence[RolloutGroup]) -> RoleMetrics:
    scored = [sample for group in groups for sample in group.samples if sample.reward is not None]

    return RoleMetrics(
        reward=fmean(sample.reward or 0 for sample in scored) if scored else None,
        valid=fmean(not sample.fault for sample in scored) if scored else None,
        truncated=fmean(sample.fault == "truncated" for sample in scored) if scored else None,
        flat=fmean(group.flat for group in groups),
    )


class TrainStep(Record):
    number: int
    round: int
    policy: str
    """The id of the adapter that was sampled. Empty for the base model."""
    frozen: str
    """The id of the adapter that played the other role."""
    adapter: str | None
    """The folder that the update made. None if every group was flat, and there was no update."""
    groups: list[RolloutGroup]


class WarmStart(Record):
    examples: dict[str, int]
    """How many examples there were, by kind."""
    left_out: dict[str, int]
    """How many replies made no example, by reason."""
    teachers: list[str]
    """The models that wrote them."""
    rows: int
    """How many rows were trained on, after balancing and over all epochs."""
    losses: list[float] = []


class EvolverScore(Record):
    """One evolver on the parents of a comparison. Shares are of all its replies."""

    name: str
    replies: int
    faults: dict[str, int]
    valid: Interval
    """The share of edits that apply, start and change behaviour."""
    harmless: Interval
    """The share that are valid and do not lower the score."""
    better: Interval
    reward: Interval
    held_out_gain: Interval | None
    """The gain on the test tasks of each parent's best edit, as the reward tasks rank them."""
    reward_over_previous: Interval | None
    """The difference in reward from the evolver listed before, paired by parent."""
