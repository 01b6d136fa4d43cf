"""What each strategy of the library did in this run."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from evo2.search.strategies.library import StrategyLibrary, sole_strategy
from evo2.search.tree import Tree
from evo2.store.run import RunStore
from evo2.traces.failures import fixed_and_broken


@dataclass(frozen=True)
class StrategyEffect:
    name: str
    description: str
    is_own: bool
    users: list[str]
    gains: list[float]
    fixed: int
    broken: int

    @property
    def mean(self) -> float:
        return fmean(self.gains)


def read_effects(run: RunStore, tree: Tree, given: Mapping[str, str]) -> list[StrategyEffect]:
    """Return the effects, the largest mean gain first. `given` describes the strategies that the run began with."""
    steps = defaultdict(list, {end.id: [(start, end)] for start, end in StrategyLibrary([], tree, run).admitted()})
    for node in tree.scored():
        if name := sole_strategy(node):
            steps[name].append((tree[str(node.parent)], node))
    effects = []
    for name, uses in steps.items():
        changes = [fixed_and_broken(tree.outcomes(before), tree.outcomes(after)) for before, after in uses]
        effects.append(
            StrategyEffect(
                name,
                description=tree[name].reason if name in tree else given.get(name, ""),
                is_own=name in tree and tree[name].origin == "written",
                users=[after.id for _, after in uses],
                gains=[tree.gain(*use) for use in uses],
                fixed=sum(len(fixed) for fixed, _ in changes),
                broken=sum(len(broken) for _, broken in changes),
            )
        )
    return sorted(effects, key=lambda effect: -effect.mean)
