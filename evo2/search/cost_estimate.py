"""Estimating what a search will cost, before any of it is spent."""

import decimal
from dataclasses import dataclass

from evo2.config.campaign import Campaign
from evo2.config.search import CONTROLS, SCALING
from evo2.core.errors import BadInput
from evo2.core.harness import Harness
from evo2.models.base import estimate_tokens
from evo2.models.prices import Prices
from evo2.search.methods.test_time_scaling import COST_OF_A_TRY
from evo2.search.prompting.evolver_model import default_turns, prompt_room
from evo2.search.racing.scorer import first_tasks, follows_leader, racing_tasks
from evo2.search.reserve import MARGIN
from evo2.search.selection import FIRST_ROUND
from evo2.search.trial_cost import TrialCost, TrialPrice
from evo2.suites.split import Split

GUESSED_PROMPT = 6000
PROMPT_PER_TRIAL_TOKEN = 0.05
"""Long episodes make long briefings: about 30,000 tokens for trials of 600,000."""
GUESSED_EDIT = 1000
GUESSED_TURNS = 5
SHORT_PROMPT = 1000
"""Tokens in a short prompt for the Proposer, without the harness's source."""
SHORT_EDIT = 200
FEW_ITERATIONS = 3
HOW_TO_MEASURE = "To measure a trial's cost, run `evo2 eval --split search` and name that run in replay_from"


@dataclass(frozen=True)
class CostEstimate:
    """The likely cost of a search whose edits change the prompt, so that none of their calls is replayed.

    The low figure is for a search that finds nothing, and the high one for the most edits and a whole verdict. They
    also allow for the length of a trial, if that was not measured.
    Dollars are None if a model has no known price.
    """

    trials: int
    tokens: int
    usd: float | None
    tokens_low: int
    tokens_high: int
    usd_low: float | None
    usd_high: float | None
    basis: str
    """Where the cost of one trial comes from."""


@dataclass(frozen=True)
class _Bill:
    trials: int
    tokens: int
    usd: float | None


@dataclass(frozen=True)
class _Course:
    """How a search may go."""

    revisions: float
    """The share of iterations that make a second edit."""
    racing: float
    """The share of its allowance of trials that a raced variant uses."""
    finals: float
    """The share of the select and test trials that run. None do if no variant beats the seed harness."""


NO_GAIN, LIKELY, WITH_VERDICT, LONGEST = _Course(0, 0.5, 0), _Course(0.25, 1, 0.5), _Course(0.5, 1, 1), _Course(1, 1, 1)


def estimate_cost(campaign: Campaign, split: Split, trial: TrialCost, iterations: int) -> CostEstimate:
    """Estimate a search of so many iterations, from what one trial costs."""
    low, likely, high = (
        _search_bill(campaign, split, price, trial.stored_trials, iterations, course)
        for price, course in ((trial.low, NO_GAIN), (trial.likely, LIKELY), (trial.high, LONGEST))
    )
    return CostEstimate(
        likely.trials, likely.tokens, likely.usd, low.tokens, high.tokens, low.usd, high.usd, trial.basis
    )


def _search_bill(
    campaign: Campaign, split: Split, trial: TrialPrice, stored: int, iterations: int, course: _Course
) -> _Bill:
    config = campaign.search
    if config.method in SCALING:
        return _add_up(campaign, _control_tasks(split), stored, trial, 0, (0, 0))
    edits = round(iterations * (1 + course.revisions * (config.method == "evo2" and config.reflector)))
    each = _tasks_per_variant(campaign, split)
    each_run = each * course.racing if each < len(split.search) else each
    finals = (min(config.finalists, edits) + 1) * len(split.select) + 2 * len(split.test)
    tasks, calls = len(split.search) + edits * each_run + course.finals * finals, edits + iterations
    if _investigates(campaign):
        # Tries of the final draft replay when it is scored, so only those of discarded drafts cost more.
        tasks += edits * course.revisions * min(campaign.evolver_model.tries, len(split.search)) / 2
        calls *= min(GUESSED_TURNS, 1 + (campaign.evolver_model.turns or GUESSED_TURNS))
    prompt = max(GUESSED_PROMPT, round(PROMPT_PER_TRIAL_TOKEN * trial.tokens))
    return _add_up(campaign, round(tasks), stored, trial, calls, (prompt, GUESSED_EDIT))


