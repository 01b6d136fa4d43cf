"""Why a trial failed, in words that trials with the same cause share."""

import re
from itertools import groupby

from evo2.core.records import Trace, Trial
from evo2.traces.failures import failure_kind
from evo2.traces.timeline import Timeline

LOOP_REPEATS = 3
FEW_CALLS = 3
TIMED_OUT = re.compile(r"timed out after|command timed out|exit status 124", re.IGNORECASE)
EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception|Exceeded|Overflow)\b", re.MULTILINE)


def failure_cause(trial: Trial, trace: Trace, line: Timeline) -> str:
    """On a repository, the grader says the same of nearly every failure. How the episode went tells them apart."""
    result = failure_kind(trial)
    if trial.outcome == "crashed" and (raised := EXCEPTION.findall(trace.output)):
        result += f", after {raised[-1]}"
    elif trial.outcome == "finished" and (trace.changes == {} or trace.patch == ""):
        result = f"it changed no file{f', and stopped within {FEW_CALLS} calls' * (trial.calls <= FEW_CALLS)}"
    return "; ".join(filter(None, [_symptom(line), result]))


def _symptom(line: Timeline) -> str:
    if not line.turns:
        return ""
    last, uses = line.turns[-1], line.uses
    if last.error:
        return "the last model call was refused"
    if last.reply.truncated:
        return "the last reply was cut off"
    if any(TIMED_OUT.search(f"{each.text[:300]} {each.text[-300:]}") for turn in line.turns[1:] for each in turn.heard):
        return "a command timed out"
    actions = [repr((use.name, use.arguments)) for use in uses] or [turn.words for turn in line.turns]
    # Running the tests again after each edit is no loop, so the repeats must come in a row.
    if any(len(list(repeats)) >= LOOP_REPEATS for _, repeats in groupby(actions)):
        return "it repeated one action"
    if len(uses) >= FEW_CALLS and 2 * sum(use.failed(strictly=True) for use in uses) > len(uses):
        return "most of its commands failed"
    return ""
