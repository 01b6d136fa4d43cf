"""A variant's trials with their traces, as the exporters need them."""

from collections.abc import Iterator
from dataclasses import dataclass

from evo2.core.errors import BadInput
from evo2.core.formatting import model_name
from evo2.core.records import Node, TaskCard, Trace, Trial
from evo2.core.text import digest
from evo2.evaluate.provenance import read_cards
from evo2.store.run import RunStore
from evo2.store.traces import MAX_TRACE_BYTES, read_part
from evo2.traces.timeline import Timeline, timeline


@dataclass(frozen=True)
class ExportedTrial:
    id: str
    """32 hexadecimal digits, the same in every export."""
    name: str
    """A name for its file."""
    node: Node
    model: str
    card: TaskCard
    trial: Trial
    trace: Trace
    timeline: Timeline
    note: str
    """What the trace lacks."""


def exported_trials(run: RunStore, node: Node) -> Iterator[ExportedTrial]:
    trials = [trial for trial in run.trials(node.harness) if trial.score is not None]
    if not trials:
        raise BadInput(f"{node.id} of {run.folder} has no scored trial yet")
    cards, identity = read_cards(run), run.state.identity
    for trial in trials:
        path = run.trace_path(trial)
        trace, note = read_part(path, run.folder, MAX_TRACE_BYTES)
        key = digest(identity, trial.harness, trial.task, trial.repeat, trace.began)[:32]
        name, model = path.name.removesuffix(".json.gz"), model_name(identity["executor.model"])
        yield ExportedTrial(key, name, node, model, cards[trial.task], trial, trace, timeline(trace), note)
