"""Reading the pairs of a model and a harness that some runs have scored."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evo2.core.errors import BadInput
from evo2.core.formatting import model_name
from evo2.core.records import Node, TaskCard, Trial, Verdict
from evo2.core.text import Json, digest, suggest
from evo2.evaluate.provenance import read_cards
from evo2.store.run import RunStore

SIDES = ("search", "select", "test")
GRADING_KEYS = ("tasks.test_timeout_s", "sandbox.image", "judge")


@dataclass
class Pair:
    name: str
    """`RUN/VARIANT`, after the first run that holds it."""
    run: RunStore
    node: Node
    executor: Json
    trials: dict[tuple[str, int], tuple[RunStore, Trial]] = field(default_factory=dict)
    """The scored trials, by task and repeat."""
    chosen_on: set[str] = field(default_factory=set)
    """The tasks that made or chose this harness, and so flatter it."""

    @property
    def model(self) -> str:
        return model_name(self.executor["model"])

    @property
    def tasks(self) -> set[str]:
        return {task for task, _ in self.trials}


def agent_resources(identity: Json) -> Json:
    """Return the settings for what a run gave its agent, besides the harness and the executor."""
    return {key: value for key, value in identity.items() if key == "embedder" or key.startswith("bpe.")}


@contextlib.contextmanager
def open_pairs(
    folders: Sequence[Path], nodes: Sequence[str] = (), side: str | None = None
) -> Iterator[tuple[list[Pair], dict[str, TaskCard]]]:
    """Give the pairs and their tasks: each run's variants among `nodes`, or else its seed harness and its winner.

    Runs that hold the same pair, under the same random seed and limits, pool their trials.
    """
    if not folders:
        raise BadInput("no run is given; name the --out of an `evo2 eval` or an `evo2 search`")
    if side and side not in SIDES:
        raise BadInput(f"there is no split '{side}'; {suggest(side, SIDES)}")
    with contextlib.ExitStack() as stack:
        runs = [stack.enter_context(RunStore(folder)) for folder in folders]
        known = {node.id for run in runs for node in run.nodes()}
        for name in set(nodes) - known:
            raise BadInput(f"no run has a variant '{name}'; {suggest(name, known)}")
        cards, pairs = _cards(runs), dict[str, Pair]()
        wanted = {task for run in runs for task in run.state.split.model_dump().get(side, [])} if side else set(cards)
        if not wanted:
            raise BadInput(f"no run has {side} tasks; --split needs a search among the runs")
        for run in runs:
            for node in _variants(run, nodes):
                _add(pairs, run, node, wanted)
        if not (scored := [pair for pair in pairs.values() if pair.trials]):
            raise BadInput(f"{folders[0]} holds no scored trial{f' on {side} tasks' if side else ''} yet")
        yield scored, cards


def _variants(run: RunStore, names: Sequence[str]) -> list[Node]:
    nodes = run.nodes()
    winner = (run.state.verdict or Verdict()).winner or max(nodes, key=lambda node: node.score or 0).id
    return [node for node in nodes if node.id in names] or [node for node in nodes if node.id in (nodes[0].id, winner)]


def _add(pairs: dict[str, Pair], run: RunStore, node: Node, wanted: set[str]) -> None:
    identity, config = run.state.identity, run.state.config
    executor = {key.partition(".")[2]: value for key, value in identity.items() if key.startswith("executor.")}
    name, taken = f"{run.folder.resolve().name}/{node.id}", {pair.name for pair in pairs.values()}
    settings = {key: value for key, value in identity.items() if key == "seed" or key.startswith("sandbox.")}
    settings |= agent_resources(identity)
    key = digest(executor, identity["more_executors"], settings, node.harness)
    pair = pairs.setdefault(key, Pair(f"{run.folder}/{node.id}" if name in taken else name, run, node, executor))
    for trial in run.trials(node.harness):
        if trial.score is not None and trial.task in wanted and trial.repeat < config.tasks.repeats:
            pair.trials.setdefault((trial.task, trial.repeat), (run, trial))
    if node.parent:
        pair.chosen_on |= {*run.state.tasks_seen, *run.state.split.select}


def _cards(runs: Sequence[RunStore]) -> dict[str, TaskCard]:
    cards, firsts = dict[str, TaskCard](), dict[str, tuple[RunStore, object]]()
    for run in runs:
        if not run.nodes():
            raise BadInput(f"{run.folder} holds no results; give the --out of an `evo2 eval` or an `evo2 search`")
        if run.state.identity["command"] in ("grade", "check"):
            raise BadInput(f"{run.folder} graded given answers, so it has no harness and no traces")
        protocol = [run.state.protocol, *map(run.state.identity.get, GRADING_KEYS)]
        for card in read_cards(run).values():
            first, settings = firsts.setdefault(card.id, (run, protocol))
            if settings != protocol or cards.setdefault(card.id, card).fingerprint != card.fingerprint:
                raise BadInput(
                    f"{first.folder} and {run.folder} pose or grade {card.id} differently, so their scores cannot "
                    "be compared; give them one at a time"
                )
    return cards
