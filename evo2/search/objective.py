"""What a search maximises."""

from abc import ABC, abstractmethod

from evo2.config.search import SearchConfig
from evo2.core.records import Node
from evo2.core.registry import Registry


class Objective(ABC):
    """Ranks variants: in racing, as parents, as finalists and on the select tasks. The verdict still tests the score.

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


class Score(Objective):
    """The score, less `search.token_price` for each 1,000 tokens that a task takes."""

    def value(self, variant: Node) -> float:
        return (variant.score or 0) - self.config.token_price * (variant.tokens_per_task or 0) / 1000


OBJECTIVES = Registry[Objective](Objective, "evo2.objectives", {"score": f"{__name__}:Score"})


def load_objective(config: SearchConfig) -> Objective:
    return OBJECTIVES.create(config.objective, "search.objective", config)
