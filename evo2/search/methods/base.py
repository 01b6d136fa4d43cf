"""What a search method is, and what it may do. docs/methods.md shows how to write one."""

import json
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel

from evo2.config.base import Section
from evo2.core.errors import Evo2Error
from evo2.core.records import Decision, Node, Record, Refusal, Trace, Trial
from evo2.search.context import SearchContext
from evo2.search.evolver.proposer import propose
from evo2.search.evolver.reflector import diagnose

T = TypeVar("T")


class Refused(Evo2Error):
    """The evolver's reply could not be used. It ends the iteration, and is kept on record."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.detail)
        self.refusal = refusal


def accepted(result: T | Refusal) -> T:
    if isinstance(result, Refusal):
        raise Refused(result)
    return result


class _Memo(Record):
    value: Any


class Method(ABC):
    """An interrupted iteration is run again from its start. Each action here finds its own result if it has one."""

    Options: ClassVar[type[BaseModel]] = Section
    """The shape of `search.options`."""
    concurrent: ClassVar[bool] = True
    """Whether iterations may overlap."""

    def __init__(self, context: SearchContext, options: Any) -> None:
        self._context, self.options = context, options
        self.tasks = [task.id for task in context.split.search]

    @abstractmethod
    def parent(self, number: int) -> Node:
        """Where iteration `number`, counted from 1, starts. The choice is stored."""

    @abstractmethod
    def iterate(self, number: int, parent: Node) -> None:
        """Make a variant, and score it."""

    def variants(self) -> list[Node]:
        """Oldest first, from the seed on. One that has run no task has no score."""
        return self._context.tree.nodes()

    def outcomes(self, node: Node) -> Mapping[str, float]:
        """Its score on each search task that it has run."""
        return self._context.tree.outcomes(node)

    def trials(self, node: Node) -> list[tuple[Trial, Trace]]:
        return [(trial, self._context.run.trace(trial)) for trial in self._context.tree.trials(node)]

    def rng(self, *purpose: str | int) -> random.Random:
        """Randomness that depends on the campaign's seed and on `purpose` alone."""
        return self._context.rng(*purpose)

    def remember(self, key: str, choose: Callable[[], Any]) -> Any:
        """What `choose` gave the first time, as JSON. For a choice that a resumed run would make differently."""
        run, key = self._context.run, f"memo/{key}"
        if not (memo := run.record(_Memo, key)):
            run.save_record(key, memo := _Memo(value=json.loads(json.dumps(choose()))))
        return memo.value

    def diagnose(self, number: int, node: Node, problem: str, cases: Sequence[tuple[Node, str]] = ()) -> str:
        """A directive from the evolver, about a `problem` of `node`. Each case is a variant and a task that it ran."""
        return accepted(diagnose(self._context, number, node, problem, cases))

    def propose(self, number: int, parent: Node, directive: str = "") -> Node:
        """The iteration's one new variant, not yet scored. With no directive, the evolver chooses the edit."""
        decision = Decision(action="revise", directive=directive) if directive else None
        return accepted(propose(self._context, number, parent, "a", decision))

    def score(self, node: Node) -> Node:
        """By racing, or on every search task if that is off."""
        return self._context.scorer.score(node)

    def run(self, trials: Iterable[tuple[Node, str]]) -> None:
        """Run these variants on these search tasks, side by side, and bring the scores up to date."""
        self._context.scorer.run((node.id, task) for node, task in trials)
