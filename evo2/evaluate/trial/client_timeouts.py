"""What to do when a harness's own HTTP client times out on a model call.

The late reply is stored, so the next variant would get it at once and seem better for no reason. The trial therefore
starts again, and gets that reply at once too. docs/sandbox.md explains why a harness gains nothing by this.
"""

from collections.abc import Callable, Sequence

from evo2.core.records import Cost, ModelCall

RESTARTS_WITHOUT_PROGRESS = 2
RESTARTS_DURING_REPLAY = 5
"""A client may time out even on a stored reply, when the machine is paused. Such a try has cost nothing."""
FLOOD = 4
"""A harness with more calls open at once may have caused a rate limit or a queue itself."""
HELD_S = 0.5
SLOWEST_START_S, SLOWEST_INPUT_RATE, SLOWEST_OUTPUT_RATE = 30, 500, 5
"""A call that is slower than this, in seconds and tokens a second, was queued. No request makes a server so slow."""
TIMEOUT_WARNING = (
    "a harness's own HTTP client timed out on a model call, so its trial started again with the stored reply; "
    "outside Evo2 it needs a longer time-out for this server"
)


def is_servers_fault(calls: Sequence[ModelCall], held_s: float, open_calls: int) -> bool:
    """Whether the server caused a hangup. `held_s` is the time spent on rate limits, retries and our own queue."""
    return open_calls <= FLOOD and (held_s > HELD_S or any(map(_was_queued, calls)))


def _was_queued(call: ModelCall) -> bool:
    work_s = call.cost.input_tokens / SLOWEST_INPUT_RATE + call.cost.output_tokens / SLOWEST_OUTPUT_RATE
    return "choices" in call.response and call.seconds > SLOWEST_START_S + work_s


class HeldAtHangups:
    """How long the server held up the calls that the harness gave up on. A rate limit on another call is no excuse."""

    def __init__(self, held_s: Callable[[], float]) -> None:
        self._held_s, self._marks = held_s, [0.0]
        self._given_up: set[int] = set()

    def begin_wait(self) -> None:
        """Note that a call begins while no other is open."""
        self._marks.append(self._held_s())

    def note_hangup(self) -> None:
        self._given_up.add(len(self._marks) - 1)

    def seconds(self) -> float:
        marks = [*self._marks, self._held_s()]
        return sum(marks[wait + 1] - marks[wait] for wait in self._given_up)


class Restarts:
    """The tries of one trial that ended in a hangup or a pause."""

    def __init__(self) -> None:
        self._left, self._left_during_replay = RESTARTS_WITHOUT_PROGRESS, RESTARTS_DURING_REPLAY
        self._keys: set[str] = set()
        self._costs: dict[str, Cost] = {}

    @property
    def allowed(self) -> bool:
        return self._left > 0 and self._left_during_replay > 0

    def add(self, calls: Sequence[ModelCall], *, is_blameless: bool) -> None:
        """Count a try. It is free if it repeated every call of the try before and went further."""
        keys = {call.key for call in calls}
        if keys <= self._keys:
            self._left_during_replay -= 1
        else:
            self._left -= not keys > self._keys
            self._keys = keys
        if not is_blameless:
            self._costs |= {call.key: call.cost for call in calls}

    def discarded(self, final: Sequence[ModelCall]) -> list[Cost]:
        """Return the costs of the calls in earlier tries that the harness did not repeat in its last one."""
        kept = {call.key for call in final}
        return [cost for key, cost in self._costs.items() if key not in kept]
