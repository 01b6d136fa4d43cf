"""Every trial of a run as compact JSON, from which the page's script draws the grid and the list of trials."""

import json
from collections.abc import Iterable, Sequence

from evo2.core.records import Node, TaskCard, Trial
from evo2.core.text import clip
from evo2.report.training_summary import STAGES
from evo2.report.viewer.addresses import task_key
from evo2.report.viewer.html import visible
from evo2.store.run import RunStore
from evo2.store.traces import MAX_TRACE_BYTES, read_part
from evo2.traces.failures import failure_cause, failure_kind
from evo2.traces.timeline import timeline

NUMBERS = ("score", "calls", "tokens", "seconds")
ENDING = ("outcome", "flags", "note", "feedback")
NO_TRIAL = Trial(harness="", task="", outcome="unscored", score=None)
MAX_TEXT_CHARS = 4_000
MIN_TEXT_CHARS = 200
ALL_TEXT_CHARS = 16_000_000
"""Each distinct ending gets an equal share of this, within the two limits above."""


def draft_name(harness: str) -> str:
    """Name a harness that ran trials and is no variant, such as a draft that the evolver tried."""
    return f"draft-{harness[:8]}"


def evaluation_splits(run: RunStore) -> dict[int, str]:
    """For an agent's run, name each test evaluation, such as `test: After SFT`, by the repeat numbers that it used."""
    if not (slots := run.state.exam_slots):
        return {}
    from evo2.train.agent.rollouts import REPEATS_PER_SLOT  # it imports all that runs a trial

    repeats = range(run.state.config.tasks.repeats)
    return {slot * REPEATS_PER_SLOT + n: f"test: {STAGES[stage]}" for stage, slot in slots.items() for n in repeats}


def trial_index(run: RunStore, nodes: Sequence[Node]) -> str:
    """Return the index. A row holds a trial's numbers, and the places of its variant, its task and its ending."""
    state, rows = run.state, run.trial_rows(NUMBERS, ENDING)
    if state.kind == "eval" and (wanted := set(state.tasks)):
        rows = [row for row in rows if row[2] in wanted]
    harnesses, tasks, endings = (_places(row[column] for row in rows) for column in (1, 2, 5))
    holders = {node.harness: node for node in reversed(nodes)}
    splits = {task: split for split, listed in state.split for task in listed}
    kinds = {card.id: card.kind for card in run.records(TaskCard, "task")}
    chars = min(MAX_TEXT_CHARS, max(MIN_TEXT_CHARS, ALL_TEXT_CHARS // max(1, len(endings))))
    tables = {
        # An agent's training uses a repeat of its own for each batch and each evaluation.
        "repeats": None if state.kind in ("agent", "eval") else state.config.tasks.repeats,
        "evaluations": evaluation_splits(run),
        "variants": [_variant(holders.get(harness), harness) for harness in harnesses],
        "tasks": [
            {
                "id": visible(task),
                "key": task_key(task),
                "split": splits.get(task, ""),
                "type": visible(kinds.get(task, "")),
            }
            for task in tasks
        ],
        "endings": [_ending(fields, chars) for fields in json.loads(f"[{','.join(endings)}]")],
    }
    # The numbers are JSON already, and 100,000 rows are too many to parse and write again.
    lines = (
        f"[{row},{harnesses[harness]},{tasks[task]},{repeat},{endings[ending]},{numbers[1:]}"
        for row, harness, task, repeat, numbers, ending in rows
    )
    return f'{json.dumps(tables)[:-1]},"rows":[{",".join(lines)}]}}'


def scan_traces(run: RunStore, rows: Iterable[int], text: str) -> str:
    """For each of these trials, return as JSON its cause of failure by its trace, and whether that holds `text`."""
    return json.dumps(
        [_scan(run, trial, text.lower()) if (trial := run.trial_at(row)) else ["", False] for row in rows]
    )


def _scan(run: RunStore, trial: Trial, text: str) -> tuple[str, bool]:
    trace, _ = read_part(run.trace_path(trial), run.folder, MAX_TRACE_BYTES)
    steps = timeline(trace)
    texts = [trial.task, trial.note, trial.feedback, trace.output, trace.grader_output, trace.patch or trace.diff]
    texts += [*trace.answer.values(), *(f"{action.input}\n{action.result}" for action in trace.actions)]
    for turn in steps.turns:
        texts += [turn.error, turn.reply.text, turn.reply.reasoning, *(message.text for message in turn.heard)]
    texts += [str(value) for use in steps.uses for value in use.arguments.values()]
    cause = failure_cause(trial, trace, steps) if trial.score is not None and trial.score < 1 else ""
    return visible(cause), any(text in each.lower() for each in texts)


def _places(values: Iterable[str]) -> dict[str, int]:
    return {value: place for place, value in enumerate(dict.fromkeys(values))}


def _variant(node: Node | None, harness: str) -> dict[str, object]:
    if not node:
        return {"id": draft_name(harness), "isDraft": True}
    return {"id": node.id, "parent": node.parent, "score": node.score}


def _ending(fields: list[object], chars: int) -> dict[str, object]:
    trial = NO_TRIAL.model_copy(update={name: value for name, value in zip(ENDING, fields, strict=True) if value})
    said = [f"Flagged: {', '.join(trial.flags)}" * bool(trial.flags), trial.note, trial.feedback]
    return {
        "outcome": trial.outcome,
        "isFlagged": bool(trial.flags),
        "cause": visible(failure_kind(trial)),
        "text": visible(clip("\n".join(filter(None, said)).strip(), chars)),
    }
