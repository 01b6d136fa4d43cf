"""What two harnesses' trials on the same tasks come to: each task's score and cost, and the paired saving."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from evo2.core.records import Saving, Trial
from evo2.evaluate.stats import paired_saving

ByTask = Mapping[str, float]


@dataclass(frozen=True)
class Outcomes:
    """One harness's score and cost on each task, as means over repeats."""

    scores: ByTask
    tokens: ByTask = field(default_factory=dict)
    usd: ByTask | None = None
    """None unless every trial that used tokens has a price."""

    @classmethod
    def of(cls, trials: Iterable[Trial]) -> "Outcomes":
        """Sum up the trials that have a score."""
        by_task = defaultdict(list)
        for trial in trials:
            if trial.score is not None:
                by_task[trial.task].append(trial)

        def means(name: str) -> dict[str, float]:
            return {task: fmean(getattr(trial, name) for trial in each) for task, each in by_task.items()}

        is_priced = all(trial.usd or not trial.tokens for each in by_task.values() for trial in each)
        return cls(means("score"), means("tokens"), means("usd") if is_priced else None)


def weighted_mean(values: ByTask, weights: ByTask | None) -> float:
    """Return the mean over tasks. Without `weights`, every task counts the same."""
    return fmean(values.values(), [weights[task] for task in values] if weights else None)


def fixed_and_broken(before: ByTask, after: ByTask) -> tuple[list[str], list[str]]:
    """Return the shared tasks whose score rose, and those whose score fell, by more than a rounding error."""
    changes = {task: round(score - before[task], 9) for task, score in after.items() if task in before}
    return [task for task in changes if changes[task] > 0], [task for task in changes if changes[task] < 0]


def cost_saving(
    before: Outcomes, after: Outcomes, groups: Mapping[str, str], seed: int, weights: ByTask | None = None
) -> Saving | None:
    """Compare costs: in dollars if both sides have a price, and otherwise in tokens. None if `before` cost nothing."""
    sides: Sequence[ByTask] = (before.usd, after.usd) if before.usd and after.usd else ()
    unit, (old, new) = "usd" if sides else "tokens", sides or (before.tokens, after.tokens)
    if not any(old.values()):
        return None
    found = paired_saving(old, new, groups, seed, weights)
    means = {"before": weighted_mean(old, weights), "after": weighted_mean(new, weights)}
    interval = {"saving": found.gain, "low": found.low, "high": found.high, "p": found.p}
    return Saving.model_validate({"unit": unit, **means, **interval})
