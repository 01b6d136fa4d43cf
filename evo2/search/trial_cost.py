"""What one trial of the seed harness costs: measured in earlier runs, or else guessed from its first request."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from evo2.config.campaign import Campaign
from evo2.core.episode import Task
from evo2.core.records import Cost, Trial
from evo2.core.text import Json
from evo2.models.base import estimate_tokens
from evo2.models.prices import Prices
from evo2.store.run import RunStore

LONG_EPISODE = (22, 40, 66)
"""The 10th percentile, mean and 90th percentile of calls in mini-swe-agent's 500 SWE-bench Verified runs."""
SHORT_EPISODE = (2, 8, 25)
TOKENS_PER_TURN = 700
"""What a reply and its tool output add to the prompt, fitted to the same runs."""
REPLY_TOKENS = 300
REPOSITORY_FILES = 10
PRICED_TRACES = 8


@dataclass(frozen=True)
class TrialPrice:
    tokens: float
    usd: float


@dataclass(frozen=True)
class TrialCost:
    """The mean cost of a trial, with a low and a high figure. `basis` says where they come from."""

    low: TrialPrice
    likely: TrialPrice
    high: TrialPrice
    basis: str
    stored_trials: int = 0
    """How many trials of this very harness can be replayed, and so are free."""


def measured_cost(campaign: Campaign, seed: str, tasks: Sequence[Task]) -> TrialCost | None:
    """Average the trials on these tasks in the runs of `replay_from`: the harness `seed`'s, or else their seeds'."""
    ids = {task.id for task in tasks}
    for is_same in (True, False):
        for path in campaign.replay_from:
            with RunStore(path) as run:
                harnesses = [seed] if is_same else [node.harness for node in run.nodes()[:1]]
                trials = [trial for harness in harnesses for trial in run.trials(harness)]
                if trials := [trial for trial in trials if trial.score is not None and trial.task in ids]:
                    tokens = fmean(trial.tokens for trial in trials)
                    price = TrialPrice(tokens, tokens * _usd_per_token(campaign, run, trials))
                    is_free = is_same and run.state.config.executor.model == campaign.executor.model
                    basis = f"{tokens:,.0f} tokens a trial, measured on {len(trials)} trials in {path.name}"
                    return TrialCost(price, price, price, basis, len(trials) * (is_free and not campaign.bill_replayed))
    return None


def _usd_per_token(campaign: Campaign, run: RunStore, trials: Sequence[Trial]) -> float:
    """Price some of the stored calls again, since the campaign's price may be new. Their cache hits count."""
    prices = Prices(campaign.executor)
    calls = [call for trial in trials[:PRICED_TRACES] for call in run.trace(trial).calls]
    total = sum((prices.cost(call.request, call.response) for call in calls if "choices" in call.response), Cost())
    return total.usd / total.tokens if total.tokens else prices.usd(1000, 0) / 1000


def guessed_cost(campaign: Campaign, task: Task, request: Json | None) -> TrialCost:
    """Guess from the harness's first `request` on a task. The low figure assumes a provider's prompt cache."""
    messages, tools = (request or {}).get("messages", []), (request or {}).get("tools")
    is_repository = bool(task.image) or len(task.workspace) > REPOSITORY_FILES
    few, likely, many = LONG_EPISODE if is_repository else SHORT_EPISODE
    if request is None:
        few = likely = many = 0
    elif not (tools or task.tools):
        # An agent that reads commands from plain text has a system prompt, but so do some one-call harnesses.
        has_system_prompt = any(message.get("role") in ("system", "developer") for message in messages)
        few, likely, many = (1, likely, many) if has_system_prompt else (1, 1, 1)
    prompt = estimate_tokens([messages, tools]) if messages else REPLY_TOKENS
    reply = min(REPLY_TOKENS, (request or {}).get("max_tokens") or REPLY_TOKENS)
    limit = int(task.limits.get("max_calls", campaign.sandbox.max_calls))
    counts = [min(calls, limit) for calls in (few, likely, many)]
    low, usual, high = (_episode(campaign, n, prompt, reply, is_cached=not at) for at, n in enumerate(counts))
    calls = f"{counts[0]} to {counts[2]} calls" if counts[0] < counts[2] else "one call" if many else "no call"
    return TrialCost(low, usual, high, f"a guess of {calls} a trial")


def _episode(campaign: Campaign, calls: int, first_prompt: int, reply: int, *, is_cached: bool) -> TrialPrice:
    """Add up a conversation in which every call sends all the turns before it."""
    prices, context = Prices(campaign.executor), campaign.executor.context_tokens
    prompts = [first_prompt + TOKENS_PER_TURN * turn for turn in range(calls)]
    prompts = [min(prompt, context or prompt) for prompt in prompts]
    cached = [0, *prompts] if is_cached else [0] * calls
    usd = sum(prices.usd(prompt, reply, known) for prompt, known in zip(prompts, cached, strict=False))
    tokens = sum(prompts) + calls * reply
    share = min(1, campaign.sandbox.max_tokens / max(tokens, 1))
    return TrialPrice(share * tokens, share * usd)
