"""The one path of a paid call: admitted by the budget, priced, and billed in the transaction that stores its result."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from evo2.config.models import ModelConfig
from evo2.core.records import Cost
from evo2.core.text import Json
from evo2.models.base import ModelProvider, ModelRequest
from evo2.models.budget import Budget
from evo2.models.prices import Prices
from evo2.store.run import RunStore

Payer = Literal["executor", "evolver", "embedder", "judge", "consolidator", "reviewer"]
"""The line of the bill that a model's tokens go on."""


class Meter:
    def __init__(self, config: ModelConfig, payer: Payer, run: RunStore, budget: Budget) -> None:
        self.prices, self._payer, self._run, self._budget = Prices(config), payer, run, budget

    def complete(
        self,
        model: ModelProvider,
        request: ModelRequest,
        save: Callable[[Json, Cost], None] = lambda response, cost: None,
        check: Callable[[Json], None] = lambda response: None,
        known: Json | None = None,
    ) -> tuple[Json, Cost]:
        """Make one paid call, and `save` its response. Raises BudgetReached before it spends anything.

        A response for which `check` raises is billed, but not saved. One that is `known` is billed with no call.
        """
        with self.admit():
            response = known or self.send(model, request)
            cost = self.prices.cost(request.body, response)
            try:
                check(response)
            except BaseException:
                self._add(cost)
                raise
            self.bill(cost, lambda: save(response, cost))
        return response, cost

    def admit(self) -> contextlib.AbstractContextManager[None]:
        """Wait until the budget has room for a call. The methods below belong inside this block."""
        return self._budget.admit(self._payer)

    def send(self, model: ModelProvider, request: ModelRequest) -> Json:
        """Call the provider, and bill its failed tries. The caller must bill the response that is returned."""
        discard, budget = functools.partial(self.discard, request.body), self._budget
        return model.complete(replace(request, stop=budget.stop, on_discarded=discard, before_retry=budget.check_time))

    def bill(self, cost: Cost, save: Callable[[], None]) -> None:
        """Run `save` and bill the cost in one transaction."""
        with self._run.db.transaction():
            save()
            self._add(cost)
        if cost.tokens:  # a refused prompt is free, and says nothing about what later calls should reserve
            self._budget.observe(self._payer, cost)

    def discard(self, body: Json, response: Json) -> None:
        """Bill a response that is not kept. To ask again is to pay for another call, which needs room too."""
        self._add(self.prices.cost(body, response))
        self._budget.readmit(self._payer)

    def _add(self, cost: Cost) -> None:
        calls = {f"{self._payer}_calls": 1} if self._payer in ("executor", "evolver") else {}
        self._run.add_usage(**calls, **{f"{self._payer}_tokens": cost.tokens}, usd=cost.usd)