def _investigates(campaign: Campaign) -> bool:
    """Tell whether the evolver will investigate, going by the campaign's file. A server may report less context."""
    evolver = campaign.evolver_model
    if campaign.search.method in CONTROLS or campaign.search.edits == "adopt":
        return False
    if evolver.turns is not None:
        return evolver.turns > 0
    return default_turns(prompt_room(evolver), has_adapter=bool(evolver.adapter)) > 0


def check_budget(campaign: Campaign, harness: Harness, split: Split, trial: TrialCost) -> str:
    """Refuse a budget too small for a few variants. Returns a warning if it may not reach a verdict, or ""."""
    few, budget = min(FEW_ITERATIONS, campaign.search.iterations), campaign.budget
    source = sum(estimate_tokens(file.text or "") for file in harness.files.values())
    # The verdict's share is held back all along. At best, the finalists replay the seed harness.
    held_back = round(MARGIN * len(split.select + split.test))
    tasks = len(split.search) + few * _tasks_per_variant(campaign, split) + held_back
    if follows_leader(campaign.search, len(split.search)):
        first_round = min(FIRST_ROUND, len(split.select))
        tasks = (2 + few) * first_tasks(campaign.search) + round(MARGIN * (first_round + len(split.test)))
    is_control = campaign.search.method in SCALING
    tasks, what = (_control_tasks(split), "two tries a task") if is_control else (tasks, f"{few} proposals")
    short_call = min(GUESSED_PROMPT, SHORT_PROMPT + source), SHORT_EDIT
    least = _add_up(campaign, tasks, trial.stored_trials, trial.low, few, short_call)
    ample = _search_bill(campaign, split, trial.likely, trial.stored_trials, few, WITH_VERDICT)
    basis = f"This rests on {trial.basis}" + f". {HOW_TO_MEASURE}" * (trial.low != trial.high)
    warnings = []
    for cap, show in (("tokens", "{:,}".format), ("usd", _dollars_up)):
        given, needed, safe = (getattr(each, cap) for each in (budget, least, ample))
        if given and needed and given < needed:
            raise BadInput(
                f"budget.{cap} is {given:,}, too little for the seed harness and {what}; the least that would do is "
                f"{show(needed)}, or {show(max(needed, safe))} if replay saves nothing. Raise it, or use fewer tasks. "
                f"{basis}"
            )
        if given and safe and given < safe:
            needs = f"the seed harness, {few} iterations and the verdict may need {show(safe)}"
            warnings.append(f"budget.{cap} is {given:,}, and {needs}; raise it, or use fewer tasks. {basis}")
    return next(iter(warnings), "")


def _dollars_up(usd: float) -> str:
    """Format dollars rounded up, so that the figure shown is enough."""
    return f"{decimal.Context(3, decimal.ROUND_UP).create_decimal(usd):f}"


def _control_tasks(split: Split) -> int:
    return len(split.search) + 2 * COST_OF_A_TRY * len(split.test)


def _tasks_per_variant(campaign: Campaign, split: Split) -> int:
    is_raced = campaign.search.method in ("evo2", "random")
    return racing_tasks(campaign.search, len(split.search)) if is_raced else len(split.search)


def _add_up(campaign: Campaign, tasks: int, stored: int, trial: TrialPrice, calls: int, size: tuple[int, int]) -> _Bill:
    """Add up the trials of `tasks` but for `stored` ones, and `calls` to the evolver of `size` tokens in and out."""
    evolver, trials = campaign.evolver_model, tasks * campaign.tasks.repeats
    reply = 20 if campaign.search.edits == "adopt" else min(size[1], evolver.max_tokens or size[1])
    prompt, paid = min(size[0], evolver.context_tokens or size[0]), max(0, trials - stored)
    calls *= campaign.search.method not in CONTROLS
    usd = paid * trial.usd + calls * Prices(evolver).usd(prompt, reply)
    is_priced = Prices(campaign.executor).known and Prices(evolver).known
    return _Bill(trials, round(paid * trial.tokens + calls * (prompt + reply)), usd if is_priced else None)
