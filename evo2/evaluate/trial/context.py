"""What a trial needs of its run."""

import threading
from collections.abc import Sequence
from typing import Protocol

from evo2.config.campaign import Campaign
from evo2.evaluate.trial.throttle import Throttle
from evo2.models.embeddings import Embedder
from evo2.models.replay import CachedModel
from evo2.sandboxes.base import SandboxBackend
from evo2.suites.base import Suite


class TrialContext(Protocol):
    """The part of a `RunContext` that trials read. It may be changed only while no trial runs."""

    campaign: Campaign
    suite: Suite
    backend: SandboxBackend
    executor: CachedModel
    more_executors: Sequence[CachedModel]
    embedder: Embedder | None
    judge: CachedModel | None
    stop: threading.Event
    throttle: Throttle
    dependencies: str | None
    """The name of the store in which the harness's dependencies are installed."""
    limit_factors: dict[str, int]
    """By a harness's digest, a factor on its limits. Only a control that makes several tries has one."""
    bpe: bytes
    """The file that the harness's BPE (Belief, Progress, Experience) workspace starts from."""

    def warn(self, message: str) -> None: ...
