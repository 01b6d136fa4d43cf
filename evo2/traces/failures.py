"""Failed trials, grouped by kind, and the tasks that a change fixed or broke."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from evo2.core.records import Trial


def failure_kind(trial: Trial) -> str:
    """One line that alike failures share: names and numbers are blanked."""
    if trial.outcome != "finished":
        return f"the harness {trial.outcome.replace('_', ' ').replace('over limit', 'was stopped')}: {trial.note}"
    line = trial.feedback.strip().partition("\n")[0] or "a low score, with no feedback"
    line = "SyntaxError" if line.startswith(("SyntaxError", "IndentationError")) else line
    return re.sub(r"""'[^']*'|"[^"]*"|\w+\(\)|\b\d+\b""", "…", line)[:120]


def group_failures(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    """The largest group comes first."""
    groups = defaultdict(list)
    for trial in trials:
        if trial.score is not None and trial.score < 1:
            groups[failure_kind(trial)].append(trial)
    return dict(sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])))


def fixed_and_broken(before: Mapping[str, float], after: Mapping[str, float]) -> tuple[list[str], list[str]]:
    """Of the tasks that both have a score for, those on which it rose, and those on which it fell."""
    changes = {task: score - before[task] for task, score in after.items() if task in before}
    return [task for task in changes if changes[task] > 0], [task for task in changes if changes[task] < 0]
