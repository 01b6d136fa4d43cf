"""Estimating what a search will cost, before any of it is spent."""

import decimal
from dataclasses import dataclass

from evo2.config.campaign import Campaign
from evo2.config.search import CONTROLS, SCALING
from evo2.core.errors import BadInput
from evo2.core.harness import Harness
from evo2.core.text import Json
from evo2.models.base import estimate_tokens
from evo2.models.prices import Prices
from evo2.search.methods.test_time_scaling import COST_OF_A_TRY
from evo2.search.prompting.evolver_model import default_turns, prompt_room
from evo2.search.racing.scorer import racing_tasks
from evo2.search.reserve import MARGIN
from evo2.suites.split import Split

GUESSED_REPLY = 400
GUESSED_PROMPT = 6000
GUESSED_EDIT = 1000
GUESSED_TURNS = 5
SHORT_PROMPT = 1000
"""Tokens in a short prompt for the Proposer, without the harness's source."""
SHORT_EDIT = 200
FEW_ITERATIONS = 3


@dataclass(frozen=True)
class CostEstimate:
    """The cost with no replay, and with every iteration making all the edits that it may."""

    trials: int
    tokens: int
    usd: float | None
    """None if a model has no known price."""


def first_call(campaign: Campaign, request: Json | None) -> tuple[int, int]:
    """Return the input and output tokens of a trial that makes this one call. An embedding counts as a short call."""
    if request is None:
        return 0, 0
    if "input" in request:
        return SHORT_PROMPT // 4, 1
    reply = min(GUESSED_REPLY, request.get("max_tokens", GUESSED_REPLY))
    return estimate_tokens([request["messages"], request.get("tools")]), reply


def estimate_cost(campaign: Campaign, split: Split, per_trial: tuple[int, int], iterations: int) -> CostEstimate:
    config, edits = campaign.search, (2 if campaign.search.method == "evo2" else 1) * iterations
    if config.method in SCALING:
        return _add_up(campaign, _control_tasks(split), per_trial, 0, (0, 0))
    finals = (config.finalists + 1) * len(split.select) + 2 * len(split.test)
    tasks = len(split.search) + edits * _tasks_per_variant(campaign, split) + finals
    calls = edits + iterations
    if _investigates(campaign):
        tasks += edits * campaign.evolver_model.tries // 2
        calls *= min(GUESSED_TURNS, 1 + (campaign.evolver_model.turns or GUESSED_TURNS))
    return _add_up(campaign, tasks, per_trial, calls, (GUESSED_PROMPT, GUESSED_EDIT))


def _investigates(campaign: Campaign) -> bool:
    """Tell whether the evolver will investigate, going by the campaign's file. A server may report less context."""
    evolver = campaign.evolver_model
    if campaign.search.method in CONTROLS or campaign.search.edits == "adopt":
        return False
    if evolver.turns is not None:
        return evolver.turns > 0
    return default_turns(prompt_room(evolver), has_adapter=bool(evolver.adapter)) > 0


def check_budget(campaign: Campaign, harness: Harness, split: Split, per_trial: tuple[int, int]) -> str:
    """Refuse a budget too small for a few variants. Returns a warning if it may not reach a verdict, or ""."""
    few, budget = min(FEW_ITERATIONS, campaign.search.iterations), campaign.budget
    source = sum(estimate_tokens(file.text or "") for file in harness.files.values())
    # The verdict's share is held back all along. At best, the finalists replay the seed harness.
    held_back = round(MARGIN * len(split.select + split.test))
    tasks = len(split.search) + few * _tasks_per_variant(campaign, split) + held_back
    is_control = campaign.search.method in SCALING
    tasks, what = (_control_tasks(split), "two tries a task") if is_control else (tasks, f"{few} proposals")
    least = _add_up(campaign, tasks, per_trial, few, (min(GUESSED_PROMPT, SHORT_PROMPT + source), SHORT_EDIT))
    ample = estimate_cost(campaign, split, per_trial, few)
    warnings = []
    for cap, show in (("tokens", "{:,}".format), ("usd", _dollars_up)):
        given, needed, safe = (getattr(each, cap) for each in (budget, least, ample))
        if given and needed and given < needed:
            raise BadInput(
                f"budget.{cap} is {given:,}, too little for the seed harness and {what}; the least that would do is "
                f"{show(needed)}, or {show(max(needed, safe))} if replay saves nothing. Raise it, or use fewer tasks"
            )
        if given and safe and given < safe:
            needs = f"the seed harness, {few} iterations and the verdict may need {show(safe)}"
            warnings.append(f"budget.{cap} is {given:,}, and {needs}; raise it, or use fewer tasks")
    return next(iter(warnings), "")


def _dollars_up(usd: float) -> str:
    """Format dollars rounded up, so that the figure shown is enough."""
    return f"{decimal.Context(3, decimal.ROUND_UP).create_decimal(usd):f}"


def _control_tasks(split: Split) -> int:
    return len(split.search) + 2 * COST_OF_A_TRY * len(split.test)


def _tasks_per_variant(campaign: Campaign, split: Split) -> int:
    is_raced = campaign.search.method in ("evo2", "random")
    return racing_tasks(campaign.search, len(split.search)) if is_raced else len(split.search)


def _add_up(
    campaign: Campaign, tasks: int, per_trial: tuple[int, int], calls: int, size: tuple[int, int]
) -> CostEstimate:
    """Add up the trials of `tasks`, and `calls` to the evolver with `size` input and output tokens each."""
    evolver, trials = campaign.evolver_model, tasks * campaign.tasks.repeats
    reply = 20 if campaign.search.edits == "adopt" else min(size[1], evolver.max_tokens or size[1])
    per_call = min(size[0], evolver.context_tokens or size[0]), reply
    calls *= campaign.search.method not in CONTROLS
    bills = [(Prices(campaign.executor), trials, per_trial), (Prices(evolver), calls, per_call)]
    usd = sum(count * prices.usd(*tokens) for prices, count, tokens in bills)
    is_priced = all(prices.known for prices, _, _ in bills)
    return CostEstimate(trials, sum(count * sum(tokens) for _, count, tokens in bills), usd if is_priced else None)
