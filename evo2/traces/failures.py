"""Why trials failed, in words that similar failures share, and which tasks a change fixed or broke."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby

from evo2.core.records import Trace, Trial
from evo2.traces.timeline import Timeline

LOOP_REPEATS = 3
FEW_CALLS = 3
TIMED_OUT = re.compile(r"timed out after|command timed out|exit status 124", re.IGNORECASE)
EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception|Exceeded|Overflow)\b", re.MULTILINE)


def failure_kind(trial: Trial) -> str:
    """Describe a failure in one line, with names and numbers blanked so that similar failures share it."""
    if trial.outcome != "finished":
        return f"the harness {trial.outcome.replace('_', ' ').replace('over limit', 'was stopped')}: {trial.note}"
    line = trial.feedback.strip().partition("\n")[0] or "a low score, with no feedback"
    line = "SyntaxError" if line.startswith(("SyntaxError", "IndentationError")) else line
    return re.sub(r"""'[^']*'|"[^"]*"|\w+\(\)|\b\d+\b""", "…", line)[:120]


def group_failures(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    """Group the failed trials by kind, the largest group first."""
    groups = defaultdict(list)
    for trial in trials:
        if trial.score is not None and trial.score < 1:
            groups[failure_kind(trial)].append(trial)
    return dict(sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])))


def failure_cause(trial: Trial, trace: Trace, timeline: Timeline) -> str:
    """Describe a failure by how the episode went too. On a repository, the grader says the same of nearly all."""
    result = failure_kind(trial)
    if trial.outcome == "crashed" and (raised := EXCEPTION.findall(trace.output)):
        result += f", after {raised[-1]}"
    elif trial.outcome == "finished" and (trace.changes == {} or trace.patch == ""):
        result = f"it changed no file{f', and stopped within {FEW_CALLS} calls' * (trial.calls <= FEW_CALLS)}"
    return "; ".join(filter(None, [_symptom(timeline), result]))


def _symptom(timeline: Timeline) -> str:
    if not timeline.turns:
        return ""
    last, uses = timeline.turns[-1], timeline.uses
    if last.error:
        return "the last model call was refused"
    if last.reply.truncated:
        return "the last reply was cut off"
    texts = (message.text for turn in timeline.turns[1:] for message in turn.heard)
    if any(TIMED_OUT.search(f"{text[:300]} {text[-300:]}") for text in texts):
        return "a command timed out"
    actions = [repr((use.name, use.arguments)) for use in uses] or [turn.words for turn in timeline.turns]
    # Running the tests again after each edit is no loop, so the repeats must come in a row.
    if any(len(list(repeats)) >= LOOP_REPEATS for _, repeats in groupby(actions)):
        return "it repeated one action"
    if len(uses) >= FEW_CALLS and 2 * sum(use.failed(strictly=True) for use in uses) > len(uses):
        return "most of its commands failed"
    return ""
