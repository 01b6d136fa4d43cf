"""A trial's limits: which of them a trial hit, and raising them in a run that has begun."""

import re
from collections.abc import Collection, Mapping

from evo2.config.sandbox import SandboxConfig
from evo2.core.episode import Task
from evo2.core.records import Trial
from evo2.core.text import Json
from evo2.evaluate.trial.run import save_unscored
from evo2.store.run import RunStore
from evo2.store.state import Finalists

LIMIT_NOTES = {
    "timeout_s": r"ran past its limit of",
    "wall_s": r"ran past the wall-clock limit",
    "max_calls": r"passed the limit of \d+ model calls",
    "max_tokens": r"passed the limit of \d+ tokens",
    "memory_mb": r"passed the limit on memory",
    "processes": r"passed the limit on processes",
    "disk_mb": r"passed the limit on disk",
}
"""How a trial's note says that it hit each limit. Stored runs hold these words."""
ALSO_LIMIT_TESTS = ("memory_mb", "processes", "disk_mb")
RAISED_NOTE = "it hit a limit that has since been raised"


def limits_hit(trial: Trial) -> set[str]:
    """Return the limits that the harness hit, or the tests that graded it."""
    texts = dict.fromkeys(LIMIT_NOTES, trial.note) | dict.fromkeys(ALSO_LIMIT_TESTS, f"{trial.note} {trial.feedback}")
    return {key for key, words in LIMIT_NOTES.items() if re.search(words, texts[key])}


def compare(before: Json, after: Json) -> tuple[set[str], list[str]]:
    """Compare two runs' identities. Return the limits that are higher in `after`, and the other keys that differ."""
    old, new = _limits(before), _limits(after)
    raised = {key for key in LIMIT_NOTES if new[key] > old[key]}
    allowed = {f"sandbox.{key}" for key in LIMIT_NOTES if new[key] >= old[key]}
    return raised, [key for key in {**before, **after} if before.get(key) != after.get(key) and key not in allowed]


def _limits(identity: Json) -> dict[str, float]:
    config = SandboxConfig(**{key: identity[name] for key in LIMIT_NOTES if (name := f"sandbox.{key}") in identity})
    return {key: getattr(config, key) for key in LIMIT_NOTES} | {"wall_s": config.wall_limit_s}


def reopen_trials(run: RunStore, raised: Collection[str], tasks: Mapping[str, Task]) -> None:
    """Remove the score of each trial that hit one of these limits, and every result that rested on it."""
    for node in run.nodes():
        for trial in run.trials(node.harness):
            if trial.task in tasks and _settable(trial, tasks[trial.task]).intersection(raised):
                # The trial goes last, so that a process that is killed here finds it again.
                run.state.reopened, run.state.ending, run.state.finals = True, None, Finalists()
                run.save_node(node.model_copy(update={"tasks": node.tasks and 0}))
                save_unscored(run, trial.harness, trial.task, trial.repeat, RAISED_NOTE)


def seed_warnings(trial: Trial, task: Task) -> list[str]:
    return [
        f"the seed harness hit the limit sandbox.{key}, so its score may be too low, and an edit can gain just by "
        "staying under it; raise the limit and run this again, which repeats only the trials that hit it"
        for key in sorted(_settable(trial, task))
    ]


def _settable(trial: Trial, task: Task) -> set[str]:
    """Return the limits hit that the campaign can raise. Those that the task sets for itself are not among them."""
    return limits_hit(trial) - task.limits.keys()
