"""The `budget` section of a campaign file."""

from evo2.config.base import PositiveFloat, PositiveInt, Section


class BudgetConfig(Section):
    usd: PositiveFloat | None = None
    tokens: PositiveInt | None = None
    hours: PositiveFloat | None = None
