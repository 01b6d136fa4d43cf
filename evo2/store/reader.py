"""Reading a run's variants, trials and traces from Python."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from evo2.core.errors import BadInput
from evo2.core.files import Files
from evo2.core.records import Node, Trace, Trial
from evo2.core.text import suggest
from evo2.store.run import RunStore


class RunReader:
    """A read-only view of a run folder, which may still be written. A variant is given as a Node or by its id."""

    def __init__(self, run: RunStore) -> None:
        self._run = run

    def variants(self) -> list[Node]:
        """Every variant, oldest first, beginning with the seed harness."""
        return self._run.nodes()

    def variant(self, variant: Node | str) -> Node:
        """Look a variant up. Raises BadInput if the run has none with this id."""
        known, name = {node.id: node for node in self.variants()}, variant if isinstance(variant, str) else variant.id
        if name not in known:
            raise BadInput(f"{self._run.folder} has no variant '{name}'; {suggest(name, known)}")
        return known[name]

    @property
    def winner(self) -> Node | None:
        """The variant that the verdict is about. It may be the seed harness, and is None until there is a verdict."""
        verdict = self._run.state.verdict
        return self.variant(verdict.winner) if verdict and verdict.winner else None

    def files(self, variant: Node | str) -> Files:
        """A variant's source, by path."""
        return self._run.harnesses.load(self.variant(variant).commit).files

    def trials(self, variant: Node | str, split: str | None = None) -> list[Trial]:
        """A variant's trials: all of them, or those on the `search`, `select` or `test` tasks."""
        sides, trials = self._run.state.split.model_dump(), self._run.trials(self.variant(variant).harness)
        if split is not None and split not in sides:
            raise BadInput(f"there is no split '{split}'; {suggest(split, sides)}")
        return [trial for trial in trials if split is None or trial.task in sides[split]]

    def trace(self, trial: Trial) -> Trace:
        """A trial's model calls, commands and answer. `is_lost` is true if its file is gone, as after `evo2 clean`."""
        return self._run.trace(trial)


@contextlib.contextmanager
def open_run(folder: str | Path) -> Iterator[RunReader]:
    """Read a run folder inside a `with` block. Raises BadInput if it is not one."""
    with RunStore(folder) as run:
        yield RunReader(run)
