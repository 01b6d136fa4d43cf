"""What each strategy of the library did in this run."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from evo2.evaluate.comparison import fixed_and_broken
from evo2.search.strategies.library import StrategyLibrary, sole_strategy
from evo2.search.tree import Tree
from evo2.store.run import RunStore


@dataclass(frozen=True)
class StrategyEffect:
    """A strategy, and what it changed in each of its `users` against that variant's own parent."""

    name: str
    description: str
    is_own: bool
    start: str | None
    """For a revision, the variant before the edit that it revised. The library offers the two edits as one."""
    users: list[str]
    gains: list[float]
    fixed: int
    broken: int

    @property
    def mean(self) -> float:
        return fmean(self.gains)


def read_effects(run: RunStore, tree: Tree, given: Mapping[str, str]) -> list[StrategyEffect]:
    """Return the effects, the largest mean gain first. `given` describes the strategies that the run began with."""
    admitted = StrategyLibrary([], tree, run).admitted()
    starts = {end.id: start.id for start, end in admitted if start.id != end.parent}
    users = defaultdict(list, {end.id: [end] for _, end in admitted})
    for node in tree.scored():
        if name := sole_strategy(node):
            users[name].append(node)
    effects = []
    for name, nodes in users.items():
        steps = [(tree[str(node.parent)], node) for node in nodes]
        changes = [fixed_and_broken(tree.outcomes(before), tree.outcomes(after)) for before, after in steps]
        effects.append(
            StrategyEffect(
                name,
                description=tree[name].reason if name in tree else given.get(name, ""),
                is_own=name in tree and tree[name].origin == "written",
                start=starts.get(name),
                users=[node.id for node in nodes],
                gains=[tree.gain(*step) for step in steps],
                fixed=sum(len(fixed) for fixed, _ in changes),
                broken=sum(len(broken) for _, broken in changes),
            )
        )
    return sorted(effects, key=lambda effect: -effect.mean)
