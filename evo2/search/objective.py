"""What a search maximises."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from evo2.config.search import SearchConfig
from evo2.core.records import SEED, Node
from evo2.core.registry import Registry


class Objective(ABC):
    """Ranks variants: in racing, as parents, as finalists and on the select tasks. A plug-in's verdict tests the score.

    `search.objective` names an instance or a subclass. A subclass is given the `search` settings, as `config`.
    """

    def __init__(self, config: SearchConfig | None = None) -> None:
        self.config = config or SearchConfig()

    @abstractmethod
    def value(self, variant: Node) -> float:
        """Return a variant's value, where higher is better.

        Use the units of a score, in which 0.01 is one point, because racing weighs the value against a score's noise.
        `variant.score` is its mean on the search tasks, or on the select tasks when the winner is chosen. It and
        `variant.tokens_per_task` are None for a variant that has not run yet.
        """

    def relative_to(self, seed: Callable[[], Node]) -> "Objective":
        """Return the objective to use beside this seed harness. `seed` gives it with its current score and cost."""
        return self


class Score(Objective):
    """The score, less `search.token_price` for each 1,000 tokens that a task takes."""

    def value(self, variant: Node) -> float:
        return (variant.score or 0) - self.config.token_price * (variant.tokens_per_task or 0) / 1000


class Cheapness(Objective):
    """The share of the seed harness's cost that a variant saves. A score above the seed harness's earns nothing.

    A lower score discounts the saving, down to nothing at a loss of `allowance`. The whole cost is worth that much
    score and no more, or a race would take a large saving as decisive before it knew the score.
    """

    def __init__(self, config: SearchConfig | None = None, seed: Callable[[], Node] | None = None) -> None:
        super().__init__(config)
        self._seed = seed
        self.allowance = self.config.margin / 2
        """The loss that the search accepts. The verdict needs the rest of the margin for its interval."""

    def relative_to(self, seed: Callable[[], Node]) -> "Cheapness":
        return Cheapness(self.config, seed)

    def value(self, variant: Node) -> float:
        if not self._seed or variant.id == SEED or variant.score is None:
            return variant.score or 0
        seed = self._seed()
        baseline, saved = seed.score or 0, saving(seed, variant)
        room = round(self.allowance - max(0, baseline - variant.score), 9)
        return baseline + max(0, saved) * max(0, room) + min(0, saved) * self.allowance + min(0, room)


def saving(seed: Node, variant: Node) -> float:
    """Return the share of the cost of a search task that a variant saves: in dollars if both have a price."""
    if seed.usd_per_task and variant.usd_per_task:
        return 1 - variant.usd_per_task / seed.usd_per_task
    return 1 - (variant.tokens_per_task or 0) / seed.tokens_per_task if seed.tokens_per_task else 0


BUILT_IN = {"score": f"{__name__}:Score", "cost": f"{__name__}:Cheapness"}
OBJECTIVES = Registry[Objective](Objective, "evo2.objectives", BUILT_IN)


def built_in_objective(config: SearchConfig, nodes: Sequence[Node]) -> Objective:
    """Return the objective for reading a stored run, which loads no plug-in. `nodes[0]` is the seed harness."""
    return Cheapness(config, lambda: nodes[0]) if config.objective == "cost" else Score(config)


def load_objective(config: SearchConfig) -> Objective:
    return OBJECTIVES.create(config.objective, "search.objective", config)
