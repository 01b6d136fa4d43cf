"""Serving the requests that a command makes while it runs, and keeping their time off its clock."""

import threading
from collections.abc import Callable
from typing import Literal

from evo2.core.stopwatch import Stopwatch
from evo2.core.text import Json
from evo2.sandboxes.channel import Channel, ProtocolError

MAX_OPEN = 64
"""This is twice as many requests as an honest guest ever has open."""

Handler = Callable[[str, bytes, Callable[[bytes], None]], tuple[int, bytes]]
"""Takes a path, a body and a function that streams parts of the reply. Returns the status and the last part."""


class LimitPassed(Exception):
    """A handler raises this to end the command as `over_limit`."""


Disturbance = Literal["hangup", "paused"]
"""Either the command gave up on a model call, or its sandbox was paused, which makes its own timers expire."""


class Disturbed(Exception):
    """The command was ended because of a disturbance. All its requests have since been answered."""


class RequestServer:
    def __init__(self, channel: Channel, handler: Handler | None) -> None:
        self._channel, self._handler = channel, handler
        self._waiting = Stopwatch()
        self.disturbance: Disturbance | None = None
        self.error: BaseException | None = None
        """What a handler raised. The command must not go on after it."""

    @property
    def has_handler(self) -> bool:
        return self._handler is not None

    @property
    def are_open(self) -> bool:
        return self._waiting.running > 0

    def waited_s(self) -> float:
        return self._waiting.seconds()

    def serve(self, header: Json, body: bytes) -> None:
        number, path = header.get("id"), header.get("path")
        is_flood = self._waiting.running >= MAX_OPEN
        if not self._handler or not isinstance(number, int) or not isinstance(path, str) or is_flood:
            raise ProtocolError("the guest sent a bad request")
        self._waiting.start()
        threading.Thread(target=self._answer, args=(self._handler, number, path, body), daemon=True).start()

    def _answer(self, handler: Handler, number: int, path: str, body: bytes) -> None:
        def reply(data: bytes, status: int = 200, more: bool = True) -> None:
            self._channel.send({"op": "reply", "id": number, "status": status, "more": more}, data)

        try:
            status, last = handler(path, body, reply)
            reply(last, status, more=False)
        except Exception as error:  # noqa: BLE001 - the trial's own thread raises it
            self.error = self.error or error
            self._channel.wake()
        finally:
            self._waiting.stop()
