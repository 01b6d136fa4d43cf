"""Serving the requests that a command makes while it runs, and keeping their time off its clock."""

import threading
import time
from collections.abc import Callable

from evo2.core.text import Json
from evo2.isolation.channel import Broken, Channel

MAX_OPEN = 64
"""Twice what an honest guest ever has open."""

Handler = Callable[[str, bytes, Callable[[bytes], None]], tuple[int, bytes]]
"""Takes a path, a body and a way to stream parts of the reply. Gives the status and the reply's last part."""


class LimitPassed(Exception):
    """A handler raises this to end the command as `over_limit`."""


class Requests:
    def __init__(self, channel: Channel, handler: Handler | None) -> None:
        self._channel, self._handler = channel, handler
        self._lock = threading.Lock()
        self._open = 0
        self._waited = self._waiting_since = 0.0
        self.error: BaseException | None = None
        """What a handler raised. The command must not go on after it."""

    @property
    def are_open(self) -> bool:
        return self._open > 0

    def waited_s(self) -> float:
        with self._lock:
            return self._waited + (time.monotonic() - self._waiting_since if self._open else 0)

    def serve(self, header: Json, body: bytes) -> None:
        number, path = header.get("id"), header.get("path")
        with self._lock:
            if not self._handler or not isinstance(number, int) or not isinstance(path, str) or self._open >= MAX_OPEN:
                raise Broken("the guest sent a bad request")
            if not self._open:
                self._waiting_since = time.monotonic()
            self._open += 1
        threading.Thread(target=self._answer, args=(self._handler, number, path, body), daemon=True).start()

    def _answer(self, handler: Handler, number: int, path: str, body: bytes) -> None:
        def reply(data: bytes, status: int = 200, more: bool = True) -> None:
            self._channel.send({"op": "reply", "id": number, "status": status, "more": more}, data)

        try:
            status, last = handler(path, body, reply)
            reply(last, status, more=False)
        except Exception as error:  # noqa: BLE001 - the trial's own thread raises it
            self.error = self.error or error
        finally:
            with self._lock:
                self._open -= 1
                if not self._open:
                    self._waited += time.monotonic() - self._waiting_since
