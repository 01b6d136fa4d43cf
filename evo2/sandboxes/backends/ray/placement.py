"""Which node of a cluster gets a sandbox."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar


@dataclass(eq=False)
class NodeLoad:
    room: int
    busy: int = 0
    images: set[str] = field(default_factory=set)
    """Those that its engine holds, or is getting."""
    doubted_until: float = 0.0
    """It failed to start a sandbox."""


P = TypeVar("P", bound=NodeLoad)


def choose(places: Sequence[P], image: str, *, may_wait: bool) -> P | None:
    """One with room and the image; else the idlest. None means wait.

    A grader's sandbox never waits, since its trial may hold the room that it would wait for.
    """
    trusted = [place for place in places if place.doubted_until <= time.monotonic()] or places
    fit = [place for place in trusted if place.busy < place.room or not may_wait]
    return min(fit, key=lambda place: (image not in place.images, place.busy / place.room), default=None)
