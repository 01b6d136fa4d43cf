"""What all trials of a run share."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from evo2.config.sandbox import SandboxConfig
from evo2.config.training import BpeConfig
from evo2.core.experience import Experience
from evo2.evaluate.helpers import Helpers
from evo2.evaluate.trial.bpe import workspace_file
from evo2.evaluate.trial.throttle import Throttle
from evo2.models.replay import CachedModel
from evo2.sandboxes.base import SandboxBackend
from evo2.suites.base import Suite


@dataclass(frozen=True)
class TrialContext:
    """What every trial of a campaign shares."""

    suite: Suite
    backend: SandboxBackend
    executor: CachedModel
    config: SandboxConfig
    stop: threading.Event
    turns: Throttle
    dependencies: str | None = None
    stretch: dict[str, int] = field(default_factory=dict)
    """By a harness's digest, how many trials' limits it gets. Only controls get more than one."""
    more_executors: Sequence[CachedModel] = ()
    helpers: Helpers = field(default_factory=Helpers)
    bpe: bytes = workspace_file(BpeConfig(), Experience())
    """What the BPE workspace starts from. No trial can change it for another."""
    warn: Callable[[str], None] = field(kw_only=True)
