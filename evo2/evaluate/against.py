"""`evo2 eval --against`: whether a harness is better or worse than the one in an earlier eval, task by task."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from evo2.core.episode import Task
from evo2.core.errors import BadInput, one_line
from evo2.core.records import Trial
from evo2.core.text import Json
from evo2.evaluate.comparison import Outcomes, cost_saving, fixed_and_broken
from evo2.evaluate.context import RunContext
from evo2.evaluate.provenance import read_cards
from evo2.evaluate.stats import ALPHA, FEWEST_GROUPS, paired_gain
from evo2.models.versions import version_of
from evo2.store.run import RunStore
from evo2.store.state import Comparison

MARKDOWN = "against.md"
VERSION_TRIALS = 8
"""So many trials of each side are read to see which version of the model answered."""
NOT_COMPARED = {"command", "tasks", "tasks.split", "tasks.split_file"}


@dataclass(frozen=True)
class BaseRun:
    """What is needed of the base run. It is read and checked before anything is spent."""

    folder: Path
    trials: list[Trial]
    identity: Json
    fingerprints: set[str]
    warnings: list[str]

    @classmethod
    def load(cls, folder: Path, out: Path, tasks: Sequence[Task], protocol: str) -> "BaseRun":
        """Read the base run's trials on these tasks. Raises BadInput if they cannot be compared."""
        if folder.resolve() == out.resolve():
            raise BadInput("--against and --out are the same folder; give the change an --out of its own")
        if (groups := len({task.group for task in tasks})) < FEWEST_GROUPS:
            raise BadInput(f"{groups} unrelated tasks can never show a fall; compare on {FEWEST_GROUPS} or more")
        with RunStore(folder) as run, run.db.transaction():
            state = run.state
            if state.kind != "eval" or state.identity["command"] not in ("eval", "grade"):
                raise BadInput(f"{folder} holds no eval; run `evo2 eval` on the base harness, and name that --out")
            if state.protocol != protocol:
                raise BadInput(f"{folder} was graded another way ({state.protocol}); run the base harness again")
            cards, listed, repeats = read_cards(run), set(state.tasks), state.config.tasks.repeats
            shared = {task.id for task in tasks if task.id in listed and cards[task.id].fingerprint == task.fingerprint}
            if not shared:
                raise BadInput(f"{folder} ran none of these tasks, or they have changed; run the base harness on them")
            if len({task.group for task in tasks if task.id in shared}) < FEWEST_GROUPS:
                raise BadInput(
                    f"{folder} ran only {len(shared)} of these tasks as they are now, which is too few to show a fall; "
                    "run the base harness on them"
                )
            trials = [t for t in run.trials(run.nodes()[0].harness) if t.task in shared and t.score is not None]
            if missing := len(shared) * repeats - len(trials):
                raise BadInput(f"{folder} has {missing} trials left to score; run its command again first")
            return cls(folder, trials, state.identity, _fingerprints(run, trials), _warnings(folder, tasks, shared))


def compare_with(base: BaseRun, context: RunContext, tasks: Sequence[Task], trials: Sequence[Trial]) -> Comparison:
    """Compare a finished eval's trials with the base run's."""
    before, identity, seed = Outcomes.of(base.trials), context.run.state.identity, context.campaign.seed
    after = Outcomes.of(trial for trial in trials if trial.task in before.scores)
    groups = {task.id: task.group for task in tasks}
    changed = [key for key in {**identity, **base.identity} if identity.get(key) != base.identity.get(key)]
    now = _fingerprints(context.run, trials)
    if base.fingerprints and now - base.fingerprints and "executor.model" not in changed:
        context.warn(
            f"the server names another version of the model than in {base.folder}, which may explain a difference; "
            "run the base harness again to rule that out"
        )
    gain = paired_gain(before.scores, after.scores, groups, seed)
    is_clear = gain.p < ALPHA
    fixed, broken = fixed_and_broken(before.scores, after.scores)
    return Comparison(
        run=str(base.folder),
        result="better" if is_clear and gain.low > 0 else "worse" if is_clear and gain.high < 0 else "unclear",
        **vars(gain),
        tasks=len(before.scores),
        base_score=fmean(before.scores.values()),
        score=fmean(after.scores.values()),
        fixed=fixed,
        broken=broken,
        cost=cost_saving(before, after, groups, seed),
        changed=[key for key in changed if key not in NOT_COMPARED],
    )


def store_comparison(run: RunStore, comparison: Comparison | None) -> None:
    """Replace the run's comparison, and remove the Markdown of the one before."""
    (run.folder / MARKDOWN).unlink(missing_ok=True)
    run.state.against = comparison


def _fingerprints(run: RunStore, trials: Sequence[Trial]) -> set[str]:
    """Return the server's fingerprints in some trials, those with the most paid calls first."""
    sample = sorted(trials, key=lambda trial: trial.replayed_calls - trial.calls)[:VERSION_TRIALS]
    calls = (call for trial in sample for call in run.trace(trial).calls if not call.model)
    return {version_of(call.response).fingerprint for call in calls} - {""}


def _warnings(folder: Path, tasks: Sequence[Task], shared: set[str]) -> list[str]:
    if not (others := [task.id for task in tasks if task.id not in shared]):
        return []
    return [
        f"{len(others)} tasks are not compared, since {folder} did not run them or they have changed, "
        f"such as {one_line(others[0], 80)}"
    ]
