"""Counting looks. A look is one comparison on the test tasks, and those of runs that a search builds on count too."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.core.episode import Task
from evo2.core.records import SEED, Record, TaskCard
from evo2.core.text import digest
from evo2.store.run import DATABASE, RunStore

COMPARED_BY = ("executor.", "more_executors", "seed")


class Look(Record):
    key: str
    """The same for two runs that compared the same harnesses on the same tasks, model and random seed."""
    tasks: dict[str, str]
    """By id, a digest of the instruction, or "" where a run keeps none. Two suites may use one id."""


def inherit_looks(run: RunStore, campaign: Campaign, apart_from: Collection[Path] = ()) -> None:
    """Copy other runs' looks into this run, so that they still count when those runs are gone or no longer named."""
    for folder in _sources(campaign):
        if folder not in apart_from and folder.resolve() != run.folder.resolve():
            with RunStore(folder) as other:
                looks = [*other.records(Look, "look"), *(_look(other, node) for node in other.state.tested)]
            for look in looks:
                run.save_record(f"look/{look.key}", look)


def other_looks(run: RunStore, test: Sequence[Task]) -> set[str]:
    """Return the keys of the inherited looks that saw any of these tasks."""
    ours = {task.id: _instruction_digest(run, task.id) for task in test}
    return {
        look.key
        for look in run.records(Look, "look")
        if any(task in ours and stamp in ("", ours[task]) for task, stamp in look.tasks.items())
    }


def look_key(run: RunStore, node_id: str) -> str:
    harnesses = {node.id: node.harness for node in run.nodes()}
    setting = {key: value for key, value in run.state.identity.items() if key.startswith(COMPARED_BY)}
    return digest(harnesses[SEED], harnesses[node_id], sorted(setting.items()), _test_ids(run))[:20]


def _look(run: RunStore, node_id: str) -> Look:
    return Look(key=look_key(run, node_id), tasks={task: _instruction_digest(run, task) for task in _test_ids(run)})


def _test_ids(run: RunStore) -> list[str]:
    return sorted([*run.state.split.test, *run.state.skipped_test])


def _instruction_digest(run: RunStore, task: str) -> str:
    card = run.record(TaskCard, f"task/{task}")
    return digest(card.instruction)[:12] if card else ""


def _sources(campaign: Campaign) -> Iterator[Path]:
    """Yield the run folders that the campaign names, or that hold something which it names."""
    named = [*campaign.replay_from, *campaign.search.library, Path(campaign.harness), campaign.bpe.experience]
    named += [campaign.evolver_model.adapter, campaign.executor.adapter]
    for path in filter(None, named):
        if path.is_absolute():
            yield from (folder for folder in (path, *path.parents[:2]) if (folder / DATABASE).is_file())
