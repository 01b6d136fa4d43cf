"""The models beside the executor that a trial may need: one that embeds for the harness, and one that judges it."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass

from evo2.config.campaign import Campaign
from evo2.models import open_encoder, open_model
from evo2.models.budget import Budget
from evo2.models.embeddings import Embedder
from evo2.models.replay import CachedModel, Replies

NO_JUDGE = "these tasks are graded by a model; add `judge`, with a `model` and its `base_url`"


@dataclass(frozen=True)
class Helpers:
    embedder: Embedder | None = None
    judge: CachedModel | None = None


def open_helpers(
    campaign: Campaign,
    stack: contextlib.ExitStack,
    replies: Callable[[str], Replies],
    budget: Budget,
    stop: threading.Event,
) -> Helpers:
    """Nothing is loaded or called yet. `replies` gives the store that bills a payer."""
    embedder = judge = None
    if config := campaign.embedder:
        encoder = stack.enter_context(contextlib.closing(open_encoder(config)))
        embedder = Embedder(config, encoder, replies("embedder"), budget, stop)
    if config := campaign.judge:
        model = stack.enter_context(contextlib.closing(open_model(config, "judge", campaign.folder)))
        judge = CachedModel(config, model, replies("judge"), budget, campaign.seed, stop, role="judge")
    return Helpers(embedder, judge)
