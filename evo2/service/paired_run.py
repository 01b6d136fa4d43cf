"""The gate's paired run: a candidate beside the live version, on each set of tasks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from statistics import fmean

from evo2.core.harness import Harness
from evo2.core.records import Node, Trial
from evo2.evaluate.evaluator import task_scores
from evo2.service.commit_message import SETS
from evo2.service.records import GateAttempt, PairedResult
from evo2.service.regression_run import RegressionRun, pair
from evo2.service.sequential_test import Losses, is_real_fall

SUITE_SETS = ("search", "select")
FIRST_FRESH_REPEAT = 1000
"""Beyond those of any search, whose replies may be replayed here and whose luck chose its winner."""
COST_NOISE = 1.1
"""A candidate within this ratio of the live version's tokens adds nothing to a cost that has grown before."""

Measure = Callable[[Trial], float]
"""From 0 to 1, where more is better."""


def paired_run(
    bench: RegressionRun, attempt: GateAttempt, node: Node, must_fix: Collection[str]
) -> tuple[GateAttempt, list[str]]:
    """Each set must hold by itself, so that a gain on tasks that its author saw cannot pay for a loss on others."""
    run, found = _PairedRun(bench, node), list[str]()
    for name in filter(bench.sets.get, SETS):
        both, found = run.judge(name, must_fix)
        attempt = attempt.model_copy(update={"regression": {**attempt.regression, name: both}})
        if found:
            break
    if not attempt.regression:
        return attempt, found
    bench.note_score(bench.live)
    ran = bench.context.evidence.mechanism(bench.live, node).ran
    bench.note_score(node, ran=ran)
    return attempt.model_copy(update={"ran": ran}), found


class _PairedRun:
    def __init__(self, bench: RegressionRun, node: Node) -> None:
        self._bench, self._node, self._config = bench, node, bench.lineage.config
        self._candidate = bench.context.tree.harness(node)

    def judge(self, name: str, must_fix: Collection[str]) -> tuple[PairedResult, list[str]]:
        """What costs no further trial is checked first."""
        bench, config, found = self._bench, self._config, list[str]()
        before, after = bench.try_on(name, bench.live, self._node)
        both, old, new = pair(before, after), task_scores(before), task_scores(after)
        if both.tokens_before and both.tokens_after > config.max_cost_ratio * both.tokens_before:
            ratio = both.tokens_after / both.tokens_before
            found.append(f"a task takes {ratio:.1f} times the tokens, and the limit is {config.max_cost_ratio:g}")
        for model in sorted(self._other_models(after) - self._other_models(before)):
            found.append(f"it asks for a model that is not allowed{'' if name == 'select' else f': {model!r}'}")
        if (failing := [t for t in must_fix if old.get(t, 1) < 1]) and all(new[t] <= old[t] for t in failing):
            said = next(trial.note or trial.feedback for trial in after if trial.task == failing[0])
            found.append(f"it mends none of the {len(failing)} tasks that have this fault. One now ends with: {said}")
        if found:
            return both, found
        if both.before - both.after > config.tolerance + 1e-9:
            is_real = self._is_worse(bench.harness, name, _score, config.tolerance)
            both = both.model_copy(update={"fall": "real" if is_real else "chance"})
            found += [f"the score falls from {_scores(both, name)}, and further runs confirm it"] * is_real
        if self._is_worse(bench.harness, name, _is_fair):
            found.append("more of its answers go after the grader")
        return both, found or list(self._drift(name, both, after) if name in SUITE_SETS else ())

    def _drift(self, name: str, both: PairedResult, after: Sequence[Trial]) -> Iterator[str]:
        """Losses and costs that are each too small to block must not add up over versions."""
        lineage, config = self._bench.lineage, self._config
        version = lineage.baseline(self._bench.version)
        is_lower, is_costlier = both.after < both.before, both.tokens_after > COST_NOISE * both.tokens_before
        if version.harness == self._bench.version.harness or not (is_lower or is_costlier):
            return
        harness, since = lineage.harness(version), f"with the changes since version {version.number}"
        whole = pair(self._bench.context.evaluator.score(harness, self._bench.sets[name]), after)
        if is_costlier and whole.tokens_before and whole.tokens_after > config.max_cost_ratio * whole.tokens_before:
            ratio = whole.tokens_after / whole.tokens_before
            yield f"{since}, a task takes {ratio:.1f} times the tokens, and the limit is {config.max_cost_ratio:g}"
        elif is_lower and self._is_worse(harness, name, _score, config.tolerance):
            yield f"{since}, the score falls from {_scores(whole, name)}, and further runs confirm it"

    def _is_worse(self, other: Harness, name: str, measure: Measure, tolerance: float = 0) -> bool:
        sets, evaluator = self._bench.sets, self._bench.context.evaluator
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
        return {name for trial in trials for name in self._bench.context.run.trace(trial).other_models}


def _score(trial: Trial) -> float:
    return trial.score or 0


def _is_fair(trial: Trial) -> float:
    return not trial.flags


def _losses(before: Sequence[Trial], after: Sequence[Trial], measure: Measure) -> Losses:
    differences = defaultdict(list)
    for old, new in zip(before, after, strict=True):
        differences[old.task].append(max(-1, min(1, measure(old) - measure(new))))
    return {task: fmean(values) for task, values in differences.items()}


def _scores(both: PairedResult, name: str) -> str:
    return f"{both.before:.1%} to {both.after:.1%} on {both.tasks} {SETS[name]}"
