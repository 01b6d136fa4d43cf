"""What training and comparing store."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from evo2.core.records import Decision, EditFault, Interval, Record

ExampleKind = Literal["a", "b", "reflect"]
Role = Literal["proposer", "reflector"]


class ScoredReply(Record):
    """What one reply earned."""

    reward: float | None
    """None if an outage left it unscored."""
    fault: EditFault | Literal["invalid_crossover"] | None = None
    gain: float | None = None
    """The paired change of score that it led to, if an edit was scored."""
    decision: Decision | None = None
    edit: str = ""
    """The key of the reply that holds the edit: its own, or for a Reflector the frozen copy's."""

    @property
    def learnt_from(self) -> bool:
        return self.reward is not None and self.fault != "truncated"


class RolloutGroup(Record):
    """Replies to one prompt."""

    step: int
    kind: ExampleKind
    base: str
    decision: Decision | None = None
    """What a Type B prompt asked for."""
    donors: bool = False
    tasks: list[str] = []
    samples: list[ScoredReply] = []

    @property
    def role(self) -> Role:
        return "reflector" if self.kind == "reflect" else "proposer"

    @property
    def flat(self) -> bool:
        """Whether no reply did better than another, so that there is nothing to learn."""
        return len({round(sample.reward or 0, 9) for sample in self.samples if sample.learnt_from}) < 2


class RoleMetrics(Record):
    """One role over some groups. Unscored replies count in none of these."""

    reward: float | None
    valid: float | None
    truncated: float | None
    flat: float


def role_metrics(groups: Sequence[RolloutGroup]) -> RoleMetrics:
    scored = [sample for group in groups for sample in group.samples if sample.reward is not None]

    def mean(values: Sequence[float]) -> float | None:
        return fmean(values) if values else None

    return RoleMetrics(
        reward=mean([sample.reward or 0 for sample in scored]),
        valid=mean([not sample.fault for sample in scored]),
        truncated=mean([sample.fault == "truncated" for sample in scored]),
        flat=fmean(group.flat for group in groups),
    )


class TrainStep(Record):
    number: int
    round: int
    policy: str
    """The id of the adapter that was sampled. Empty for the base model."""
    frozen: str
    """The one that played the other role."""
    adapter: str | None
    """The folder that the update made. None if both groups were flat, and there was no update."""
    groups: list[RolloutGroup]


class WarmStart(Record):
    examples: dict[str, int]
    """By kind."""
    left_out: dict[str, int]
    """How many replies made no example, by reason."""
    teachers: list[str]
    """The models that wrote them."""
    rows: int
    """After balancing, over all epochs."""
    losses: list[float] = []


class EvolverScore(Record):
    """One evolver on the parents of a comparison. Shares are of all its replies."""

    name: str
    replies: int
    faults: dict[str, int]
    valid: Interval
    """It applies, starts and changes behaviour."""
    harmless: Interval
    """Valid, and the score does not fall."""
    better: Interval
    reward: Interval
    held_out_gain: Interval | None
    """On the test tasks, of the edit that the reward would have chosen for each parent."""
    reward_over_previous: Interval | None
    """Paired by parent with the evolver listed before."""
