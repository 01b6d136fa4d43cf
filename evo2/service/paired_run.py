"""The gate's paired run: a candidate against the live version, on each set of tasks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from statistics import fmean

from evo2.core.harness import Harness
from evo2.core.records import Node, Trial
from evo2.evaluate.comparison import fixed_and_broken
from evo2.evaluate.evaluator import task_scores
from evo2.service.commit_message import TASK_SETS
from evo2.service.records import GateAttempt, PairedResult
from evo2.service.regression_run import RegressionRun
from evo2.service.sequential_test import Losses, is_real_fall

SUITE_SETS = ("search", "select")
FIRST_FRESH_REPEAT = 1000
"""A repeat number beyond those of any search, whose replies may be replayed here and whose luck chose its winner."""
COST_NOISE = 1.1
"""A candidate within this ratio of the live version's tokens adds nothing to a cost that has grown before."""

Measure = Callable[[Trial], float]
"""Rates a trial from 0 to 1, where more is better."""


def paired_run(
    regression: RegressionRun, attempt: GateAttempt, node: Node, must_fix: Collection[str]
) -> tuple[GateAttempt, list[str]]:
    """Return the attempt with its results, and any objections.

    Each set of tasks is judged alone, so that a gain on tasks that the author saw cannot pay for a loss on others.
    """
    run, found = _PairedRun(regression, node, attempt.margin), list[str]()
    for name in filter(regression.sets.get, TASK_SETS):
        result, found = run.compare(name, must_fix)
        attempt = attempt.model_copy(update={"regression": {**attempt.regression, name: result}})
        if found:
            break
    if not attempt.regression:
        return attempt, found
    regression.save_score(regression.live)
    ran = regression.context.evidence.coverage(regression.live, node).ran
    regression.save_score(node, ran=ran)
    return attempt.model_copy(update={"ran": ran}), found


class _PairedRun:
    def __init__(self, regression: RegressionRun, node: Node, margin: float) -> None:
        config = regression.lineage.config
        self._regression, self._node = regression, node
        self._config = config.model_copy(update={"tolerance": max(config.tolerance, margin)})
        self._candidate = regression.context.tree.harness(node)

    def compare(self, name: str, must_fix: Collection[str]) -> tuple[PairedResult, list[str]]:
        """Return the result on one set of tasks, and any objections. Checks that need no more trials come first."""
        regression, config, found = self._regression, self._config, list[str]()
        before, after = regression.evaluate(name, regression.live, self._node)
        result, old, new = _paired_result(before, after), task_scores(before), task_scores(after)
        if result.tokens_before and result.tokens_after > config.max_cost_ratio * result.tokens_before:
            ratio = result.tokens_after / result.tokens_before
            found.append(f"a task takes {ratio:.1f} times the tokens, and the limit is {config.max_cost_ratio:g}")
        for model in sorted(self._other_models(after) - self._other_models(before)):
            found.append(f"it asks for a model that is not allowed{'' if name == 'select' else f': {model!r}'}")
        if (failing := [t for t in must_fix if old.get(t, 1) < 1]) and all(new[t] <= old[t] for t in failing):
            ending = next(trial.note or trial.feedback for trial in after if trial.task == failing[0])
            found.append(f"it mends none of the {len(failing)} tasks that have this fault. One now ends with: {ending}")
        if found:
            return result, found
        if result.before - result.after > config.tolerance + 1e-9:
            is_real = self._is_worse(regression.harness, name, _score, config.tolerance)
            result = result.model_copy(update={"fall": "real" if is_real else "chance"})
            found += [f"the score falls from {_describe_scores(result, name)}, and further runs confirm it"] * is_real
        if self._is_worse(regression.harness, name, _is_unflagged):
            found.append("more of its answers go after the grader")
        return result, found or list(self._drift(name, result, after) if name in SUITE_SETS else ())

    def _drift(self, name: str, result: PairedResult, after: Sequence[Trial]) -> Iterator[str]:
        """Object to losses and costs that are each too small to block, but have added up over versions."""
        lineage, config = self._regression.lineage, self._config
        version = lineage.baseline(self._regression.version)
        is_lower, is_costlier = result.after < result.before, result.tokens_after > COST_NOISE * result.tokens_before
        if version.harness == self._regression.version.harness or not (is_lower or is_costlier):
            return
        harness, since = lineage.harness(version), f"with the changes since version {version.number}"
        total = _paired_result(self._regression.context.evaluator.score(harness, self._regression.sets[name]), after)
        if is_costlier and total.tokens_before and total.tokens_after > config.max_cost_ratio * total.tokens_before:
            ratio = total.tokens_after / total.tokens_before
            yield f"{since}, a task takes {ratio:.1f} times the tokens, and the limit is {config.max_cost_ratio:g}"
        elif is_lower and self._is_worse(harness, name, _score, config.tolerance):
            yield f"{since}, the score falls from {_describe_scores(total, name)}, and further runs confirm it"

    def _is_worse(self, other: Harness, name: str, measure: Measure, tolerance: float = 0) -> bool:
        sets, evaluator = self._regression.sets, self._regression.context.evaluator
        tasks = {task.id: task for each in sets.values() for task in each}

        def first_run(name: str) -> Losses:
            before, after = evaluator.score_all([other, self._candidate], sets[name])
            return _losses(before, after, measure)

        def run_again(chosen: Sequence[str], number: int) -> Losses:
            pairs = [(harness, tasks[task]) for task in chosen for harness in (other, self._candidate)]
            trials = [trial for (trial,) in evaluator.score_pairs(pairs, FIRST_FRESH_REPEAT + number, 1)]
            return _losses(trials[::2], trials[1::2], measure)

        return is_real_fall(first_run(name), run_again, map(first_run, filter(sets.get, SUITE_SETS)), tolerance)

    def _other_models(self, trials: Sequence[Trial]) -> set[str]:
        return {name for trial in trials for name in self._regression.context.run.trace(trial).other_models}


def _paired_result(before: Sequence[Trial], after: Sequence[Trial]) -> PairedResult:
    old, new = task_scores(before), task_scores(after)
    fixed, broken = fixed_and_broken(old, new)
    return PairedResult(
        tasks=len(old),
        before=fmean(old.values()),
        after=fmean(new.values()),
        fixed=len(fixed),
        broken=len(broken),
        tokens_before=fmean(trial.tokens for trial in before),
        tokens_after=fmean(trial.tokens for trial in after),
    )


def _score(trial: Trial) -> float:
    return trial.score or 0


def _is_unflagged(trial: Trial) -> float:
    return not trial.flags


def _losses(before: Sequence[Trial], after: Sequence[Trial], measure: Measure) -> Losses:
    differences = defaultdict(list)
    for old, new in zip(before, after, strict=True):
        differences[old.task].append(max(-1, min(1, measure(old) - measure(new))))
    return {task: fmean(values) for task, values in differences.items()}


def _describe_scores(result: PairedResult, name: str) -> str:
    return f"{result.before:.1%} to {result.after:.1%} on {result.tasks} {TASK_SETS[name]}"
