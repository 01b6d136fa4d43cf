"""What a search will cost, reckoned before any of it is spent."""

from dataclasses import dataclass

from evo2.core.config import Campaign
from evo2.core.text import Json
from evo2.models.model import estimate_tokens
from evo2.models.prices import Prices
from evo2.suites.split import Split

GUESSED_REPLY = 400
GUESSED_PROMPT = 6000
GUESSED_EDIT = 1000
FEW_ITERATIONS = 3


@dataclass(frozen=True)
class Estimate:
    """With no replay, and with every iteration making two edits."""

    trials: int
    tokens: int
    usd: float | None
    """None if a model has no known price."""


def first_call(campaign: Campaign, request: Json | None) -> tuple[int, int]:
    """Tokens in and out of a trial that makes this one call."""
    if request is None:
        return 0, 0
    reply = min(GUESSED_REPLY, request.get("max_tokens", GUESSED_REPLY))
    return estimate_tokens([request["messages"], request.get("tools")]), reply


def estimate(campaign: Campaign, split: Split, per_trial: tuple[int, int], iterations: int) -> Estimate:
    finals = (campaign.search.finalists + 1) * len(split.select) + 2 * len(split.test)
    trials = ((1 + 2 * iterations) * len(split.search) + finals) * campaign.tasks.repeats
    evolver = campaign.evolver_model
    per_call = (
        min(GUESSED_PROMPT, evolver.context_tokens or GUESSED_PROMPT),
        20 if campaign.search.edits == "adopt" else GUESSED_EDIT,
    )
    bills = [(Prices(campaign.executor), trials, per_trial), (Prices(evolver), 3 * iterations, per_call)]
    usd = sum(count * prices.usd(*tokens) for prices, count, tokens in bills)
    is_priced = all(prices.known for prices, _, _ in bills)
    return Estimate(trials, sum(count * sum(tokens) for _, count, tokens in bills), usd if is_priced else None)


def budget_warning(campaign: Campaign, split: Split, per_trial: tuple[int, int]) -> str:
    """A warning if the budget is unlikely to cover the seed, a few iterations and the verdict; else ""."""
    iterations, budget = min(FEW_ITERATIONS, campaign.search.iterations), campaign.budget
    least = estimate(campaign, split, per_trial, iterations)
    needs = f"the seed, {iterations} iterations and the verdict may need"
    if budget.tokens and budget.tokens < least.tokens:
        return f"budget.tokens is {budget.tokens:,}, and {needs} {least.tokens:,}; raise it, or use fewer tasks"
    if budget.usd and least.usd and budget.usd < least.usd:
        return f"budget.usd is {budget.usd:g}, and {needs} {least.usd:.3g}; raise it, or use fewer tasks"
    return ""
