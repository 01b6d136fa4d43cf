"""What a task needs of its sandbox, besides an image and limits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

ROOT = "root"


@dataclass(frozen=True)
class SandboxNeeds:
    """What a task needs of every sandbox that it runs in. A backend that lacks one of these refuses it by name."""

    user: str = ROOT
    """Whom commands run as: `NAME`, `UID`, or either with `:GROUP`. An empty string means the image's `USER`."""
    services: bool = False
    """Whether the image's entry point is started, and what a command leaves running lives until the sandbox closes."""
    cpus: float | None = None
    """How many processors the sandbox may keep busy. None is no limit."""
    internet: Literal["no", "allowed", "needed"] = "no"
    """With `sandbox.internet`, an "allowed" or "needed" task gets the internet. Without it, "needed" is refused."""
    entry_env: Mapping[str, str] = field(default_factory=dict, hash=False)
    """More environment variables for the image's entry point."""
    grading_limits: tuple[tuple[str, int], ...] = ()
    """Keys of `sandbox`, each with the least value that it has in a sandbox for grading, whatever the campaign says."""


def is_root(user: str) -> bool:
    """Return whether this value of `USER` names root and no other group."""
    return all(part in (ROOT, "0") for part in user.split(":"))
