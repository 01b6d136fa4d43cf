"""What a run keeps of its tasks and software, so that it can be audited and checked where neither is at hand."""

import contextlib
import os
import platform
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import PurePath

from evo2.core.episode import Task
from evo2.core.errors import BadInput
from evo2.core.records import TaskCard
from evo2.core.text import digest
from evo2.evaluate.trial.tools import with_tools
from evo2.store.run import RunStore

PACKAGES = ("evo2-harness", "numpy", "scipy", "swebench", "torch", "transformers")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "system": f"{platform.system()} {platform.machine()}"}
    found["processors"] = str(os.cpu_count())
    for package in PACKAGES:
        with contextlib.suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def task_card(task: Task, suite: str) -> TaskCard:
    return TaskCard(
        id=task.id,
        instruction=with_tools(task.instruction, task.tools),
        group=task.group,
        kind=task.kind or PurePath(suite).name.rpartition(":")[2],
        facts={key: value for key, value in task.public.items() if isinstance(value, str)},
        expected_tools=list(task.expected_tools),
        fingerprint=task.fingerprint,
    )


def read_cards(run: RunStore) -> dict[str, TaskCard]:
    if not (cards := {card.id: card for card in run.records(TaskCard, "task")}):
        raise BadInput(f"{run.folder} keeps no record of its tasks; run its command again, which repeats no trial")
    return cards


def record_provenance(run: RunStore, tasks: Sequence[Task], suite: str) -> None:
    known, now = run.state.versions, versions()
    cards = [task_card(task, suite) for task in tasks]
    stamp = digest([(card.fingerprint, card.group, card.kind, card.expected_tools) for card in cards])
    if run.state.cards != stamp:
        with run.db.transaction():
            for card in cards:
                run.save_record(f"task/{card.id}", card)
    run.state.cards = stamp
    run.state.versions = known if now in known else [*known, now]
